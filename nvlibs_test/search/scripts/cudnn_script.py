"""Records an adapter's calls into cuDNN, and writes them as a C program."""

import ctypes
import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from nvlibs_test.backends.adapter import AdapterBackend
from nvlibs_test.backends.cudnn.attributes import ATTRIBUTES, KINDS, VALUE_TYPES
from nvlibs_test.backends.cudnn.graph_pooling import tap_tensor
from nvlibs_test.backends.cudnn.library import SIGNATURES, Handle, Library
from nvlibs_test.backends.registry import backend_for
from nvlibs_test.core.arrays import Array, from_vectors
from nvlibs_test.core.settings import Settings
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.pool_indices.problem import PoolIndicesProblem
from nvlibs_test.search.scripts.indices import in_window_terms
from nvlibs_test.search.scripts.recording import (
    SHOWN_ELEMENTS,
    WRONG_STATUS,
    CannotScript,
    Expectation,
    Subject,
)

LIBRARIES = ("cudnn", "cudnn-graph")
_MAX_EMBEDDED = 1 << 14  # Elements of one tensor.
_WHOLE_RESULT = 256  # Of a larger result, only the worst elements are compared.
_ALIGNMENT = 256
# For each element type, the C type that holds it and how to read element `v` as a number.
_ELEMENTS = {
    "float64": ("double", "v"),
    "float32": ("float", "v"),
    "float16": ("_Float16", "v"),
    "bfloat16": ("uint16_t", "((union { uint32_t u; float f; }){(uint32_t)v << 16}).f"),
    **{name: (f"{name}_t", "v") for name in ("int8", "uint8", "int32", "int64")},
}
_SCALARS: dict[Any, str] = {
    **{ctypes.c_int: "int", ctypes.c_int64: "int64_t", ctypes.c_bool: "_Bool"},
    **{ctypes.c_float: "float", ctypes.c_double: "double", ctypes.c_void_p: "void *"},
}
# For some functions, the header's names of the numbers in some places.
_NAMED_NUMBERS = {
    ("cudnnBackendCreateDescriptor", 0): {
        number: f"CUDNN_BACKEND_{name}_DESCRIPTOR" for name, number in KINDS.items()
    },
    ("cudnnBackendSetAttribute", 1): {
        number: f"CUDNN_ATTR_{name}" for name, (number, _) in ATTRIBUTES.items()
    },
    ("cudnnBackendSetAttribute", 2): {
        kind.number: f"CUDNN_TYPE_{name}" for name, kind in VALUE_TYPES.items()
    },
}
_PREAMBLE = """\
// Build it with: cc FILE -lcudnn -lcudart
#include <cuda_runtime_api.h>
#include <cudnn.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#define CHECK(call) { int s = call; if (s) return printf("%s returned %d\\n", #call, s), 1; }

// Device memory with NaN all around, so that a stray read shows. With no values it is NaN too.
static void *buffer(const void *values, size_t bytes, size_t offset) {
  char *memory;
  if (cudaMalloc((void **)&memory, bytes + 8192)) return NULL;
  cudaMemset(memory, 0xFF, bytes + 8192);
  if (values) cudaMemcpy(memory + 4096 + offset, values, bytes, cudaMemcpyHostToDevice);
  return memory + 4096 + offset;
}

int main(void) {"""
_JUDGING = """\
static {ctype} result[{span}];
CHECK(cudaMemcpy(result, {name}, sizeof result, cudaMemcpyDeviceToHost));
static const size_t at[] = {{{at}}};
static const double expected[] = {{{expected}}};
static const double allowed[] = {{{allowed}}};
int wrong = 0;
for (int i = 0; i < {count}; i++) {{
  {ctype} v = result[at[i]];
  double found = {reading}, e = expected[i];
  if (found == e || fabs(found - e) <= allowed[i] || (isnan(found) && isnan(e))) continue;
  if (wrong++ < {shown}) printf("element %zu found %.9g expected %.9g\\n", at[i], found, e);
}}
printf("wrong: %d of {count} elements\\n", wrong);
return wrong ? {status} : 0;"""


@dataclass
class _Call:
    text: str
    uses: list[str]  # The variables in it. A call changes no other than its first.
    is_query: bool


