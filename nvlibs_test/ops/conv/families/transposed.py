"""Transposed convolutions. Their kernels differ by whether the windows overlap, meet or leave gaps,
and go wrong at the outputs that no input reaches.
"""

import dataclasses
import math
import random
from collections.abc import Iterator

import numpy as np

from nvlibs_test.core.element_types import INT32, UINT8, DType
from nvlibs_test.core.window import Axis, Padding
from nvlibs_test.ops.conv.families import traits
from nvlibs_test.ops.conv.families.traits import PACKED, covered, unconstrained
from nvlibs_test.ops.conv.passes import longest_sum
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.conv.transposed import full_size, transposed_geometry
from nvlibs_test.ops.fused_conv.families import epilogue
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem
from nvlibs_test.ops.quantized_conv.problem import Quantization, QuantizedConvProblem
from nvlibs_test.sampling.budget import Budget
from nvlibs_test.sampling.covering import Factors, Levels
from nvlibs_test.sampling.family import Case, Family, Request

BUDGET = Budget(multiply_adds=1 << 25, nbytes=16 << 20)

# Taps and strides.
_WINDOWS = {
    "overlapping": ((3, 2), (3, 2), (5, 2), (5, 3)),
    "twice_the_stride": ((4, 2), (4, 2), (6, 3)),
    "disjoint": ((2, 2), (2, 2), (3, 3), (4, 4)),
    "gaps": ((1, 2), (2, 3), (2, 4)),
    "stride1": ((3, 1), (3, 1), (2, 1)),
}
_RULES: dict[str, Padding] = {"same": "SAME", "same_lower": "SAME_LOWER", "valid": "VALID"}
_WIDTHS = {"few": (2, 3, 5), "whole_vectors": (16, 16, 32), "tails": (9, 17, 19)}
_IMAGES = {"small_image": (2, 3, 4, 5), "one_pixel": (1,), "wide_image": (9, 16, 17)}
# Dense, undilated 2-D layers, which every library has.
_LAYERS: Factors = {
    "window": tuple(_WINDOWS),
    "pad": ("padded", "no_pad", "same", "uneven_pad"),
    "extra": ("no_output_padding", "output_padding"),
    "width": tuple(_WIDTHS),
    "layout": PACKED,
}
_SHAPES: Factors = {
    **_LAYERS,
    "grouping": ("dense", "grouped", "depthwise", "multiplier"),
    "rank": ("2d", "1d", "3d"),
    "dilation": ("undilated", "dilated"),
}
# The multiplier that spreads one product of random bytes over an 8-bit output.
_MULTIPLIER = 40 / 74**2


def transposed_corners(request: Request) -> Iterator[Case]:
    """Pairs of corners in float: windows that overlap, meet or leave gaps, every kind of pad, and
    output padding.
    """
    factors: Factors = {
        **_SHAPES,
        "pad": (*_LAYERS["pad"], "pad_past_filter", "negative_pad", "same_lower", "valid"),
        "extra": (*_LAYERS["extra"], "output_padding_past_stride"),
        "grouping": (*_SHAPES["grouping"], "one_filter"),
        "layout": (*PACKED, "gapped"),
        "image": tuple(_IMAGES),
        "sides": ("equal_sides", "unequal_sides"),
        "mode": traits.MODES,
        "blend": ("no_blend", "alpha_beta"),
    }
    return covered("transposed_corners", request, factors, (), _feasible, _draw)


def transposed_types(request: Request) -> Iterator[Case]:
    """Dense 2-D layers in the other floating-point types."""
    factors: Factors = {
        "window": tuple(_WINDOWS)[:3],
        "extra": _LAYERS["extra"],
        "width": tuple(_WIDTHS)[1:],
        "layout": PACKED,
        "type": traits.TYPES[:4],
    }
    return covered("transposed_types", request, factors, (), unconstrained, _draw)


def transposed_fused(request: Request) -> Iterator[Case]:
    """With a bias or an activation, which outputs that no input reaches must get too."""
    layers: Factors = {**_LAYERS, "epilogue": ("bias", "bias_relu", "bias_relu6", "relu")}

    def draw(row: Levels, rng: random.Random) -> FusedConvProblem:
        return FusedConvProblem.build(_draw(row, rng), **epilogue(row))

    for factors in (layers, {**layers, **_SHAPES, "type": traits.TYPES[:2]}):
        yield from covered("transposed_fused", request, factors, (), _feasible, draw)


def transposed_int8(request: Request) -> Iterator[Case]:
    """In 8 bits. Each output sums another number of products, so the correction for a zero point
    differs between them.
    """
    layers: Factors = {
        **_LAYERS,
        "type": ("uint8_by_int8", "int8", "uint8"),
        "epilogue": ("bias", "plain", "bias_relu"),
        "scales": ("per_tensor", "per_channel"),
    }
    also = [("window", "type", "scales")]
    yield from covered("transposed_int8", request, layers, also, _feasible, _draw_quantized)
    shapes: Factors = {**_SHAPES, "epilogue": ("bias", "plain"), "scales": ("per_tensor",)}

    def draw(row: Levels, rng: random.Random) -> QuantizedConvProblem:
        return _draw_quantized({**row, "type": "uint8_by_int8"}, rng)

    yield from covered("transposed_int8", request, shapes, (), _feasible, draw)


