"""A convolution problem, and the rules that make one valid."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

from nvlibs_test.core.arrays import Shape
from nvlibs_test.core.case_data import NonFinite, SpecialData
from nvlibs_test.core.element_types import (
    BFLOAT16,
    DOUBLE,
    ELEMENT_TYPES,
    FLOAT,
    INT8,
    INT32,
    UINT8,
    DType,
    is_fp8,
    is_integer,
)
from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.core.problem import Problem
from nvlibs_test.core.tensor import Layout, Tensor, inherited_layout, output_tensor
from nvlibs_test.core.window import (
    Axis,
    Padding,
    geometry_facts,
    geometry_text,
    geometry_traits,
    per_axis,
    sliding_axes,
)
from nvlibs_test.ops.conv.transposed import (
    TRANSPOSED,
    check_transposed_filter,
    refuse_output_padding,
    refuse_vectors,
    transposed_geometry,
)

Direction: TypeAlias = Literal["fwd", "bwd_data", "bwd_filter"]
MathType: TypeAlias = Literal[
    "DEFAULT_MATH", "TENSOR_OP_MATH", "TENSOR_OP_MATH_ALLOW_CONVERSION", "FMA_MATH"
]

DIRECTIONS: tuple[Direction, ...] = ("fwd", "bwd_data", "bwd_filter")
FILTER_STRIDES = "filter_strides"  # The extension for a filter that states strides.
_RESULT_NAMES = {"fwd": "y", "bwd_data": "x", "bwd_filter": "w"}
# Each direction of a transposed convolution is this one of an ordinary convolution.
_ORDINARY: dict[Direction, Direction] = {
    "fwd": "bwd_data",
    "bwd_data": "fwd",
    "bwd_filter": "bwd_filter",
}


@dataclass(frozen=True)
class ConvProblem(Problem):
    """result = alpha * convolution + beta * old result. Make one with `build`, which validates.

    The pads are always filled in; `padding` names the rule that they came from.
    One with integer types is checked only as the `conv` of a QuantizedConvProblem.
    """

    operation = "conv"

    direction: Direction
    x: Tensor
    w: Tensor
    y: Tensor
    pad_before: Shape
    pad_after: Shape
    padding: Padding
    stride: Shape
    dilation: Shape
    groups: int
    flip: bool
    alpha: float
    beta: float
    compute_dtype: DType
    math_type: MathType
    # If so, the filter is C, K / groups, spatial, and the pads crop y. See `ordinary`.
    transposed: bool = dataclasses.field(default=False, kw_only=True)
    output_padding: Shape = dataclasses.field(default=(), kw_only=True)  # Only if transposed.
    non_finite: NonFinite = dataclasses.field(default="FINITE_ONLY", kw_only=True)
    special_data: SpecialData = dataclasses.field(default="ORDINARY_DATA", kw_only=True)
    may_saturate: bool = dataclasses.field(default=False, kw_only=True)

    @classmethod
    def build(
        cls,
        x: Tensor,
        w: Tensor,
        direction: Direction = "fwd",
        *,
        y_dtype: DType | None = None,
        y_layout: Layout | Sequence[int] | None = None,
        y_shape: Sequence[int] = (),
        pad: Sequence[int] = (),
        pad_after: Sequence[int] = (),
        padding: Padding = "EXPLICIT",
        stride: Sequence[int] = (),
        dilation: Sequence[int] = (),
        groups: int = 1,
        flip: bool = False,
        alpha: float = 1.0,
        beta: float = 0.0,
        compute_dtype: DType | None = None,
        math_type: MathType = "DEFAULT_MATH",
        transposed: bool = False,
        output_padding: Sequence[int] = (),
    ) -> "ConvProblem":
        """Fills in the case format's defaults, `flip` apart, or raises InvalidProblem."""
        _check_channels(x, w, groups, transposed)
        for field, value in (("one_minus_alpha", alpha), ("beta", beta)):
            if not math.isfinite(value):
                raise InvalidProblem(f"{field} must be finite", field)
        y_dtype = x.dtype if y_dtype is None else y_dtype
        compute_dtype = default_compute_dtype(x) if compute_dtype is None else compute_dtype
        _check_types(x.dtype, w.dtype, y_dtype, compute_dtype)

        sizes, taps = x.shape[2:], w.shape[2:]
        stride = per_axis(stride, len(sizes), 1, "convolution.filter_stride")
        axes = sliding_axes(sizes, taps, stride, dilation, pad, pad_after, padding, "convolution")
        if transposed:
            axes, extra, outputs = transposed_geometry(axes, output_padding, padding)
            shape = (x.shape[0], w.shape[1] * groups, *outputs)
        else:
            refuse_output_padding(output_padding)
            extra, shape = (), (x.shape[0], w.shape[0], *_output_sizes(axes))
        *_, gaps, before, after = zip(*axes)
        y = output_tensor(shape, y_shape, y_dtype, y_layout or inherited_layout(x, y_dtype))
        if transposed:
            refuse_vectors(x, w, y)
        return cls(
            direction, x, w, y, before, after, padding, stride, gaps,
            groups, flip, alpha, beta, compute_dtype, math_type,
            transposed=transposed, output_padding=extra,
        )  # fmt: skip

    def with_special(
        self,
        non_finite: NonFinite = "FINITE_ONLY",
        special_data: SpecialData = "ORDINARY_DATA",
        may_saturate: bool = False,
    ) -> "ConvProblem":
        """The same problem, to be checked on such values too. Raises InvalidProblem."""
        special = dataclasses.replace(
            self, non_finite=non_finite, special_data=special_data, may_saturate=may_saturate
        )
        for field, value in special.stated_special.items():
            for tensor in self.tensors.values():
                _check_special(field, value, tensor.dtype)
        return special

    @property
    def stated_special(self) -> dict[str, str]:
        """Those of `non_finite` and `special_data` that are not the defaults."""
        fields = {"non_finite": self.non_finite, "special_data": self.special_data}
        return {name: v for name, v in fields.items() if v not in ("FINITE_ONLY", "ORDINARY_DATA")}

    @property
    def special_input(self) -> NonFinite:
        return self.non_finite

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        """How the windows slide: over x, or over y if it is transposed."""
        return self.ordinary.stated_axes

    @property
    def stated_axes(self) -> tuple[Axis, ...]:
        """The sizes of x with the problem's own pads. If it is transposed, they are no window."""
        sizes, taps = self.x.shape[2:], self.w.shape[2:]
        return tuple(
            map(Axis, sizes, taps, self.stride, self.dilation, self.pad_before, self.pad_after)
        )

    @property
    def ordinary(self) -> "ConvProblem":
        """Itself, or if it is transposed, the same sums as a convolution with x and y exchanged."""
        if not self.transposed:
            return self
        # Output padding of a whole stride would make room for one more window.
        excess = [max(0, more - step + 1) for more, step in zip(self.output_padding, self.stride)]
        return dataclasses.replace(
            self,
            direction=_ORDINARY[self.direction],
            x=self.y,
            y=self.x,
            pad_after=tuple(pad - less for pad, less in zip(self.pad_after, excess)),
            padding="EXPLICIT" if any(excess) else self.padding,
            transposed=False,
            output_padding=(),
        )

    @property
    def group_channels(self) -> tuple[int, int]:
        """The channels of x and of y in one group."""
        return self.x.shape[1] // self.groups, self.y.shape[1] // self.groups

    @property
    def extensions(self) -> frozenset[str]:
        has = {TRANSPOSED: self.transposed, FILTER_STRIDES: self.w.layout == "strided"}
        return super().extensions | {name for name, is_there in has.items() if is_there}

    @property
    def result_name(self) -> str:
        return _RESULT_NAMES[self.direction]

    @property
    def result(self) -> Tensor:
        return getattr(self, self.result_name)

    @cached_property
    def operands(self) -> dict[str, Tensor]:
        """The filter, where it is an operand, comes last."""
        return {name: getattr(self, name) for name in "xyw" if name != self.result_name}

    @property
    def multiply_adds(self) -> int:
        return (self.x if self.transposed else self.y).size * math.prod(self.w.shape[1:])

    @property
    def traits(self) -> list[str]:
        traits = geometry_traits(self.stated_axes)
        if self.transposed:
            traits.append(TRANSPOSED)
        if self.groups > 1:
            traits.append("depthwise" if self.groups == self.x.shape[1] else "groups")
        if (self.alpha, self.beta) != (1, 0):
            traits.append("scaled")
        return [*traits, *map(str.lower, self.stated_special.values())]

    @property
    def facts(self) -> dict[str, int | str | bool]:
        return {
            **super().facts,
            "type": self.x.dtype.name,
            "layout": self.x.layout,
            "channels": self.group_channels[0],  # Of one group, as `filters` is.
            "filters": self.group_channels[1],
            "groups": self.groups,
            **geometry_facts(self.stated_axes, self.y.shape[2:], "filter"),
            "transposed": self.transposed,
            "output padding": any(self.output_padding),
            "products per output": self.group_channels[0] * math.prod(self.w.shape[2:]),
            "padding rule": self.padding,
            "flip": self.flip,
            "alpha": self.alpha != 1,
            "beta": self.beta != 0,
            "math type": self.math_type,
            "bias": False,
            "NaN or infinity": self.non_finite != "FINITE_ONLY",
            "special data": self.special_data,
        }

    @property
    def scaling(self) -> tuple[float, float]:
        return self.alpha, self.beta

    @property
    def is_always_zero(self) -> bool:
        return not self.beta and not all(axis.meets_input for axis in self.axes)

    @property
    def unfolded_elements(self) -> int:
        """The filters of a group share its windows."""
        return self.multiply_adds // (self.w.shape[0] // self.groups)

    @property
    def host_effort(self) -> float:
        """What im2col and FFT kernels move. The weights are a fit to the `numpy` back end."""
        if self.transposed:
            return self.ordinary.host_effort
        batch, channels, filters = self.x.shape[0], self.x.shape[1], self.y.shape[1]
        taps = math.prod(self.w.shape[2:])
        columns = self.y.size // filters * channels * taps
        padded = math.prod(a.size + max(0, a.before) + max(0, a.after) for a in self.axes)
        planes = batch * (channels + filters) + filters * self.w.shape[1] / 5
        return columns + padded * planes + self.multiply_adds / 20 + 500 * taps

    @property
    def result_axis_names(self) -> tuple[str, ...]:
        names = super().result_axis_names
        if self.transposed and self.result_name == "w":
            return ("input channel", "output channel", *names[2:])
        return ("output channel", "input channel", *names[2:]) if self.result_name == "w" else names

    @property
    def result_groups(self) -> tuple[int, int]:
        return (0 if self.result_name == "w" else 1), self.groups

    def describe(self) -> str:
        parts = [f"{name} {getattr(self, name).describe()}" for name in "xwy"]
        if self.transposed:
            parts.append("transposed")
        parts += geometry_text(self.stated_axes, self.padding)
        if any(self.output_padding):
            parts.append(f"output padding {list(self.output_padding)}")
        if self.groups > 1:
            parts.append(f"{self.groups} groups")
        if self.flip:
            parts.append("filter flipped")
        if (self.alpha, self.beta) != (1, 0):
            parts.append(f"alpha {self.alpha:g}, beta {self.beta:g}")
        if self.math_type != "DEFAULT_MATH":
            parts.append(self.math_type)
        parts += self.stated_special.values()
        return ", ".join([*parts, f"summed in {self.compute_dtype}"])


