"""8-bit convolutions: the corners of `edges`, crossed with those of zero points and scales."""

import dataclasses
import functools
import math
import random
from collections.abc import Callable, Iterator
from typing import TypeAlias, cast

import numpy as np

from nvlibs_test.core.backend import Algorithm
from nvlibs_test.core.element_types import INT32, DType
from nvlibs_test.core.item import Item
from nvlibs_test.numerics.blanks import blanks_that_pass
from nvlibs_test.numerics.passes import Criteria
from nvlibs_test.ops.conv.families.edges import CORNERS, WIDTHS, draw_corner
from nvlibs_test.ops.conv.families.layers import draw_layer
from nvlibs_test.ops.conv.families.sizes import draw_stretched
from nvlibs_test.ops.conv.families.traits import BLENDS, INTEGERS, PACKED, covered, unconstrained
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.families import LAYERS, epilogue
from nvlibs_test.ops.quantized_conv.passes import passes
from nvlibs_test.ops.quantized_conv.problem import Quantization, QuantizedConvProblem
from nvlibs_test.sampling.axes import AXIS_FACTORS, feasible_axes
from nvlibs_test.sampling.budget import Budget
from nvlibs_test.sampling.covering import Factors, Levels, triples
from nvlibs_test.sampling.family import Case, Family, Request, Suite

BUDGET = Budget(multiply_adds=1 << 25, nbytes=16 << 20)

_TYPES = tuple(INTEGERS)
_EPILOGUES = ("bias", "plain", "bias_relu", "bias_relu6", "relu")
_NUMBERS: Factors = {
    "type": _TYPES[:3],
    "input_zero": ("x_offset", "x_zero0", "x_extreme"),
    "filter_zero": ("w_zero0", "w_offset"),
    "output_zero": ("y_offset", "y_zero0", "y_extreme"),
    "scales": ("per_tensor", "per_channel"),
    "multiplier": ("fitted", "power_of_two", "below_power", "above_one"),
    "epilogue": _EPILOGUES,
}
_GEOMETRY = {name: CORNERS[name] for name in CORNERS if name not in ("type", "blend")}
_CORNERS: Factors = {**_GEOMETRY, **_NUMBERS, "type": _TYPES[:7]}
_CONFIGS = {
    "int8": ("int8", "nhwc"),
    "int8_ext": ("int8_to_float", "nhwc"),
    "uint8": ("uint8_to_int8", "nhwc"),
    "uint8_ext": ("uint8_to_float", "nhwc"),
    "int8x4": ("int8", "vect_c"),
}
# The deviation of a product of two random bytes, and the one to aim for in the output.
_PRODUCT, _SPREAD = 74**2, 40
# The output needs at least this many possible values for a comparison to mean something.
_ROOM = 16
_Part: TypeAlias = Callable[[Request], Iterator[Case]]


def int8_corners(request: Request) -> Iterator[Case]:
    """Pairs of corners of geometry, types, zero points and scales. Zero points meet every pad,
    since padding holds the input's, and scales meet every grouping.
    """
    also = [
        ("pad", "input_zero", "filter_zero"),
        ("pad", "input_zero", "place"),
        ("pad", "input_zero", "dilation"),
        ("grouping", "scales", "width"),
        ("grouping", "input_zero", "filter_zero"),
        ("type", "epilogue", "output_zero"),
        ("multiplier", "scales", "epilogue"),
    ]
    return covered("int8_corners", request, _CORNERS, also, _feasible, _scaled(draw_corner))


def int8_layers(request: Request) -> Iterator[Case]:
    """Square, packed 2-D layers, in the types of torch, LiteRT and Arm Compute Library."""
    factors: Factors = {**LAYERS, **_NUMBERS}
    also = triples("filter", "step", "grouping", "widths", "type", "layout", "scales")
    return covered("int8_layers", request, factors, also, unconstrained, _scaled(draw_layer))


def int8_narrow(request: Request) -> Iterator[Case]:
    """Outputs one wide under a stride and volumes thinner than their filter, as x86 kernels take
    them: uint8 by symmetric int8.
    """
    factors: Factors = {
        "place": ("2d_w", "2d_h", "3d_d"),
        "extent": ("one_output", "filter_past_image"),
        "taps": ("taps3", "even_taps"),
        "stride": ("stride2", "stride1"),
        "dilation": ("dilation1",),
        "pad": ("no_pad", "padded", "pad_past_filter"),
        "grouping": ("multiplier", "one_channel", "dense", "grouped"),
        "width": tuple(WIDTHS),
        **{name: levels[:1] for name, levels in _NUMBERS.items()},
        "input_zero": _NUMBERS["input_zero"][:2],
    }
    also = [("place", "extent", "stride", "grouping")]
    draw = _scaled(functools.partial(draw_corner, plain_elsewhere=True))
    return covered("int8_narrow", request, factors, also, feasible_axes(), draw)


