"""Pads that a call cannot state, applied as frameworks apply them: to a copy of the input."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from nvlibs_test.backends.lowering.dialect import Dialect, Pads
from nvlibs_test.backends.lowering.step import Step, result_of
from nvlibs_test.core.arrays import Array, Shape, bits, convert
from nvlibs_test.core.backend import Kernel
from nvlibs_test.core.element_types import DOUBLE
from nvlibs_test.core.emulation import (
    PADDING_MODE,
    PADS,
    overlap,
    padded,
    padded_shape,
    unpadded,
    zeros,
)
from nvlibs_test.core.tensor import Tensor, inherited_layout
from nvlibs_test.core.window import Axis, Padding, rule_pads
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.pool.problem import PoolProblem

Sliding = TypeVar("Sliding", ConvProblem, PoolProblem)


@dataclass(frozen=True)
class Border:
    """How the copy of `x` differs from it. The library never sees what lies past `kept`."""

    kept: Shape
    before: Shape  # A negative pad crops.
    after: Shape
    fill: float = 0
    beta: float = 0  # What an input gradient is multiplied by where the library does not reach.


def taken_pads(
    axes: Sequence[Axis], padding: Padding, dialect: Dialect
) -> tuple[Padding, Shape, Shape]:
    """The rule and the pads that the library gets."""
    sizes, taps, stride, dilation, before, after = zip(*axes)
    rules = dialect.paddings or ()
    if padding in rules:
        return padding, before, after
    like_same = any(after) and (before, after) == rule_pads("SAME", sizes, taps, stride, dilation)
    if like_same and dialect.pads == "none" and "SAME" in rules:
        return "SAME", before, after
    before, after = zip(*(_axis_pads(axis, dialect.pads) for axis in axes))
    return "EXPLICIT", before, after


def _axis_pads(axis: Axis, pads: Pads) -> tuple[int, int]:
    if pads == "any":
        return axis.before, axis.after
    # An axis that is cropped away whole is all padding, which the copy must then hold.
    if pads == "none" or axis.size + min(0, axis.before) + min(0, axis.after) < 1:
        return 0, 0
    before, after = max(0, axis.before), max(0, axis.after)
    if pads == "symmetric":
        return min(before, after), min(before, after)
    return before, after


def border_left(axes: Sequence[Axis], before: Shape, after: Shape) -> Border | None:
    """What remains to be done when the library gets these pads."""
    left_before = tuple(axis.before - pad for axis, pad in zip(axes, before))
    left_after = tuple(axis.after - pad for axis, pad in zip(axes, after))
    if not any(left_before + left_after):
        return None
    return Border(tuple(axis.size for axis in axes), left_before, left_after)


def repad(
    problem: Sliding, restated: Sliding, border: Border | None, dialect: Dialect
) -> Step[Sliding]:
    """`restated` has the rule and the pads that the library gets, but still the old `x`."""
    emulated: tuple[str, ...] = ()
    if dialect.paddings is not None and problem.padding not in ("EXPLICIT", restated.padding):
        emulated = (PADDING_MODE,)
    if border is None:
        return Step(restated, emulated)
    return _copy_input(restated, border, dialect, emulated)


def _copy_input(
    problem: Sliding, border: Border, dialect: Dialect, emulated: tuple[str, ...]
) -> Step[Sliding]:
    x: Tensor = problem.x
    result_name = problem.result_name
    shape = padded_shape((*x.shape[:2], *border.kept), border.before, border.after)
    copy = Tensor.build(shape, x.dtype, inherited_layout(x))

    def wrap(kernel: Kernel, xp: Any) -> Kernel:
        if dialect.in_place:
            return _on_scratch(kernel, border, result_name, copy, xp)
        return _on_a_new_copy(kernel, border, result_name)

    return Step(dataclasses.replace(problem, x=copy), (PADS, *emulated), wrap, copies=True)


def _on_a_new_copy(kernel: Kernel, border: Border, result_name: str) -> Kernel:
    """The copy keeps the order of the case's axes in memory, by which libraries pick kernels."""
    kept = (slice(None), slice(None), *map(slice, border.kept))

    def run(call: Any) -> Array | None:
        data = call.x[kept]
        inner = dataclasses.replace(call, x=padded(data, border.before, border.after, border.fill))
        if result_name not in ("x", "dx"):
            return kernel(inner)
        values = result_of(kernel, inner, result_name)
        values = unpadded(values, border.before, border.after, data.shape)
        unseen = [size - count for size, count in zip(call.x.shape[2:], border.kept)]
        return padded(values, [0] * len(unseen), unseen)

    return run


def _on_scratch(kernel: Kernel, border: Border, result_name: str, copy: Tensor, xp: Any) -> Kernel:
    """Allocates here, outside the timed call, as the kernel itself allocates nothing.

    A crop is copied too, since a view would start at an address that kernels may not expect.
    """
    plain, copied = overlap((*copy.shape[:2], *border.kept), border.before, border.after)
    scratch = {"x": zeros(xp, copy)}
    if border.fill:
        bits(scratch["x"])[...] = xp.asarray(bits(np.array([border.fill], copy.dtype)))
    if result_name == "dx":
        scratch["dx"] = zeros(xp, copy)

    def run(call: Any) -> None:
        # A result goes in as well, with its old values or its poison.
        for name, array in scratch.items():
            bits(array)[copied] = bits(getattr(call, name))[plain]
        kernel(dataclasses.replace(call, **scratch))
        if result_name in scratch:
            result = getattr(call, result_name)
            _scale(result, border.beta)
            bits(result)[plain] = bits(scratch[result_name])[copied]

    return run


def _scale(array: Array, beta: float) -> None:
    bits(array)[...] = bits(convert(convert(array, DOUBLE) * beta, array.dtype)) if beta else 0