class CudnnRecording:
    def __init__(self, settings: Settings) -> None:
        self._calls: list[_Call] = []
        self._declarations: dict[str, str] = {}
        self._names: dict[int, str] = {}  # Of handles and device memory, by address.
        self._allocations: list[Any] = []  # What the adapter allocated, which this keeps alive.
        self._before_each_call: Callable[[], None] = lambda: None
        self._result: Array | None = None
        self._launched = b""  # The result's bytes after the latest launch.
        self._written: list[str] = []  # The adapter's own buffers, which cuDNN is to write.
        self._restore: list[Callable[[], None]] = []
        real = Library.call

        def call(library: Library, name: str, *arguments: Any) -> None:
            self._record(lambda: real(library, name, *arguments), name, arguments)

        self._restore.append(lambda: setattr(Library, "call", real))
        Library.call = call  # type: ignore[method-assign,assignment]
        try:
            self.backend = cast(AdapterBackend, backend_for(settings))
        except BaseException:
            self.close()
            raise

    def start(self, subject: Subject, before_each_call: Callable[[], None]) -> None:
        import cupy

        self._subject, self._before_each_call = subject, before_each_call
        problem, filled = subject.one.problem, dict(subject.one.data)
        # A pooling with indices writes both its results, whichever is judged.
        unjudged = {"y": problem.y} if isinstance(problem, PoolIndicesProblem) else {}
        for name, tensor in (unjudged | problem.tensors).items():
            array = getattr(subject.call, name)
            memory = cupy.ndarray((tensor.stored.span,), tensor.dtype, array.data)
            self._declare_memory(name, memory, has_values=name in filled)
            if name == problem.result_name:
                self._result = memory
        if subject.call.workspace.size:
            self._declare_memory("workspace", subject.call.workspace, has_values=False)
        allocate = cupy.cuda.get_allocator()

        def zeroed(size: int) -> Any:
            self._allocations.append(cupy.ndarray((size,), np.uint8, memory := allocate(size)))
            self._allocations[-1].fill(0)
            return memory

        cupy.cuda.set_allocator(zeroed)
        self._restore.append(lambda: cupy.cuda.set_allocator(allocate))

    def close(self) -> None:
        while self._restore:
            self._restore.pop()()

    def script(self, header: list[str], result: Array | None, wanted: Expectation | None) -> str:
        # A launch has the handle first. The last call is a launch too, or else the one that failed.
        last = len(self._calls) - 1
        kept = {n for n, c in enumerate(self._calls) if c.uses[:1] == ["handle"] and not c.is_query}
        live = {name for n in (*kept, last) for name in self._calls[n].uses}
        for number, call in reversed(list(enumerate(self._calls))):
            if number == last or (not call.is_query and live.intersection(call.uses[:1])):
                kept.add(number)
                live.update(call.uses)
        judging = self._ending(wanted, live) if wanted else ['puts("no fault");', "return 0;"]
        lines = [text for name, text in self._declarations.items() if name in live]
        lines += [f"CHECK({self._calls[number].text});" for number in sorted(kept)]
        lines += ["CHECK(cudaDeviceSynchronize());", *judging]
        if unwritable := re.search("<(a .*?)>", "".join(lines)):
            raise CannotScript(f"the adapter passes cuDNN {unwritable[1]}")
        body = (
            textwrap.fill(f"  {line}", 100, subsequent_indent=" " * 6, break_on_hyphens=False)
            if line.startswith("static")
            else f"  {line}"
            for text in lines
            for line in text.split("\n")
        )
        return "\n".join([*(f"// {line}" for line in header), _PREAMBLE, *body, "}\n"])

    def _ending(self, wanted: Expectation, live: set[str]) -> list[str]:
        problem = self._subject.one.problem
        if isinstance(problem, PoolIndicesProblem) and problem.judged == "indices":
            pool, written = problem.pool, live.intersection(self._written)
            if isinstance(pool, PoolProblem) and len(written) == 1:
                return _judging(in_window_terms(wanted, pool), written.pop(), tap_tensor(pool))
        assert self._result is not None
        if problem.result_name not in live or self._result.get().tobytes() != self._launched:
            raise CannotScript("the adapter computes the result from cuDNN's, with CuPy")
        return _judging(wanted, problem.result_name, problem.result)

    def _record(self, run: Callable[[], None], name: str, arguments: tuple[Any, ...]) -> None:
        made = arguments[-1]._obj if "Create" in name else None
        uses: list[str] = []
        if made is not None:
            kind = name.removeprefix("cudnn").replace("Create", "") or "Handle"
            label = _NAMED_NUMBERS.get((name, 0), {}).get(arguments[0]) if arguments[:-1] else None
            stem = re.sub("CUDNN_BACKEND_|_?Descriptor", "", label or kind, flags=re.I).lower()
            uses.append(self._declare(stem, f"cudnn{kind}_t {{}};"))
            arguments = arguments[:-1]
        texts = [
            _NAMED_NUMBERS.get((name, place), {}).get(argument if letter == "i" else -1)
            or self._argument(argument, letter, uses)
            for place, (argument, letter) in enumerate(zip(arguments, SIGNATURES[name]))
        ]
        if made is not None:
            texts.append(f"&{uses[0]}")
        self._calls.append(_Call(f"{name}({', '.join(texts)})", uses, "Get" in name))
        self._before_each_call()
        run()
        if self._result is not None and uses[:1] == ["handle"] and made is None:
            self._launched = self._result.get().tobytes()
        if made is not None:
            self._names[made.value] = uses[0]

    def _argument(self, value: Any, letter: str, uses: list[str]) -> str:
        if letter != "p":
            return _number(value)
        if value is None or isinstance(value, int | Handle):
            address = value.value if isinstance(value, Handle) else value
            if not address:
                return "NULL"
            uses.append(self._names.get(address) or self._adapters_memory(address))
            return uses[-1]
        if isinstance(value, ctypes.Array) and value._type_ in _SCALARS:
            letter = "p" if value._type_ is ctypes.c_void_p else "d"
            elements = ", ".join(self._argument(one, letter, uses) for one in value)
            return f"({_SCALARS[value._type_]}[]){{{elements}}}"
        scalar: Any = getattr(value, "_obj", None)  # What ctypes.byref refers to.
        if ctype := {**_SCALARS, ctypes.c_size_t: "size_t"}.get(type(scalar)):
            return f"&({ctype}){{{_number(scalar.value)}}}"
        return f"<a {type(value).__name__}>"

    def _adapters_memory(self, address: int) -> str:
        """Such as a bias of zeros, or room for indices or for a gradient's forward pass."""
        for memory in list(self._allocations):
            offset = address - memory.data.ptr
            if 0 <= offset < memory.size and isinstance(
                self._subject.one.problem, PoolIndicesProblem
            ):
                pattern = f"void *{{}} = buffer(NULL, {memory.size}, {offset});"
                self._names[address] = name = self._declare("taps", pattern)
                self._written.append(name)
                return name
            if memory.data.ptr == address and not memory.get().any():
                self._names[address] = name = self._declare(
                    "zeros",
                    f"void *{{}} = buffer((char[{memory.size}]){{{{0}}}}, {memory.size}, 0);",
                )
                return name
        return "<a buffer that it filled itself>"

    def _declare(self, stem: str, pattern: str) -> str:
        options = (f"{stem}_{n}" if n > 1 else stem for n in range(1, len(self._declarations) + 2))
        name = next(name for name in options if name not in self._declarations)
        self._declarations[name] = pattern.format(name)
        return name

    def _declare_memory(self, name: str, memory: Array, has_values: bool) -> None:
        values, lines = "NULL", []
        if has_values and memory.size > _MAX_EMBEDDED:
            values = f"<a tensor of over {_MAX_EMBEDDED} elements, too many to print>"
        elif has_values:
            host = memory.get()
            ctype, reading = _ELEMENTS.get(host.dtype.name, (f"uint{8 * host.itemsize}_t", ""))
            numbers = host if reading == "v" else host.view(f"u{host.itemsize}")
            values = f"{name}_values"
            lines = [f"static const {ctype} {values}[] = {{{_numbers(numbers)}}};"]
        offset = memory.data.ptr % _ALIGNMENT
        lines.append(f"void *{name} = buffer({values}, {memory.nbytes}, {offset});")
        self._names[memory.data.ptr], self._declarations[name] = name, "\n".join(lines)


