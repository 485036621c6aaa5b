"""A forward convolution of 8-bit integers, and the rules that make one valid."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from nvlibs_test.core.arrays import Array, Box, module_of
from nvlibs_test.core.element_types import FLOAT, INT8, INT32, UINT8, is_integer
from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.activations import ACTIVATION_RANGES, Activation
from nvlibs_test.ops.fused_conv.problem import ConvWithEpilogue, bias_tensor, require_forward

# Past these, every sum becomes the zero point or saturates, and a 31-bit shift cannot apply them.
_MIN_MULTIPLIER, _MAX_MULTIPLIER = 2.0**-31, 2.0**30
_FLOAT_INFO = np.finfo(FLOAT)
FILTER_ZERO_POINTS = "filter_zero_points"  # Its name in `Problem.extensions`.


@dataclass(frozen=True)
class Quantization:
    """A stored integer q stands for scale * (q - zero_point)."""

    input_scale: float = 1.0
    input_zero_point: int = 0
    filter_scale: tuple[float, ...] = (1.0,)  # One, or one per output channel.
    filter_zero_point: int | tuple[int, ...] = 0  # A tuple only if the output channels differ.
    output_scale: float = 1.0
    output_zero_point: int = 0

    @property
    def per_channel(self) -> bool:
        return len(self.filter_scale) > 1

    @property
    def filter_zero_points(self) -> tuple[int, ...]:
        """One, or one per output channel."""
        points = self.filter_zero_point
        return points if isinstance(points, tuple) else (points,)

    @property
    def multipliers(self) -> tuple[float, ...]:
        """What one unit of the sum is worth in steps of the output, for each filter scale."""
        return tuple(self.input_scale * scale / self.output_scale for scale in self.filter_scale)


@dataclass(frozen=True)
class QuantizedConvProblem(ConvWithEpilogue):
    """An integer convolution. Make one with `build`, which validates.

    With `quantization`: y = round(multiplier * (sum of (x - zx) (w - zw) + bias)) + zy.
    Without, as cuDNN runs int8: y = round(alpha * sum of x w + beta * old y + bias), in float.
    Both are then clamped to the activation's range and the output type's. A float output is not
    rounded, and an int32 output is the plain sum.
    """

    operation = "quantized_conv"

    quantization: Quantization | None

    @classmethod
    def build(
        cls,
        conv: ConvProblem,
        *,
        bias: bool = False,
        activation: Activation = "NO_ACTIVATION",
        quantization: Quantization | None = None,
    ) -> "QuantizedConvProblem":
        """Rounds the scales to float32, as libraries hold them. Raises InvalidProblem."""
        if not is_integer(conv.x.dtype):
            raise InvalidProblem(
                f"quantization needs a DATA_INT8 or DATA_UINT8 input, but it is {conv.x.dtype}",
                "quantization",
                "input.data_type",
            )
        require_forward(conv, "an integer convolution is")
        if activation not in ACTIVATION_RANGES:
            raise InvalidProblem(
                f"an integer convolution takes RELU or RELU6 only: libraries run {activation} as a"
                " layer of its own, with scales of its own",
                "activation",
            )
        integer_bias = quantization is not None or conv.y.dtype == INT32
        if integer_bias and (conv.alpha, conv.beta) != (1, 0):
            subject = "quantization" if quantization else "a DATA_INT32 output"
            field = "beta" if conv.beta else "one_minus_alpha"
            raise InvalidProblem(f"{field} cannot be combined with {subject}", field)
        for field, value in (("one_minus_alpha", conv.alpha), ("beta", conv.beta)):
            if abs(value) > _MAX_MULTIPLIER:
                raise InvalidProblem(f"{field} is too large for an integer convolution", field)
        if quantization:
            quantization = _with_float32_scales(quantization, conv.y.shape[1])
            quantization = _with_distinct_zero_points(quantization, conv.y.shape[1])
            _check_output(conv, quantization)
            _check_zero_points(conv, quantization)
        tensor = bias_tensor(conv, INT32 if integer_bias else FLOAT) if bias else None
        return cls(conv, tensor, activation, quantization)

    @property
    def blank_values(self) -> frozenset[float]:
        """The output's zero point stands for zero."""
        return frozenset({0, self.zero_points[2]})

    @property
    def extensions(self) -> frozenset[str]:
        is_per_channel = isinstance(self.zero_points[1], tuple)
        return super().extensions | ({FILTER_ZERO_POINTS} if is_per_channel else set())

    @property
    def facts(self) -> dict[str, int | str | bool]:
        return {**super().facts, "filter zero points": FILTER_ZERO_POINTS in self.extensions}

    @property
    def zero_points(self) -> tuple[int, int | tuple[int, ...], int]:
        """Of x, w and y."""
        q = self.quantization or Quantization()
        return q.input_zero_point, q.filter_zero_point, q.output_zero_point

    def filter_box(self, channel: int) -> Box:
        """The weights of one output channel."""
        if not self.conv.transposed:
            return (slice(channel, channel + 1),)
        inputs, outputs = self.conv.group_channels
        group, own = divmod(channel, outputs)
        return slice(group * inputs, (group + 1) * inputs), slice(own, own + 1)

    def centred_filter(self, w: Array) -> Array:
        """w - zw, as int16. `w` is not in vectors."""
        points = self.zero_points[1]
        if not isinstance(points, tuple):
            return w.astype(np.int16) - points
        rows, columns = self.w.shape[:2]
        zeros = np.empty((rows, columns if self.conv.transposed else 1), np.int16)
        for channel, point in enumerate(points):
            zeros[self.filter_box(channel)] = point
        spatial = (1,) * len(self.conv.stride)
        return w.astype(np.int16) - module_of(w).asarray(zeros.reshape(*zeros.shape, *spatial))

    @property
    def activation_range(self) -> tuple[float, float]:
        """In steps of the output from its zero point, before rounding."""
        scale = self.quantization.output_scale if self.quantization else 1
        floor, ceiling = ACTIVATION_RANGES[self.activation]
        return floor / scale, ceiling / scale

    @property
    def steps(self) -> tuple[float, float]:
        """The least and the greatest y - zy that the output's type and the activation leave."""
        floor, ceiling = self.activation_range
        if self.y.dtype == FLOAT:
            return floor, ceiling
        limits, zero = np.iinfo(self.y.dtype), self.zero_points[2]
        return max(floor, limits.min - zero), math.floor(min(ceiling, limits.max - zero) + 0.5)

    def describe(self) -> str:
        if not (q := self.quantization):
            return super().describe()
        filters = "per channel" if q.per_channel else f"{q.filter_scale[0]:g}"
        zeros = ("per channel" if isinstance(z, tuple) else str(z) for z in self.zero_points)
        return (
            f"{super().describe()}, scales {q.input_scale:g}, {filters} and {q.output_scale:g},"
            f" zero points [{', '.join(zeros)}]"
        )