def int8_depthwise(request: Request) -> Iterator[Case]:
    """Channels-last depthwise layers, as mobile networks and the `opencl` back end have them."""
    factors: Factors = {
        "grouping": ("depthwise", "multiplier"),
        "width": tuple(WIDTHS),
        "place": ("2d_hw", "2d_w", "1d"),
        "taps": ("taps3", "taps5or7", "even_taps"),
        "stride": ("stride1", "stride2"),
        "dilation": ("dilation1", "dilation2"),
        "pad": ("same", "no_pad", "padded"),
        "extent": ("many_outputs", "few_outputs"),
        "layout": ("nhwc",),
        **_NUMBERS,
    }
    also = triples("grouping", "width", "type", "scales", "stride")
    return covered("int8_depthwise", request, factors, also, feasible_axes(), _scaled(draw_corner))


def int8_sums(request: Request) -> Iterator[Case]:
    """Sums past 16 bits and past float's 24, and many filters, groups or pixels."""
    factors: Factors = {
        "dimension": ("channels", "taps", "filters", "groups", "area"),
        "layout": PACKED,
        "window": ("3x3", "1x1"),
        **_NUMBERS,
        "type": (*_TYPES[:3], *_TYPES[5:7]),
        "multiplier": ("fitted",),
    }

    def draw(row: Levels, rng: random.Random) -> ConvProblem:
        return draw_stretched(row, {"channels": 2300, "area": 1100}.get(row["dimension"], 300), rng)

    return covered("int8_sums", request, factors, (), _feasible, _scaled(draw))


def int8_cudnn(request: Request) -> Iterator[Case]:
    """cuDNN's INT8, INT8_EXT, UINT8, UINT8_EXT and INT8x4 configs, which scale by alpha and beta
    and have a float bias.
    """
    factors: Factors = {
        "config": tuple(_CONFIGS),
        "epilogue": _EPILOGUES[:3],
        "blend": BLENDS,
        "place": ("2d_hw", "2d_w"),
        **{name: levels[:3] for name, levels in AXIS_FACTORS.items()},
        "dilation": ("dilation1", "dilation2"),
        "pad": ("no_pad", "padded"),
        "width": ("whole_fours", "whole_vectors"),
        "grouping": ("dense", "grouped"),
    }

    def draw(row: Levels, rng: random.Random) -> QuantizedConvProblem:
        types, layout = _CONFIGS[row["config"]]
        conv = draw_corner({**row, "type": types, "layout": layout}, rng)
        # A power of two as alpha makes ties. Both it and 3/4 of it are exact when stored as 1 -
        # alpha.
        if conv.alpha != 1:
            alpha = rng.choice((1, 0.75, -1)) * 2.0 ** round(math.log2(_fitted(conv)))
            conv = dataclasses.replace(conv, alpha=alpha)
        return QuantizedConvProblem.build(conv, **epilogue(row))

    also = triples("config", "epilogue", "blend")
    return covered("int8_cudnn", request, factors, also, feasible_axes(), draw)


def int8_zero_points(request: Request) -> Iterator[Case]:
    """A filter zero point for each output channel, in every kind of 2-D layer."""
    factors: Factors = {
        **LAYERS,
        "filter": LAYERS["filter"][:2],
        **{name: levels[:1] for name, levels in _NUMBERS.items()},
        "type": ("uint8_by_int8", "uint8", "int8", "uint8_to_int32"),
        "input_zero": _NUMBERS["input_zero"][:2],
        "scales": _NUMBERS["scales"],
        "epilogue": _EPILOGUES[:3],
        "points": ("any_points", "near_points", "last_point_differs"),
    }

    def draw(row: Levels, rng: random.Random) -> QuantizedConvProblem:
        conv = draw_layer(row, rng)
        limits, count = np.iinfo(conv.w.dtype), conv.y.shape[1]
        middle = limits.min + 128
        points = {
            "any_points": [
                limits.max,
                *(rng.randint(limits.min, limits.max) for _ in range(count)),
            ],
            "near_points": [middle - 9, *(middle + rng.randint(-8, 8) for _ in range(count))],
            "last_point_differs": [middle] * (count - 1) + [middle + 3],
        }[row["points"]]
        q = _quantization(row, conv, rng)
        q = dataclasses.replace(q, filter_zero_point=tuple(points[:count]))
        return QuantizedConvProblem.build(conv, quantization=q, **epilogue(row))

    also = [("type", "grouping", "points")]
    return covered("int8_zero_points", request, factors, also, _scalable, draw)


def _scalable(row: Levels) -> bool:
    return row.get("type") != "uint8_to_int32" or row.get("scales") != "per_channel"


def int8_triples(request: Request) -> Iterator[Case]:
    """Every feasible triple of the corners of `int8_corners`."""
    also = triples(*_CORNERS)
    return covered("int8_triples", request, _CORNERS, also, _feasible, _scaled(draw_corner))


