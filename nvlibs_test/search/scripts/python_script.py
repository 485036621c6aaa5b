"""Records an adapter's calls into a Python library, and writes them as a script."""

import contextlib
import importlib
import os
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np

from nvlibs_test.backends.adapter import AdapterBackend
from nvlibs_test.backends.registry import BUILT_IN, backend_for
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.element_types import BFLOAT16
from nvlibs_test.core.settings import Settings
from nvlibs_test.reporting.environment import STEERING_VARIABLES
from nvlibs_test.search.scripts import array_text
from nvlibs_test.search.scripts.indices import in_onnx_terms
from nvlibs_test.search.scripts.recording import (
    SHOWN_ELEMENTS,
    WRONG_STATUS,
    CannotScript,
    Expectation,
    Subject,
)
from nvlibs_test.search.scripts.statements import WIDTH, Statement, needed, source_lines
from nvlibs_test.search.scripts.tracing import UNWRITABLE, Trace, Traced, literal

LIBRARIES = ("torch", "onnxruntime", "openvino", "jax")  # Each back end has its module's name.
_ONNX_LIBRARIES = ("onnxruntime", "openvino")
MAX_LINES = 40
# The variables that a script sets itself, before it imports the library. glibc reads
# MALLOC_PERTURB_ earlier than that, and which GPU to use is for the reader to say.
VARIABLES = (
    *(v for v in STEERING_VARIABLES if v not in ("MALLOC_PERTURB_", "CUDA_VISIBLE_DEVICES")),
    "PJRT_NPROC",
)
_NOISE = re.compile(r"[\w.\0]*(telemetry|severity|disable_fallback)")  # Calls about logging.
_OWN_NAMES = (
    "np",
    "os",
    "sys",
    "base64",
    "array",
    "bfloat16",
    "found",
    "expected",
    "allowed",
    "at",
)
_GUARD_BYTES = 4096
_ALIGNMENT = 64
_WHOLE_RESULT_LINES = 4
_WIDEST_DATA = 4 * WIDTH  # Columns, for data that would otherwise leave no room for the calls.
_ARRAY_FUNCTION = """\
def array(values, dtype, shape, strides, offset=0):  # In bytes. A stray read finds {poison}.
    memory = np.full({size}, {byte}, np.uint8)
    view = np.ndarray(shape, dtype, memory, {guard} - memory.ctypes.data % {unit} + offset, strides)
    view[...] = np.reshape(values, shape)
    return view"""
_JUDGING = """\
wrong = np.flatnonzero(~np.isclose(found, expected, rtol=0, atol=allowed, equal_nan=True))
print("wrong:", len(wrong), "of", len(found), "elements")
for i in wrong[:{shown}]: print("element", {place}, "found", found[i], "expected", expected[i])
sys.exit({status} if len(wrong) else 0)"""


