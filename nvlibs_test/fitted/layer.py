"""A convolution as a few plain numbers, each of which can be changed by itself."""

import dataclasses
from dataclasses import dataclass
from typing import Any, cast

from nvlibs_test.core.arrays import Shape
from nvlibs_test.core.element_types import FLOAT, DType
from nvlibs_test.core.tensor import Layout, Tensor, packed_strides, shape_text
from nvlibs_test.ops.conv.problem import ConvProblem, Direction, MathType
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem

PER_AXIS = ("size", "taps", "stride", "dilation", "pad", "extra_pad")


@dataclass(frozen=True)
class Layer:
    """The tuples have one value per spatial axis."""

    batch: int
    channels: int  # Of one group, as `filters` is.
    filters: int
    size: Shape
    taps: Shape
    stride: Shape
    dilation: Shape
    pad: Shape
    extra_pad: Shape  # What the trailing pad has beyond the leading one.
    groups: int = 1
    bias: bool = False
    flip: bool = False
    blend: tuple[float, float] = (1.0, 0.0)  # Alpha and beta.
    dtype: DType = FLOAT
    layout: str = "NCHW"  # Or NHWC, or either with "_gaps" after it.
    math_type: MathType = "DEFAULT_MATH"

    @classmethod
    def like(cls, p: ConvProblem) -> "Layer":
        """With the geometry, flip, alpha and beta of `p`."""
        size, taps, stride, dilation, before, after = zip(*p.axes)
        extra = tuple(last - first for first, last in zip(before, after))
        return cls(
            p.x.shape[0], p.w.shape[1], p.w.shape[0] // p.groups,
            size, taps, stride, dilation, before, extra,
            groups=p.groups, flip=p.flip, blend=(p.alpha, p.beta),
        )  # fmt: skip

    def but(self, **changes: Any) -> "Layer":
        return dataclasses.replace(self, **changes)

    def problem(self, direction: str = "fwd") -> ConvProblem | FusedConvProblem:
        """Only the forward problem has the bias. Raises InvalidProblem."""
        order = cast(Layout, self.layout.removesuffix("_gaps"))
        x_shape = (self.batch, self.groups * self.channels, *self.size)
        conv = ConvProblem.build(
            self._tensor(Tensor.build(x_shape, self.dtype, order)),
            Tensor.build(
                (self.groups * self.filters, self.channels, *self.taps), self.dtype, order
            ),
            cast(Direction, direction),
            y_layout=order,
            pad=self.pad,
            pad_after=[pad + extra for pad, extra in zip(self.pad, self.extra_pad)],
            stride=self.stride,
            dilation=self.dilation,
            groups=self.groups,
            flip=self.flip,
            alpha=self.blend[0],
            beta=self.blend[1],
            math_type=self.math_type,
        )
        conv = dataclasses.replace(conv, y=self._tensor(conv.y))
        return FusedConvProblem.build(conv, bias=True) if self.bias and direction == "fwd" else conv

    def name(self) -> str:
        """Different for any two layers of one suite, and free of characters that globs use."""
        words = [
            shape_text((self.batch, self.groups * self.channels, *self.size)),
            shape_text((self.groups * self.filters, self.channels, *self.taps)),
        ]
        for letter, values, plain in (
            ("s", self.stride, 1),
            ("d", self.dilation, 1),
            ("p", self.pad, 0),
            ("e", self.extra_pad, 0),
        ):
            if set(values) != {plain}:
                words.append(letter + shape_text(values).replace("-", "m"))
        flags = {"bias": self.bias, "flip": self.flip, "blend": self.blend != (1, 0)}
        words += [word for word, present in flags.items() if present]
        return "_".join([*words, self.dtype.name, self.layout.lower()])

    def _tensor(self, packed: Tensor) -> Tensor:
        """A layout with gaps is a view of a tensor that is one larger on every axis."""
        if not self.layout.endswith("_gaps"):
            return packed
        strides = packed_strides(tuple(size + 1 for size in packed.shape), packed.layout)
        return Tensor.build(packed.shape, packed.dtype, strides)
