"""The names of what an adapter can do in its library's place, and the array operations for it."""

import math
from collections.abc import Sequence
from typing import Any

from nvlibs_test.core.arrays import (
    Array,
    Box,
    Shape,
    aligned_zeros,
    bits,
    convert,
    module_of,
    strided_view,
)
from nvlibs_test.core.backend import check_shape
from nvlibs_test.core.element_types import DOUBLE
from nvlibs_test.core.tensor import Tensor, packed_strides
from nvlibs_test.core.window import Axis

# A result was rounded once before it was scaled if a row has ALPHA_BETA or DIVISOR, and the
# checks allow for that. docs/backends.md says what each name means.
FLIP, ALPHA_BETA, PADS, DIVISOR = "flip", "alpha_beta", "pads", "divisor"
PADDING_MODE, LAYOUT, RANK, ADAPTIVE = "padding_mode", "layout", "rank", "adaptive"
BIAS, ACTIVATION, CEIL_MODE = "bias", "activation", "ceil_mode"
RESIDUAL, OFFSET = "residual", "offset"
# The order in which a row lists those that `lower` does.
ROW_ORDER = (
    FLIP,
    ALPHA_BETA,
    PADS,
    DIVISOR,
    PADDING_MODE,
    LAYOUT,
    RANK,
    ADAPTIVE,
    BIAS,
    RESIDUAL,
    ACTIVATION,
    OFFSET,
)


def zeros(xp: Any, tensor: Tensor) -> Array:
    """A new array of `xp` with the tensor's exact strides and alignment."""
    skipped = tensor.misalignment // tensor.dtype.itemsize
    return view_as(aligned_zeros(xp, skipped + tensor.span, tensor.dtype)[skipped:], tensor)


def view_as(array: Array, tensor: Tensor) -> Array:
    """The memory that starts where `array` does, with the tensor's shape and strides."""
    stored = tensor.stored
    strides = tuple(step * array.itemsize for step in stored.strides)
    return strided_view(array, stored.shape, strides)


def copy_as(array: Array, tensor: Tensor) -> Array:
    """A copy of `array`, bit for bit, with the strides of a tensor of its shape and type."""
    copy = zeros(module_of(array), tensor)
    bits(copy)[...] = bits(array)
    return copy


def lifted(tensor: Tensor) -> Tensor:
    """The same memory with at least two spatial axes: a single one gets a height of 1."""
    if len(tensor.shape) > 3:
        return tensor
    (n, c, width), (n_step, c_step, step) = tensor.shape, tensor.strides
    strides = (n_step, c_step, width * step, step)
    return Tensor((n, c, 1, width), tensor.dtype, strides, tensor.layout, tensor.offset)


def flipped(w: Array) -> Array:
    """A copy of a filter with its spatial axes reversed, in the same layout."""
    xp = module_of(w)
    copy = _zeros_like(w, w.shape)
    copy[...] = xp.flip(w, tuple(range(2, w.ndim)))
    return copy


def split_pads(axes: Sequence[Axis]) -> tuple[Shape, Shape, Shape]:
    """The pads that a library with one non-negative pad per axis takes; what is left each side."""
    shared = tuple(max(0, min(axis.before, axis.after)) for axis in axes)
    before = tuple(axis.before - both for axis, both in zip(axes, shared))
    after = tuple(axis.after - both for axis, both in zip(axes, shared))
    return shared, before, after


def padded_shape(shape: Shape, before: Sequence[int], after: Sequence[int]) -> Shape:
    """An axis that is cropped away whole keeps one zero, since libraries refuse empty tensors."""
    return (*shape[:2], *(max(1, sum(parts)) for parts in zip(shape[2:], before, after)))


def padded(x: Array, before: Sequence[int], after: Sequence[int], fill: float = 0) -> Array:
    """`x` with `fill` around its spatial axes, in the same layout. A negative pad crops."""
    if not any((*before, *after)):
        return x
    shape = padded_shape(x.shape, before, after)
    result = _zeros_like(x, shape)
    if fill:
        result[...] = convert(module_of(x).full(1, fill, DOUBLE), x.dtype)
    inner, outer = overlap(x.shape, before, after)
    result[outer] = x[inner]
    return result


def unpadded(gradient: Array, before: Sequence[int], after: Sequence[int], shape: Shape) -> Array:
    """The adjoint of `padded`: the gradient of an `x` of `shape`."""
    if not any((*before, *after)):
        return gradient
    check_shape(gradient, padded_shape(shape, before, after))
    result = module_of(gradient).zeros_like(gradient, shape=shape)
    inner, outer = overlap(shape, before, after)
    result[inner] = gradient[outer]
    return result


def _zeros_like(array: Array, shape: Shape) -> Array:
    """NumPy's own loses the strides of size-1 axes, by which libraries tell the layout."""
    xp, strides = module_of(array), tuple(step // array.itemsize for step in array.strides)
    for layout in ("NCHW", "NHWC"):
        if strides == packed_strides(array.shape, layout):
            steps = tuple(step * array.itemsize for step in packed_strides(shape, layout))
            flat = aligned_zeros(xp, math.prod(shape), array.dtype)
            return strided_view(flat, shape, steps)
    return xp.zeros_like(array, shape=shape)


def overlap(shape: Shape, before: Sequence[int], after: Sequence[int]) -> tuple[Box, Box]:
    """Where the elements that survive padding lie in the plain tensor and in the padded one."""
    inner, outer = [slice(None)] * 2, [slice(None)] * 2
    for size, lead, trail in zip(shape[2:], before, after):
        start = max(0, -lead)
        count = max(0, size + min(0, trail) - start)
        inner.append(slice(start, start + count))
        outer.append(slice(max(0, lead), max(0, lead) + count))
    return tuple(inner), tuple(outer)
