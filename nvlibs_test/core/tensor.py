"""A tensor's shape, element type and place in memory."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from nvlibs_test.core.arrays import ALIGNMENT, LANES, Shape
from nvlibs_test.core.element_types import INT8, DType
from nvlibs_test.core.errors import InvalidProblem

Layout: TypeAlias = Literal["NCHW", "NHWC", "NCHW_VECT_C", "strided"]

MAX_SPATIAL_AXES = 3
# Strides that interleave two axes are checked by listing every offset, up to this many.
_MAX_INTERLEAVED_ELEMENTS = 1 << 22


@dataclass(frozen=True)
class Tensor:
    """Axes are N, C, spatial (a filter: K, C / groups, spatial). Strides count elements.

    No strides describe NCHW_VECT_C: there `strides` gives only the span, and `stored` the order.
    """

    shape: Shape
    dtype: DType
    strides: Shape
    layout: Layout
    offset: int = 0  # It starts this many elements past a multiple of ALIGNMENT bytes.

    @classmethod
    def build(
        cls,
        shape: Sequence[int],
        dtype: DType,
        layout: Layout | Sequence[int] = "NCHW",
        role: str = "input",
    ) -> "Tensor":
        """A validated tensor, packed in a named layout or with the given strides."""
        shape = tuple(shape)
        check_shape(shape, role)
        if layout == "NCHW_VECT_C":
            _check_vectors(shape, dtype, role)
        if isinstance(layout, str):
            return cls(shape, dtype, packed_strides(shape, layout), layout)
        _check_strides(shape, tuple(layout), role)
        return cls(shape, dtype, tuple(layout), "strided")

    def at_offset(self, offset: int, role: str = "input") -> "Tensor":
        """The same tensor, starting `offset` elements past an aligned address."""
        field = f"{role}.offset"
        if offset < 0:
            raise InvalidProblem(f"the {role}'s offset must not be negative: {offset}", field)
        if self.layout == "NCHW_VECT_C" and offset % LANES:
            raise InvalidProblem(
                f"DATA_INT8x4 needs an offset that is a multiple of {LANES},"
                f" but the {role}'s is {offset}",
                field,
            )
        return self if offset == self.offset else dataclasses.replace(self, offset=offset)

    @property
    def misalignment(self) -> int:
        """Bytes from the last multiple of ALIGNMENT to its start."""
        return self.offset * self.dtype.itemsize % ALIGNMENT

    @property
    def alignment(self) -> int:
        """The largest power of two, up to ALIGNMENT, that divides its address."""
        return math.gcd(self.misalignment, ALIGNMENT)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def span(self) -> int:
        """Elements from the first to the last, gaps included."""
        if not self.size:
            return 0
        return 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides))

    @property
    def nbytes(self) -> int:
        return self.span * self.dtype.itemsize

    @property
    def stored(self) -> "Tensor":
        """As a kernel gets it: itself, or for NCHW_VECT_C with axes N, C / 4, spatial, lane."""
        if self.layout != "NCHW_VECT_C":
            return self
        shape = (self.shape[0], self.shape[1] // LANES, *self.shape[2:], LANES)
        return Tensor(shape, self.dtype, packed_strides(shape, "NCHW"), "NCHW", self.offset)

    def describe(self) -> str:
        layout = f"strides {list(self.strides)}" if self.layout == "strided" else self.layout
        offset = f" at offset {self.offset}" if self.offset else ""
        return f"{shape_text(self.shape)} {self.dtype} {layout}{offset}"


def inherited_layout(x: Tensor, dtype: DType = INT8) -> Layout:
    """The layout of a filter or an output of `dtype` that states none. Only int8 has vectors."""
    plain = x.layout == "strided" or (x.layout == "NCHW_VECT_C" and dtype != INT8)
    return "NCHW" if plain else x.layout


def output_tensor(
    shape: Shape, stated_shape: Sequence[int], dtype: DType, layout: Layout | Sequence[int]
) -> Tensor:
    """The output that the geometry gives, which a stated shape must agree with."""
    if stated_shape and tuple(stated_shape) != shape:
        raise InvalidProblem(
            f"the output is stated as {list(stated_shape)}, but the geometry gives {list(shape)}",
            "output.dimension",
        )
    return Tensor.build(shape, dtype, layout, "output")


def packed_strides(shape: Shape, layout: Layout) -> Shape:
    """Strides without gaps. Size-1 axes get theirs too, as libraries pick kernels by them."""
    spatial = range(2, len(shape))
    order = (0, *spatial, 1) if layout == "NHWC" else (0, 1, *spatial)
    strides = [0] * len(shape)
    step = 1
    for axis in reversed(order):
        strides[axis] = step
        step *= max(1, shape[axis])
    return tuple(strides)


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def check_shape(shape: Sequence[int], role: str) -> None:
    field = f"{role}.dimension"
    if not shape:
        raise InvalidProblem(f"the {role} has no dimensions", field)
    if not 3 <= len(shape) <= 2 + MAX_SPATIAL_AXES:
        raise InvalidProblem(
            f"the {role} has rank {len(shape)}; the rank must be 3 to {2 + MAX_SPATIAL_AXES}"
            f" (N, C and 1 to {MAX_SPATIAL_AXES} spatial axes)",
            field,
        )
    # An output's shape follows from the geometry, whose own rules say when it may be empty.
    may_be_zero = {"filter": 0, "output": len(shape)}.get(role, 1)
    if min(shape) < 0 or 0 in shape[may_be_zero:]:
        batch = ", though the batch may be 0" if may_be_zero else ""
        raise InvalidProblem(
            f"the {role}'s dimensions must be positive{batch}: {list(shape)}", field
        )


def _check_vectors(shape: Shape, dtype: DType, role: str) -> None:
    if dtype != INT8:
        raise InvalidProblem(
            f"TENSOR_NCHW_VECT_C is for DATA_INT8x4 only, but the {role} is {dtype}",
            f"{role}.format",
            f"{role}.data_type",
        )
    if shape[1] % LANES:
        raise InvalidProblem(
            f"DATA_INT8x4 needs channels in multiples of {LANES}, but the {role} has {shape[1]}",
            f"{role}.dimension",
            "filter.dimension",
        )


def _check_strides(shape: Shape, strides: Shape, role: str) -> None:
    field = f"{role}.stride"
    if len(strides) != len(shape):
        raise InvalidProblem(
            f"the {role} has {len(shape)} dimensions but {len(strides)} strides", field
        )
    if min(strides) < 0:
        raise InvalidProblem(f"the {role}'s strides must not be negative: {list(strides)}", field)
    axes = sorted((stride, size) for stride, size in zip(strides, shape) if size > 1)
    reach, nested = 0, True
    for stride, size in axes:
        nested = nested and stride > reach
        reach += stride * (size - 1)
    if nested or 0 in shape:
        return
    subject = f"the {role}'s strides {list(strides)}"
    count = math.prod(shape)
    if count <= reach + 1:
        if count > _MAX_INTERLEAVED_ELEMENTS:
            raise InvalidProblem(
                f"{subject} overlap or interleave; above {_MAX_INTERLEAVED_ELEMENTS} elements"
                " each stride must step past all the axes with smaller strides",
                field,
            )
        offsets = sum(np.ix_(*(np.arange(size) * stride for stride, size in axes)))
        if np.unique(offsets).size == count:
            return
    raise InvalidProblem(
        f"{subject} overlap: elements of its {shape_text(shape)} shape share an address", field
    )
