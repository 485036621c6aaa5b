"""The three legacy convolution calls, and the queries that list their algorithms."""

import contextlib
import ctypes
import dataclasses
from ctypes import byref, c_float, c_int, c_size_t

from nvlibs_test.backends.cudnn.algorithms import PASSES, numerics
from nvlibs_test.backends.cudnn.datatypes import integer_mix, scalar, type_mix
from nvlibs_test.backends.cudnn.descriptors import MATH_TYPES, ConvDescriptors
from nvlibs_test.backends.cudnn.device import Device
from nvlibs_test.backends.cudnn.status import CudnnError, bad_param_refuses
from nvlibs_test.core.backend import Algorithm, Unsupported
from nvlibs_test.core.element_types import is_integer
from nvlibs_test.ops.conv.call import ConvCall
from nvlibs_test.ops.conv.problem import ConvProblem

_MATH_NAMES = {number: name for name, number in MATH_TYPES.items()}
_TENSOR_OP_MATH = (MATH_TYPES["TENSOR_OP_MATH"], MATH_TYPES["TENSOR_OP_MATH_ALLOW_CONVERSION"])


class AlgoPerf(ctypes.Structure):
    """An entry of a `_v7` list. The three directions' structs are laid out alike."""

    _fields_ = (
        ("algo", c_int),
        ("status", c_int),
        ("time", c_float),
        ("memory", c_size_t),
        ("determinism", c_int),
        ("mathType", c_int),
        ("reserved", c_int * 3),
    )


class Convolution:
    """The queries and the call for one problem."""

    def __init__(self, device: Device, problem: ConvProblem) -> None:
        self._device = device
        self._problem = problem
        self._pass = PASSES[problem.direction]
        self._excuse = _undocumented(problem)
        descriptors = ConvDescriptors(device.library, problem)
        first, second, result = (descriptors.tensors[name] for name in self._pass.order)
        self._descriptors = (first, second, descriptors.convolution, result)

    def algorithms(self) -> list[Algorithm]:
        try:
            listed, list_error = self._v7_list(), None
        except Unsupported:
            listed, list_error = [], None
        except CudnnError as error:
            listed, list_error = [], str(error)
        return [
            self._algorithm(name, [entry for entry in listed if entry.algo == number], list_error)
            for number, name in enumerate(self._pass.algorithms)
        ]

    def run(self, call: ConvCall, number: int) -> None:
        leading, beta, result = self._arguments(call, number)
        self._call("cudnnConvolution{}", *leading, beta, *result)

    def _arguments(self, call: ConvCall, number: int) -> tuple[list[object], object, list[object]]:
        """Those that come before beta; beta; and the result's descriptor and address."""
        first, second, convolution, result = self._descriptors
        a, b, out = (getattr(call, name).data.ptr for name in self._pass.order)
        alpha, beta = (
            byref(scalar(value, self._problem.result.dtype))
            for value in (self._problem.alpha, self._problem.beta)
        )
        size = call.workspace.size
        workspace = (call.workspace.data.ptr if size else None, size)
        return [alpha, first, a, second, b, convolution, number, *workspace], beta, [result, out]

    def _algorithm(self, name: str, entries: list[AlgoPerf], list_error: str | None) -> Algorithm:
        """Holds the workspace query against the algorithm's entries in the `_v7` list."""
        number, traits = self._pass.number(name), self._pass.algorithms[name]
        offered = [entry for entry in entries if entry.status == 0]
        try:
            workspace = self._workspace_bytes(number)
        except CudnnError as error:
            return Algorithm(name, refusal=str(error), contradiction=str(error))
        except Unsupported as refusal:
            for entry in offered:
                if not self._accepts_under(number, entry.mathType):
                    math_type = _MATH_NAMES.get(entry.mathType, entry.mathType)
                    claim = f"the _v7 list offers it with {math_type}, but {refusal}"
                    return Algorithm(name, refusal=str(refusal), contradiction=claim)
            return Algorithm(name, refusal=str(refusal))

        contradiction = list_error
        if not offered and not list_error:
            verdict = "omits it"
            if entries:
                verdict = f"gives it {self._device.library.status_name(entries[0].status)}"
            contradiction = f"its workspace query succeeds, but the _v7 list {verdict}"
        if any(entry.mathType in _TENSOR_OP_MATH for entry in offered):
            traits = dataclasses.replace(traits, tensor_cores=True)
        declared = numerics(self._problem, traits)
        if not all(entry.determinism for entry in offered):
            declared = dataclasses.replace(declared, deterministic=False)
        return Algorithm(name, declared, workspace, contradiction=contradiction)

    def _accepts_under(self, number: int, math_type: int) -> bool:
        """The list covers other math types than the case's, and an entry speaks for its own."""
        library, convolution = self._device.library, self._descriptors[2]
        try:
            with contextlib.suppress(Unsupported, CudnnError):
                library.call("cudnnSetConvolutionMathType", convolution, math_type)
                self._workspace_bytes(number)
                return True
            return False
        finally:
            own = MATH_TYPES[self._problem.math_type]
            library.call("cudnnSetConvolutionMathType", convolution, own)

    def _workspace_bytes(self, number: int) -> int:
        size = c_size_t()
        self._call("cudnnGetConvolution{}WorkspaceSize", *self._descriptors, number, byref(size))
        return size.value

    def _v7_list(self) -> list[AlgoPerf]:
        # An algorithm can appear once per math type, so asking for the enum's count drops some.
        count = c_int()
        self._call("cudnnGetConvolution{}AlgorithmMaxCount", byref(count))
        entries = (AlgoPerf * count.value)()
        self._call(
            "cudnnGetConvolution{}Algorithm_v7",
            *(*self._descriptors, len(entries), byref(count), entries),
        )
        return entries[: count.value]

    def _call(self, pattern: str, *arguments: object) -> None:
        with bad_param_refuses(self._excuse):
            self._device.call(pattern.format(self._pass.stem), *arguments)


def _undocumented(problem: ConvProblem) -> str | None:
    if is_integer(problem.x.dtype):
        return integer_mix(problem)
    return type_mix(problem) or _layout_mix(problem)


def _layout_mix(problem: ConvProblem) -> str | None:
    x, w, y = problem.x.layout, problem.w.layout, problem.y.layout
    return None if x == w == y else f"cuDNN takes only some mixes of layouts ({x} x, {w} w, {y} y)"