def _decidable(part: _Part) -> _Part:
    """Changes the numbers of each case whose outputs would all be clamped to one value."""

    @functools.wraps(part)
    def cases(request: Request) -> Iterator[Case]:
        for case in part(request):
            problems = _with_more_room(cast(QuantizedConvProblem, case.item.problem))
            items = (dataclasses.replace(case.item, problem=problem) for problem in problems)
            yield Case(next(item for item in items if _can_fail(item)), case.tests)

    return cases


def _with_more_room(problem: QuantizedConvProblem) -> Iterator[QuantizedConvProblem]:
    """The problem itself, and then ever larger changes to its quantization."""
    yield problem
    q, x = problem.quantization or Quantization(), np.iinfo(problem.x.dtype)
    changes = []
    if q.output_zero_point > np.iinfo(problem.y.dtype).max - _ROOM:
        changes.append(q := dataclasses.replace(q, output_zero_point=q.output_zero_point - _ROOM))
    # Under a one-signed filter these two give sums of opposite signs.
    changes += [dataclasses.replace(q, input_zero_point=zero) for zero in (x.min + 1, x.max - 1)]
    changes.append(dataclasses.replace(q, output_scale=q.output_scale / _ROOM))
    for numbers in changes:
        yield dataclasses.replace(problem, quantization=numbers)


PARTS = {
    part.__name__: _decidable(part)
    for part in (
        int8_corners, int8_layers, int8_narrow, int8_depthwise, int8_sums, int8_cudnn,
        int8_zero_points, int8_triples,
    )
}  # fmt: skip
STANDARD = tuple(PARTS)[:-1]


def _feasible(row: Levels) -> bool:
    """An int32 output is the plain sum, so the levels of scaling are only the ordinary ones."""
    scaling = ("output_zero", "scales", "multiplier")
    scaled = any(row.get(name, _NUMBERS[name][0]) != _NUMBERS[name][0] for name in scaling)
    return feasible_axes()(row) and not (scaled and row.get("type", "").endswith("int32"))


def _scaled(
    draw: Callable[[Levels, random.Random], ConvProblem],
) -> Callable[[Levels, random.Random], QuantizedConvProblem]:
    def scaled(row: Levels, rng: random.Random) -> QuantizedConvProblem:
        conv = draw(row, rng)
        quantization = _quantization(row, conv, rng)
        return QuantizedConvProblem.build(conv, quantization=quantization, **epilogue(row))

    return scaled


def _quantization(row: Levels, conv: ConvProblem, rng: random.Random) -> Quantization:
    x_zero = _zero_point(row["input_zero"], conv.x.dtype, rng)
    w_zero = _zero_point(row["filter_zero"], conv.w.dtype, rng)
    if conv.y.dtype == INT32:
        return Quantization(input_zero_point=x_zero, filter_zero_point=w_zero)
    level, fitted = row["multiplier"], _fitted(conv)
    # RELU6's ceiling is 6 / y_scale steps: mostly inside the type, and not a whole number.
    x_scale, y_scale = rng.choice((0.02, 0.0078, 0.37)), rng.choice((0.047, 0.11, 0.13, 0.021))
    if level in ("power_of_two", "below_power"):
        x_scale, y_scale = 0.5, 0.125

    def multiplier() -> float:
        if level == "power_of_two":  # Many sums are ties.
            return 2.0 ** -rng.randint(1, 6)
        if level == "below_power":  # The fixed-point fraction is nearly 1.
            return (1 - 2.0**-24) * 2.0 ** -rng.randint(0, 8)
        if level == "above_one":  # A shift to the left, not to the right.
            return rng.choice((1, 1.3, 2, 3.7))
        return fitted * rng.choice((0.6, 1, 1.7, 4.4, 11))

    def filter_scale() -> float:
        exact = multiplier() * y_scale / x_scale
        return float(f"{exact:.2g}") if level == "fitted" else exact

    count = conv.y.shape[1] if row["scales"] == "per_channel" else 1
    scales = tuple(filter_scale() for _ in range(count))
    y_zero = _zero_point(row["output_zero"], conv.y.dtype, rng)
    return Quantization(x_scale, x_zero, scales, w_zero, y_scale, y_zero)


def _fitted(conv: ConvProblem) -> float:
    """The multiplier that spreads sums of random bytes over the output's range."""
    return _SPREAD / (_PRODUCT * math.sqrt(math.prod(conv.w.shape[1:])))


def _zero_point(level: str, dtype: DType, rng: random.Random) -> int:
    limits = np.iinfo(dtype)
    if level.endswith("extreme"):
        return rng.choice((limits.max, limits.min or limits.max - 4))
    return limits.min + rng.choice((37, 101, 127, 131, 166)) if level.endswith("offset") else 0


def _can_fail(item: Item) -> bool:
    """False where a kernel that returns a constant would pass."""
    problem = cast(QuantizedConvProblem, item.problem)
    return not blanks_that_pass(passes(problem, Criteria.of(item, Algorithm(""))))


FAMILY = Family(
    "quantized",
    BUDGET,
    PARTS,
    standard=STANDARD,
    suite=Suite(
        "quantized", "8-bit convolutions, with scales and zero points or as cuDNN runs them."
    ),
)
