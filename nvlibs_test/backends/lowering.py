"""The base of adapters whose library takes packed tensors and returns a result of its own.

Such an adapter says what its library takes, and gets the problem restated in those terms. What
was restated is done here in NumPy, and named in the row's `emulated`.
"""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from nvlibs_test.backends import emulation
from nvlibs_test.core.arrays import Array, Shape, bits
from nvlibs_test.core.backend import Algorithm, Backend, Kernel, Unsupported
from nvlibs_test.core.element_types import FLOAT, INT32
from nvlibs_test.core.emulation import (
    FLIP,
    PADDING_MODE,
    PADS,
    flipped,
    padded,
    padded_shape,
    unpadded,
)
from nvlibs_test.core.tensor import Layout, Tensor
from nvlibs_test.core.window import Padding, rule_pads
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.problem import ConvWithEpilogue, FusedConvProblem, bias_tensor
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.quantized_conv.problem import QuantizedConvProblem

LAYOUT, RANK = "layout", "rank"

Problem: TypeAlias = (
    ConvProblem | FusedConvProblem | QuantizedConvProblem | PoolProblem | AdaptivePoolProblem
)
Sliding: TypeAlias = ConvProblem | PoolProblem
Pads: TypeAlias = Literal["any", "non_negative", "symmetric", "none"]
# From operands by name to the result, all contiguous with their axes in memory order.
Program: TypeAlias = Callable[[Mapping[str, Array]], Array]


@dataclass(frozen=True)
class Dialect:
    """How a library's call can state a problem."""

    pads: Pads
    paddings: Collection[Padding]  # The rules that it knows by name.
    layouts: Mapping[str, Layout]  # Of "x", "w" and "y".
    one_axis: bool = True  # If not, a problem with one spatial axis gets a height of 1.


class LoweringBackend(Backend):
    """Implement `dialect`, `offers` and `compile`. The last two get the restated problem."""

    def dialect(self, problem: Problem) -> Dialect:
        raise NotImplementedError

    def offers(self, problem: Problem) -> Sequence[Algorithm]:
        """The algorithms, the default first. May raise Unsupported."""
        raise NotImplementedError

    def compile(self, problem: Problem, algorithm: Algorithm) -> Program:
        raise NotImplementedError

    def algorithms(self, problem: Problem) -> Sequence[Algorithm]:
        lowering = Lowering(problem, self.dialect(problem))
        return [
            dataclasses.replace(a, emulated=lowering.emulated + a.emulated, guarded=False)
            for a in self.offers(lowering.problem)
        ]

    def prepare(self, problem: Problem, algorithm: Algorithm) -> Kernel:
        lowering = Lowering(problem, self.dialect(problem))
        program = self.compile(lowering.problem, algorithm)
        return lambda call: lowering.store(call, program(lowering.operands(call)))


class Lowering:
    """A problem without flip, alpha and beta, in a dialect; and the way there and back."""

    def __init__(self, original: Problem, dialect: Dialect) -> None:
        _require_expressible(original)
        core = core_of(original)
        self._lifted = len(core.x.shape) == 3 and not dialect.one_axis
        if self._lifted:
            core = _lifted(core)
        self._core = core
        changes: dict[str, Any] = {}
        self._before = self._after = (0,) * (len(core.x.shape) - 2)
        if not isinstance(core, AdaptivePoolProblem):
            padding, before, after = _taken_pads(core, dialect)
            self._before = tuple(pad - taken for pad, taken in zip(core.pad_before, before))
            self._after = tuple(pad - taken for pad, taken in zip(core.pad_after, after))
            changes = {"padding": padding, "pad_before": before, "pad_after": after}
        pads = any(self._before + self._after)
        self.emulated: tuple[str, ...] = (PADS,) * pads
        if isinstance(core, ConvProblem):
            self.emulated = emulation.emulated(core, pads=pads)
            changes.update(flip=False, alpha=1.0, beta=0.0)
        if getattr(core, "padding", "EXPLICIT") not in ("EXPLICIT", changes.get("padding")):
            self.emulated += (PADDING_MODE,)

        tensors = {name: getattr(core, name) for name in "xwy" if hasattr(core, name)}
        for name, tensor in tensors.items():
            shape = tensor.shape
            if name == "x":
                shape = padded_shape(shape, self._before, self._after)
            changes[name] = Tensor.build(shape, tensor.dtype, dialect.layouts[name])
        if any(tensor.layout != dialect.layouts[name] for name, tensor in tensors.items()):
            self.emulated += (LAYOUT,)
        self.emulated += (RANK,) * self._lifted

        lowered: Any = dataclasses.replace(core, **changes)
        if isinstance(original, ConvWithEpilogue):
            bias = original.bias and bias_tensor(lowered, original.bias.dtype)
            lowered = dataclasses.replace(original, conv=lowered, bias=bias)
        self.problem: Problem = lowered

    def operands(self, call: Any) -> dict[str, Array]:
        """No copy is made of one that needs no change."""
        arrays = {name: self._view(getattr(call, name)) for name in self.problem.operands}
        if "x" in arrays:
            zero = getattr(self.problem, "zero_points", (0,))[0]
            arrays["x"] = padded(arrays["x"], self._before, self._after, zero)
        if "w" in arrays and FLIP in self.emulated:
            arrays["w"] = flipped(arrays["w"])
        return {
            name: np.ascontiguousarray(arrays[name].transpose(memory_order(tensor)))
            for name, tensor in self.problem.operands.items()
        }

    def store(self, call: Any, values: Array) -> None:
        core, order = self._core, memory_order(self.problem.result)
        if values.ndim == len(order):  # Any other rank is reported as a wrong shape.
            values = values.transpose(np.argsort(order))
        if core.result_name in ("x", "dx"):
            values = unpadded(values, self._before, self._after, core.x.shape)
        if core.result_name == "w" and FLIP in self.emulated:
            values = flipped(values)
        scaling = (core.alpha, core.beta) if isinstance(core, ConvProblem) else (1, 0)
        emulation.store(self._view(call.result), values, *scaling)

    def _view(self, array: Array) -> Array:
        return array[:, :, None] if self._lifted else array