def _judging(wanted: Expectation, name: str, result: Tensor) -> list[str]:
    stored = result.stored
    table = []
    if stored.dtype.name in _ELEMENTS:
        ctype, reading = _ELEMENTS[stored.dtype.name]
    elif stored.dtype.itemsize == 1:  # FP8.
        ctype, reading = "uint8_t", "value_of[v]"
        values = np.arange(256, dtype=np.uint8).view(stored.dtype).astype(np.float64)
        table = [f"static const double value_of[] = {{{_numbers(values)}}};"]
    else:
        raise CannotScript(f"C has no type for a result in {stored.dtype}")
    offsets = np.tensordot(stored.strides, np.indices(stored.shape), 1)
    if result.layout == "NCHW_VECT_C":
        offsets = from_vectors(offsets)
    whole = wanted.is_fixed.all() and offsets.size <= _WHOLE_RESULT
    at = np.arange(offsets.size) if whole else wanted.worst
    text = _JUDGING.format(
        ctype=ctype,
        reading=reading,
        name=name,
        span=stored.span,
        count=len(at),
        at=_numbers(offsets.ravel()[at]),
        expected=_numbers(wanted.values.ravel()[at]),
        allowed=", ".join(f"{error * 1.01:.3g}" for error in wanted.allowed.ravel()[at]),
        shown=SHOWN_ELEMENTS,
        status=WRONG_STATUS,
    )
    return [*table, text]


def _number(value: Any) -> str:
    """As few digits as give a value of its type again."""
    if isinstance(value, bool | int | np.integer):
        return str(int(value))
    text = str(value).replace("inf", "INFINITY").replace("nan", "NAN")
    return text if text == "-0.0" else text.removesuffix(".0")


def _numbers(array: Array) -> str:
    return ", ".join(map(_number, array))