def default_compute_dtype(x: Tensor) -> DType:
    return INT32 if is_integer(x.dtype) else DOUBLE if x.dtype == DOUBLE else FLOAT


def _check_special(field: str, value: str, dtype: DType) -> None:
    if is_integer(dtype) or (field == "special_data" and is_fp8(dtype)):
        types = "floating-point types" + (" of 16 bits or more" if field == "special_data" else "")
        raise InvalidProblem(f"{field}: {value} is for {types}, but the case has {dtype}", field)
    if value == "INFINITIES" and not ELEMENT_TYPES[dtype].has_infinity:
        raise InvalidProblem(
            f"{dtype} has no infinity; non_finite: INFINITIES_AND_NAN gives such a tensor only NaN",
            field,
        )


def _check_types(x: DType, w: DType, y: DType, compute: DType) -> None:
    if compute == BFLOAT16:
        raise InvalidProblem(
            "compute_mode cannot be DATA_BFLOAT16; bfloat16 is summed in DATA_FLOAT",
            "convolution.compute_mode",
        )
    if is_fp8(compute):
        raise InvalidProblem(
            "compute_mode cannot be an FP8 type; FP8 is summed in DATA_FLOAT or DATA_HALF",
            "convolution.compute_mode",
        )
    if x == INT32:
        raise InvalidProblem(
            "the input cannot be DATA_INT32; an integer input has 8 bits", "input.data_type"
        )
    for field, dtype, with_integers in (
        ("filter.data_type", w, (INT8, UINT8)),
        ("output.data_type", y, (INT8, UINT8, INT32, FLOAT)),
        ("convolution.compute_mode", compute, (INT32,)),
    ):
        if dtype not in with_integers if is_integer(x) else is_integer(dtype):
            needed = " or ".join(map(str, with_integers)) if is_integer(x) else "floating-point"
            raise InvalidProblem(
                f"{field} is {dtype}, but with a {x} input it must be {needed}",
                field,
                "input.data_type",
            )