def transposed_sums(request: Request) -> Iterator[Case]:
    """In int8 without `quantization`, to the plain sums or as cuDNN scales them."""
    factors: Factors = {"window": tuple(_WINDOWS)[:3], "type": ("int8", "int8_to_int32")}

    def draw(row: Levels, rng: random.Random) -> QuantizedConvProblem:
        conv = _draw({**row, "layout": "nhwc", "width": "whole_vectors"}, rng)
        alpha = 1.0 if conv.y.dtype == INT32 else 2.0**-9
        return QuantizedConvProblem.build(dataclasses.replace(conv, alpha=alpha))

    return covered("transposed_sums", request, factors, (), unconstrained, draw)


def _feasible(row: Levels) -> bool:
    """SAME takes no output padding, and any other must be less than the stride or the dilation."""
    if row.get("extra", "no_output_padding") == "no_output_padding":
        return True
    if row.get("pad") in ("same", "same_lower"):
        return False
    if row["extra"] == "output_padding":
        return row.get("window") != "stride1"
    return row.get("dilation") != "undilated"


def _draw(row: Levels, rng: random.Random) -> ConvProblem:
    rank = int(row.get("rank", "2d")[0])
    drawn = [_draw_axis(row, rng)] * rank
    if row.get("sides") == "unequal_sides":
        for number in range(rank - 1):
            other = {"window": rng.choice(tuple(_WINDOWS)), "pad": row["pad"]}
            drawn[number] = _draw_axis(other, rng)
    axes, extra = zip(*drawn)
    first, second = (rng.choice(_WIDTHS[row["width"]]) for _ in range(2))
    counts = traits.grouped(row.get("grouping", "dense"), rng.choice((1, 2, 3)), first, second, rng)
    padding = _RULES.get(row.get("pad", ""), "EXPLICIT")
    axes, extra, sizes = transposed_geometry(axes, extra, padding)
    # The layouts, types and blend are drawn for the convolution whose data gradient this is.
    windows = [
        axis._replace(size=size, after=axis.after - more)
        for axis, size, more in zip(axes, sizes, extra)
    ]
    reverse = counts._replace(channels=counts.filters, filters=counts.channels)
    ordinary = traits.build(row, reverse, windows, "EXPLICIT", rng)
    return dataclasses.replace(
        ordinary,
        x=dataclasses.replace(ordinary.y, dtype=ordinary.x.dtype),
        y=dataclasses.replace(ordinary.x, dtype=ordinary.y.dtype),
        pad_after=tuple(axis.after for axis in axes),
        padding=padding,
        transposed=True,
        output_padding=extra,
    )


def _draw_axis(row: Levels, rng: random.Random) -> tuple[Axis, int]:
    """An axis with the input's size, and its output padding."""
    taps, stride = rng.choice(_WINDOWS[row["window"]])
    dilation, extra = rng.choice((2, 3)) if row.get("dilation") == "dilated" else 1, 0
    if row.get("extra") == "output_padding":
        extra = rng.randrange(1, stride)
    elif row.get("extra") == "output_padding_past_stride":
        dilation, extra = stride + rng.choice((1, 2)), stride
    axis = Axis(rng.choice(_IMAGES[row.get("image", "small_image")]), taps, stride, dilation, 0, 0)
    usual = max(1, (axis.reach - stride + 1) // 2)
    before, after = {
        "padded": (usual, usual),
        "uneven_pad": rng.choice(((usual, 0), (0, usual), (usual + 1, 1))),
        "pad_past_filter": (axis.reach, axis.reach),
        "negative_pad": rng.choice(((-1, 0), (1, -2), (-2, -1))),
    }.get(row.get("pad", "padded"), (0, 0))
    axis = axis._replace(before=before, after=after)
    while not _reaches_output(axis):
        axis = axis._replace(size=axis.size + 1)
    return axis, extra


def _reaches_output(axis: Axis) -> bool:
    """Whether the pads leave any element that an input adds to."""
    window = axis._replace(size=full_size(axis) - axis.before - axis.after)
    return window.size > 0 and window.meets_input


def _draw_quantized(row: Levels, rng: random.Random) -> QuantizedConvProblem:
    conv = _draw(row, rng)
    x_scale, y_scale = 0.02, 0.11
    typical = _MULTIPLIER / math.sqrt(longest_sum(conv)) * y_scale / x_scale
    count = conv.y.shape[1] if row["scales"] == "per_channel" else 1
    scales = tuple(float(f"{typical * rng.choice((0.6, 1, 1.7, 3)):.2g}") for _ in range(count))

    def zero_point(dtype: DType) -> int:
        return np.iinfo(dtype).min + rng.choice((101, 127, 131, 166))

    quantization = Quantization(
        input_scale=x_scale,
        input_zero_point=zero_point(conv.x.dtype),
        filter_scale=scales,
        filter_zero_point=zero_point(UINT8) if conv.w.dtype == UINT8 else 0,
        output_scale=y_scale,
        output_zero_point=zero_point(conv.y.dtype),
    )
    return QuantizedConvProblem.build(conv, quantization=quantization, **epilogue(row))


PARTS = {
    part.__name__: part
    for part in (
        transposed_corners, transposed_types, transposed_fused, transposed_int8, transposed_sums,
    )
}  # fmt: skip
FAMILY = Family("transposed", BUDGET, PARTS, standard=tuple(PARTS))
