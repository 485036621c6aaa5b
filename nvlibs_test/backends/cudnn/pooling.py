"""cudnnPoolingForward and cudnnPoolingBackward."""

from ctypes import byref
from typing import Any

from nvlibs_test.backends.cudnn.datatypes import SIXTEEN_BIT, scalar
from nvlibs_test.backends.cudnn.descriptors import (
    check_output_size,
    ints,
    lifted_axes,
    tensor_descriptor,
)
from nvlibs_test.backends.cudnn.device import Device
from nvlibs_test.backends.cudnn.dialects import undocumented_pooling
from nvlibs_test.backends.cudnn.library import Library
from nvlibs_test.backends.cudnn.status import bad_param_refuses
from nvlibs_test.backends.refusals import require_known
from nvlibs_test.core.backend import Algorithm, Kernel, Numerics
from nvlibs_test.ops.pool.problem import PoolProblem

MODES = {
    "POOLING_MAX": 0,
    "POOLING_AVERAGE_COUNT_INCLUDE_PADDING": 1,
    "POOLING_AVERAGE_COUNT_EXCLUDE_PADDING": 2,
    "POOLING_MAX_DETERMINISTIC": 3,
}
# An algorithm is a mode. A maximum's name ends in this if NaN propagates; an average's always does.
_NAN = "_PROPAGATE_NAN"
_AVERAGES = ("avg_include_pad", "avg_exclude_pad")
_NAMES = {
    "max": [
        mode + nan for nan in ("", _NAN) for mode in ("POOLING_MAX", "POOLING_MAX_DETERMINISTIC")
    ],
    "avg_include_pad": ["POOLING_AVERAGE_COUNT_INCLUDE_PADDING"],
    "avg_exclude_pad": ["POOLING_AVERAGE_COUNT_EXCLUDE_PADDING"],
}


class PoolDescriptors:
    """The descriptors of a problem with one pad per axis, for one algorithm."""

    def __init__(self, library: Library, problem: PoolProblem, name: str) -> None:
        self.x, self.y = (tensor_descriptor(library, t) for t in (problem.x, problem.y))
        self.pooling = library.create("cudnnCreatePoolingDescriptor")
        window = ints(lifted_axes(problem.window, 1), "windows")
        library.call(
            "cudnnSetPoolingNdDescriptor",
            *(self.pooling, MODES[name.removesuffix(_NAN)]),
            *(name.endswith(_NAN) or problem.mode in _AVERAGES, len(window), window),
            ints(lifted_axes(problem.pad_before, 0), "pads"),
            ints(lifted_axes(problem.stride, 1), "strides"),
        )
        check_output_size(library, "Pooling", (self.pooling, self.x), problem.y)


class Pooling:
    """The algorithms and the calls for one problem."""

    def __init__(self, device: Device, problem: PoolProblem) -> None:
        require_known(problem.mode, _NAMES)
        self._device, self._problem = device, problem
        # The gradient of a maximum takes the forward result, which goes in the workspace.
        self._needs_maxima = (problem.mode, problem.direction) == ("max", "bwd")
        self._excuse = undocumented_pooling(self._problem)

    def algorithms(self) -> list[Algorithm]:
        return [self._algorithm(name) for name in _NAMES[self._problem.mode]]

    def prepare(self, name: str) -> Kernel:
        with bad_param_refuses(self._excuse):
            made = PoolDescriptors(self._device.library, self._problem, name)
        one, zero = (byref(scalar(value, self._problem.x.dtype)) for value in (1, 0))

        def launch(stem: str, *operands: object, result: tuple[object, int]) -> None:
            with bad_param_refuses(self._excuse):
                self._device.call(
                    f"cudnnPooling{stem}", made.pooling, one, *operands, zero, *result
                )

        def run(call: Any) -> None:
            x, y = (made.x, call.x.data.ptr), (made.y, call.y.data.ptr)
            if self._problem.direction == "fwd":
                return launch("Forward", *x, result=y)
            forward = y  # An average's gradient does not depend on it.
            if self._needs_maxima:
                forward = (made.y, call.workspace.data.ptr)
                launch("Forward", *x, result=forward)
            return launch("Backward", *forward, *y, *x, result=(made.x, call.dx.data.ptr))

        return run

    def _algorithm(self, name: str) -> Algorithm:
        problem = self._problem
        if problem.non_finite == "INFINITIES_AND_NAN" and not name.endswith(_NAN):
            return Algorithm(name, refusal="the case needs NaN to propagate")
        if not self._needs_maxima:
            return Algorithm(name, Numerics(deterministic=True))
        atomics = name.removesuffix(_NAN) == "POOLING_MAX"
        partial_sums = SIXTEEN_BIT.get(problem.x.dtype) if atomics else None
        numerics = Numerics(partial_sums=partial_sums, deterministic=not atomics)
        return Algorithm(name, numerics, problem.y.nbytes)