def _check_channels(x: Tensor, w: Tensor, groups: int, transposed: bool) -> None:
    if len(w.shape) != len(x.shape):
        raise InvalidProblem(
            f"the filter has rank {len(w.shape)} but the input has rank {len(x.shape)}",
            "filter.dimension",
            "input.dimension",
        )
    if groups < 1:
        raise InvalidProblem(f"group_count {groups} is not positive", "convolution.group_count")
    if transposed:
        check_transposed_filter(x, w, groups)
        return
    for owner, count in (("input", x.shape[1]), ("filter", w.shape[0])):
        if count % groups:
            kind = "channels" if owner == "input" else "output channels"
            raise InvalidProblem(
                f"the {owner}'s {count} {kind} do not divide into {groups} groups",
                "convolution.group_count",
                f"{owner}.dimension",
            )
    if x.shape[1] != w.shape[1] * groups:
        raise InvalidProblem(
            f"the input has {x.shape[1]} channels, but the filter expects {w.shape[1] * groups}"
            f" ({w.shape[1]} per group, group_count {groups})",
            "filter.dimension",
            "input.dimension",
            "convolution.group_count",
        )


def _output_sizes(axes: Sequence[Axis]) -> Shape:
    for number, axis in enumerate(axes):
        if axis.outputs < 1:
            raise InvalidProblem(
                f"the output is empty: on spatial axis {number} the filter spans {axis.reach}"
                f" but the padded input only {axis.size + axis.before + axis.after}",
                "filter.dimension",
                "input.dimension",
                "convolution",
            )
    return tuple(axis.outputs for axis in axes)