def _with_float32_scales(q: Quantization, channels: int) -> Quantization:
    def rounded(name: str, scale: float) -> float:
        if not float(_FLOAT_INFO.tiny) <= scale <= float(_FLOAT_INFO.max):
            raise InvalidProblem(
                f"{name} must be a positive, normal float, but is {scale:g}", f"quantization.{name}"
            )
        return float(np.float32(scale))

    _check_count("filter_scale", len(q.filter_scale), channels)
    q = dataclasses.replace(
        q,
        input_scale=rounded("input_scale", q.input_scale),
        filter_scale=tuple(rounded("filter_scale", scale) for scale in q.filter_scale),
        output_scale=rounded("output_scale", q.output_scale),
    )
    for scale, multiplier in zip(q.filter_scale, q.multipliers):
        rounded("input_scale * filter_scale", q.input_scale * scale)
        if not _MIN_MULTIPLIER <= multiplier < _MAX_MULTIPLIER:
            raise InvalidProblem(
                f"input_scale * filter_scale / output_scale is {multiplier:g};"
                " it must lie between 2^-31 and 2^30",
                "quantization",
            )
    return q


def _with_distinct_zero_points(q: Quantization, channels: int) -> Quantization:
    points = q.filter_zero_points
    _check_count("filter_zero_point", len(points), channels)
    return dataclasses.replace(q, filter_zero_point=points if len(set(points)) > 1 else points[0])


def _check_count(field: str, count: int, channels: int) -> None:
    if count not in (1, channels):
        raise InvalidProblem(
            f"{field} has {count} values for {channels} output channels;"
            " state one for all, or one for each",
            f"quantization.{field}",
            "filter.dimension",
        )


def _check_output(conv: ConvProblem, q: Quantization) -> None:
    if conv.y.dtype == INT32:
        if {q.input_scale, *q.filter_scale, q.output_scale} != {1} or q.output_zero_point:
            raise InvalidProblem(
                "a DATA_INT32 output is the plain sum, so it takes no scales and no"
                " output_zero_point",
                "quantization",
                "output.data_type",
            )
    elif conv.y.dtype not in (INT8, UINT8):
        raise InvalidProblem(
            f"quantization needs an integer output, but it is {conv.y.dtype}",
            "output.data_type",
            "quantization",
        )


def _check_zero_points(conv: ConvProblem, q: Quantization) -> None:
    for role, tensor, value in (
        ("input", conv.x, q.input_zero_point),
        ("filter", conv.w, min(q.filter_zero_points)),
        ("filter", conv.w, max(q.filter_zero_points)),
        ("output", conv.y, q.output_zero_point),
    ):
        limits = np.iinfo(tensor.dtype)
        if not limits.min <= value <= limits.max:
            raise InvalidProblem(
                f"{role}_zero_point {value} is outside {tensor.dtype},"
                f" which holds {limits.min} to {limits.max}",
                f"quantization.{role}_zero_point",
                f"{role}.data_type",
            )