def core_of(problem: Problem) -> Sliding | AdaptivePoolProblem:
    """The problem without its bias, activation and quantization."""
    return problem.conv if isinstance(problem, ConvWithEpilogue) else problem


def memory_order(tensor: Tensor) -> Shape:
    """The axes of a packed tensor, outermost first."""
    spatial = range(2, len(tensor.shape))
    return (0, *spatial, 1) if tensor.layout == "NHWC" else (0, 1, *spatial)


def memory_shape(tensor: Tensor) -> Shape:
    return tuple(tensor.shape[axis] for axis in memory_order(tensor))


def packed(tensor: Tensor) -> Layout:
    """The tensor's own layout, if that is a packed one."""
    return "NHWC" if tensor.layout == "NHWC" else "NCHW"


def as_sliding(problem: AdaptivePoolProblem) -> PoolProblem:
    """For a library without adaptive pooling."""
    if problem.sliding is None:
        raise Unsupported("the library has no adaptive pooling, and no one window gives these bins")
    return problem.sliding


def dropped_windows(problem: PoolProblem) -> int:
    """The most, on one axis, that ceil mode leaves out for starting in the trailing padding."""
    rounded_up = tuple(a._replace(after=a.after + a.stride - 1).outputs for a in problem.axes)
    return problem.ceil_mode * max(n - kept for n, kept in zip(rounded_up, problem.y.shape[2:]))


def needs_ceil_mode(problem: PoolProblem) -> bool:
    return problem.y.shape[2:] != tuple(axis.outputs for axis in problem.axes)


def with_constants(names: Collection[str], build: Callable[[dict[str, Array]], Program]) -> Program:
    """A program that is built around the values of some operands, and again when they change.

    Engines pack weights and pick their fast kernels only when the weights are constants.
    """
    built: list[tuple[dict[str, Array], Program]] = []

    def run(operands: Mapping[str, Array]) -> Array:
        given = {name: array for name, array in operands.items() if name in names}
        if not built or not all(
            np.array_equal(bits(given[k]), bits(built[0][0][k])) for k in given
        ):
            constants = {name: array.copy() for name, array in given.items()}
            built[:] = [(constants, build(constants))]
        return built[0][1]({name: array for name, array in operands.items() if name not in given})

    return run


def _require_expressible(problem: Problem) -> None:
    if isinstance(problem, ConvWithEpilogue) and (problem.conv.alpha, problem.conv.beta) != (1, 0):
        raise Unsupported("the library has no alpha and beta ahead of its epilogue")
    if not isinstance(problem, QuantizedConvProblem):
        return
    if any(tensor.layout == "NCHW_VECT_C" for tensor in (problem.x, problem.w, problem.y)):
        raise Unsupported("the library has no NCHW_VECT_C")
    if problem.y.dtype == FLOAT or (problem.bias and problem.bias.dtype != INT32):
        raise Unsupported("the library's integer convolution has no float bias or output")


def _lifted(problem: Any) -> Any:
    """With a leading spatial axis of size 1. The strides are stale until a layout is applied."""
    ones = dict.fromkeys(("window", "stride", "dilation"), 1)
    changes: dict[str, Any] = {
        name: (value, *getattr(problem, name))
        for name, value in {**ones, "pad_before": 0, "pad_after": 0}.items()
        if hasattr(problem, name)
    }
    for name in "xwy":
        if tensor := getattr(problem, name, None):
            shape = (*tensor.shape[:2], 1, tensor.shape[2])
            changes[name] = dataclasses.replace(tensor, shape=shape)
    return dataclasses.replace(problem, **changes)


def _taken_pads(problem: Sliding, dialect: Dialect) -> tuple[Padding, Shape, Shape]:
    """The rule and the pads that the library gets."""
    stated = problem.pad_before, problem.pad_after
    if problem.padding in dialect.paddings:
        return problem.padding, *stated
    sizes, taps, stride, dilation, _, _ = zip(*problem.axes)
    same = rule_pads("SAME", sizes, taps, stride, dilation)
    if dialect.pads == "none" and "SAME" in dialect.paddings and any(same[1]) and stated == same:
        return "SAME", *stated

    before, after = stated
    if dialect.pads != "any":
        before, after = (tuple(max(0, pad) for pad in pads) for pads in stated)
    if dialect.pads == "symmetric":
        before = after = tuple(map(min, before, after))
    cropped_away = dialect.pads != "any" and any(
        axis.size + min(0, axis.before) + min(0, axis.after) < 1 for axis in problem.axes
    )
    if dialect.pads == "none" or cropped_away:
        before = after = (0,) * len(sizes)
    added = any(pad > taken for pad, taken in zip(stated[0] + stated[1], before + after))
    if isinstance(problem, PoolProblem) and added:
        raise Unsupported("the library's pooling cannot state these pads")
    return "EXPLICIT", before, after