class PythonRecording:
    """Starts a private copy of the back end, whose modules import a traced library."""

    def __init__(self, settings: Settings) -> None:
        self._library = settings.backend
        self._trace = Trace(self._describe)
        self._operands: dict[str, Array] = {}
        self._definitions: dict[str, str] = {}
        self._poison: float | None = None
        with _private_adapter(self._library, self._trace):
            self.backend = cast(AdapterBackend, backend_for(settings))

    def start(self, subject: Subject, before_each_call: Callable[[], None]) -> None:
        self._trace.before_each_call = before_each_call
        self._trace.arrays.clear()
        self._subject = subject
        self._poison = subject.one.poison
        for name in subject.one.problem.tensors:  # A result may lend its shape and strides.
            array = getattr(subject.call, name)
            values = subject.formulas.get(name) or array_text.list_text(array)
            if array.dtype == BFLOAT16:
                array, values = array.view(np.int16), f"bfloat16({values})"
            offset = array.ctypes.data % _ALIGNMENT
            layout = [array.shape, array.strides, *([offset] if offset else [])]
            arguments = [values, literal(array.dtype), *layout]
            self._operands[name] = array
            self._definitions[name] = f"{name} = array({', '.join(map(str, arguments))})"

    def close(self) -> None:
        self._trace.before_each_call = lambda: None

    def script(self, header: list[str], result: Array | None, wanted: Expectation | None) -> str:
        statements = [s for s in self._trace.statements if not _NOISE.match(s.text)]
        reserved = (*_OWN_NAMES, *self._operands, self._library)
        if wanted is None:
            calls, _ = source_lines(needed(statements, _unfinished(statements)), "", reserved)
            return self._assembled(header, [*calls, 'print("no fault")'], [])
        if result is None:
            raise CannotScript("the adapter writes the result in place")
        if self._library in _ONNX_LIBRARIES:
            given = (array for _, array in self._trace.untouched_arrays())
            result, wanted = in_onnx_terms(self._subject, result, wanted, given)
        end = Statement(len(self._trace.statements), self._result_text(result), "found")
        *before, _ = needed([*statements, end], [end])
        calls, found = source_lines(before, end.text, reserved)
        shape = wanted.values.shape
        calls += [
            f"found = {found}",
            f'if found.shape != {shape}: print("shape", found.shape, "expected", {shape}); '
            f"sys.exit({WRONG_STATUS})",
        ]
        if wanted.is_fixed.all() and len(_judging(wanted, True)) <= _WHOLE_RESULT_LINES + 6:
            with contextlib.suppress(CannotScript):
                return self._assembled(header, calls, _judging(wanted, True))
        with contextlib.suppress(CannotScript):
            return self._assembled(header, calls, _judging(wanted, False))
        return self._assembled(header, calls, _judging(wanted, False), _WIDEST_DATA)

    def _assembled(
        self, header: list[str], calls: list[str], judging: list[str], width: int = WIDTH
    ) -> str:
        code = "\n".join(calls)
        if UNWRITABLE in code:
            raise CannotScript(f"the adapter passes the library {code.split(UNWRITABLE)[1]}")
        bare = re.sub(r"(?m)^ *#.*|'[^'\n]*'", "", code)  # Without its comments and strings.
        used = [name for name in self._operands if re.search(rf"(?<![\w.]){name}\b", bare)]
        data = [line for name in used for line in _wrapped(self._definitions[name], width)]
        calls = [part for line in code.split("\n") for part in _wrapped_if_data(line, width)]
        body = "\n".join([*data, *calls])
        helpers = self._array_function().split("\n")
        if "bfloat16(" in body:
            helpers.append(array_text.BFLOAT16_FUNCTION)
        sections = [[f"# {line}" for line in header] + self._imports(body), helpers, data, calls]
        sections = [section for section in (*sections, judging) if section]
        count = sum(map(len, sections))
        if count > MAX_LINES:
            raise CannotScript(f"the script would have {count} lines, and {MAX_LINES} is the most")
        gap = "\n\n" if count + len(sections) - 1 <= MAX_LINES else "\n"
        return gap.join("\n".join(section) for section in sections) + "\n"

    def _imports(self, body: str) -> list[str]:
        others = [name for name in ("base64", "ml_dtypes") if re.search(rf"\b{name}\.", body)]
        libraries = ", ".join([*others, "numpy as np", self._library])
        settings = ", ".join(f"{v}={os.environ[v]!r}" for v in VARIABLES if v in os.environ)
        if not settings:
            return [f"import sys, {libraries}"]
        return [f"import os, sys; os.environ.update({settings})", f"import {libraries}"]

    def _array_function(self) -> str:
        spans = (
            sum((size - 1) * stride for size, stride in zip(array.shape, array.strides))
            for array in self._operands.values()
        )
        # A maximum would hide a NaN. The other byte makes a large number in every type.
        poison, byte = ("NaN", "0xFF") if self._poison is None else ("a large number", "0x7B")
        size = (max(spans) // _GUARD_BYTES + 4) * _GUARD_BYTES
        return _ARRAY_FUNCTION.format(
            poison=poison, byte=byte, size=size, guard=_GUARD_BYTES, unit=_ALIGNMENT
        )

    def _result_text(self, result: Array) -> str:
        is_bfloat16 = result.dtype == BFLOAT16
        stored = result.view(np.int16) if is_bfloat16 else result
        text = array_text.view_text(stored, self._trace.untouched_arrays())
        if text is None:
            raise CannotScript("the adapter computes the result from the library's, with NumPy")
        return f"({text}.astype(np.int32) << 16).view(np.float32)" if is_bfloat16 else text

    def _describe(self, value: Any) -> str | None:
        if isinstance(value, np.ndarray):
            return self._array_text(value)
        if isinstance(value, bytes) and "onnx" in sys.modules:
            from nvlibs_test.search.scripts.onnx_text import model_text

            return model_text(value, self._trace, self._array_text, self._operands.__contains__)
        return None

    def _array_text(self, array: Array) -> str:
        operands = list(self._operands.items())
        text = array_text.view_text(array, [*operands, *self._trace.untouched_arrays()])
        if text := text or (array_text.copy_text(array, operands) if array.ndim else None):
            return text
        if self._trace.arrays and array.any():  # A literal would keep the fault after its repair.
            return f"{UNWRITABLE}an array that it may have computed from a result{UNWRITABLE}"
        if not array.flags.c_contiguous:
            return f"{UNWRITABLE}a strided array of its own making{UNWRITABLE}"
        return array_text.array_literal(array)


@contextlib.contextmanager
def _private_adapter(library: str, trace: Trace) -> Iterator[None]:
    """Within the block, the back end's modules are new copies that hold the traced library."""
    module_name = BUILT_IN[library][0].partition(":")[0]
    package = importlib.import_module("nvlibs_test.backends")
    importlib.import_module(module_name)
    prefix = f"{package.__name__}.{library}"
    own = {name: module for name, module in sys.modules.items() if name.startswith(prefix)}
    real = {name: one for name, one in sys.modules.items() if name.partition(".")[0] == library}
    try:
        for name in own:
            del sys.modules[name]
        sys.modules.update(
            {name: cast(Any, Traced(trace, one, name)) for name, one in real.items()}
        )
        importlib.import_module(module_name)
        sys.modules.update(real)
        yield
    finally:
        sys.modules.update(own | real)
        setattr(package, library, own[prefix])


def _unfinished(statements: list[Statement]) -> list[Statement]:
    """The calls that are running, or else those that the last error passed through."""
    errors = [statement.error for statement in statements if statement.error]
    found = [statement for statement in statements if statement.is_running] or [
        statement for statement in statements if errors and statement.error is errors[-1]
    ]
    if not found:
        raise CannotScript("the adapter raised the error, and not the library")
    return found


def _judging(wanted: Expectation, whole: bool) -> list[str]:
    at = np.arange(wanted.values.size) if whole else np.sort(wanted.worst)
    values, allowed = wanted.values.ravel()[at], wanted.allowed.ravel()[at]
    # Fewer digits of the expected value cost a hundredth of the allowed error, which is added.
    with np.errstate(all="ignore"):
        digits = np.nan_to_num(np.ceil(np.log10(abs(values) / allowed)) + 3, nan=17, neginf=1)
    expected = ", ".join(map(array_text.number_text, values, digits.clip(1, 17).astype(int)))
    errors = [array_text.number_text(error * 1.02, 3) for error in allowed]
    lines = [
        "found = found.astype(float).ravel()"
        + ("" if whole else f"[(at := {at.tolist()})]  # The worst elements."),
        *_wrapped(f"expected = [{expected}]"),
        *_wrapped(f"allowed = {errors[0] if len(set(errors)) == 1 else _numbers(errors)}"),
    ]
    place = "i" if whole else "at[i]"
    verdict = _JUDGING.format(place=place, shown=SHOWN_ELEMENTS, status=WRONG_STATUS)
    return lines + verdict.split("\n")


def _numbers(texts: list[str]) -> str:
    return f"np.array([{', '.join(texts)}])"


def _wrapped(line: str, width: int = WIDTH) -> list[str]:
    """Every space in `line`, past its first bracket, must be inside some bracket."""
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    return textwrap.wrap(
        line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def _wrapped_if_data(line: str, width: int) -> list[str]:
    """A call stays on its line, unless it is far too long for a screen."""
    is_one_call = re.fullmatch(r" *(\w+ = |return )?[\w.]+\(.*\)", line) and "'" not in line
    return _wrapped(line, width) if is_one_call and len(line) > 2 * WIDTH else [line]
