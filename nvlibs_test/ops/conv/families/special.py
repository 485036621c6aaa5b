"""Special values and empty tensors, for every operation that takes them.

`standard` has the parts that any direct sum meets. Sound libraries may differ on the others.
"""

import dataclasses
import itertools
import random
from collections.abc import Iterator
from typing import Any

from nvlibs_test.core.case_data import NonFinite, SpecialData
from nvlibs_test.core.element_types import E4M3, E5M2, FLOAT, HALF, DType
from nvlibs_test.core.item import Item
from nvlibs_test.core.problem import Problem
from nvlibs_test.core.tensor import Layout, Tensor
from nvlibs_test.core.window import Axis, reach_of
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.bias_gradient.problem import BiasGradientProblem
from nvlibs_test.ops.conv.families import traits
from nvlibs_test.ops.conv.families.traits import PACKED, TYPES, covered, unconstrained
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.families import epilogue
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem
from nvlibs_test.ops.pool.problem import PoolMode, PoolProblem
from nvlibs_test.ops.quantized_conv.problem import Quantization, QuantizedConvProblem
from nvlibs_test.sampling.budget import Budget
from nvlibs_test.sampling.covering import Factors, Levels
from nvlibs_test.sampling.family import Case, Family, Request, Suite

BUDGET = Budget(multiply_adds=1 << 26, nbytes=16 << 20)

# The taps, the stride, the dilation and the grouping of each kind of layer.
_LAYERS: dict[str, tuple[tuple[int, ...], int, int, str]] = {
    "3x3": ((3, 3), 1, 1, "dense"),
    "1x1": ((1, 1), 1, 1, "dense"),
    "depthwise3x3": ((3, 3), 1, 1, "depthwise"),
    "3x3_stride2": ((3, 3), 2, 1, "dense"),
    "2x2": ((2, 2), 1, 1, "dense"),
    "5x5": ((5, 5), 1, 1, "dense"),
    "stem7x7_stride2": ((7, 7), 2, 1, "rgb"),
    "1d": ((3,), 1, 1, "dense"),
    "depthwise1d": ((5,), 1, 1, "depthwise"),
    "3x3x3": ((3, 3, 3), 1, 1, "dense"),
    # A kernel may well run the rest on a filter that it has filled out with zeros.
    "dilated3x3": ((3, 3), 1, 2, "dense"),
    "grouped3x3": ((3, 3), 1, 1, "grouped"),
    "multiplier3x3": ((3, 3), 1, 1, "multiplier"),
    "1x1_stride2": ((1, 1), 2, 1, "dense"),
    "2x2_stride3": ((2, 2), 3, 1, "dense"),
    "dilated1d_stride2": ((3,), 2, 3, "dense"),
}
_PLAIN_LAYERS, _COMMONEST = tuple(_LAYERS)[:10], tuple(_LAYERS)[:3]
_WIDTHS = {"tails": (3, 5, 7, 9, 11, 17, 19), "whole_vectors": (16, 16, 32)}
_SIDES = {1: (21, 30, 37), 2: (7, 9, 10, 13), 3: (4, 5, 6)}
_LAYOUTS: tuple[Layout, ...] = ("NCHW", "NHWC")
_MODES: tuple[PoolMode, ...] = ("max", "avg_include_pad", "avg_exclude_pad")
_FUNCTIONS: dict[str, dict[str, Any]] = {
    "none": {},
    "relu": {"activation": "RELU"},
    "leaky_relu": {"activation": "LEAKY_RELU"},
    "sigmoid": {"activation": "SIGMOID"},
    "tanh": {"activation": "TANH"},
    "gelu": {"activation": "GELU"},
    "gelu_tanh": {"activation": "GELU", "gelu_tanh": True},
    "silu": {"activation": "SILU"},
    "hard_swish": {"activation": "HARD_SWISH"},
}
_UNCLAMPED = tuple(_FUNCTIONS)[2:]
# The type of both operands, and that of the result.
_FP8_TYPES: dict[str, tuple[DType, DType]] = {
    "e4m3": (E4M3, E4M3),
    "e5m2": (E5M2, E5M2),
    "e5m2_to_e4m3": (E5M2, E4M3),
    "e4m3_to_half": (E4M3, HALF),
    "e5m2_to_float": (E5M2, FLOAT),
}


def non_finite(request: Request) -> Iterator[Case]:
    """NaN and infinities in ordinary layers, most with channels that do not fill a vector. A kernel
    may saturate here.
    """
    rows = [
        *_rows(layer=_PLAIN_LAYERS, layout=PACKED),
        *_rows(layer=_COMMONEST, layout=PACKED, width=("whole_vectors",)),
        *_rows(layer=_COMMONEST[:2], layout=PACKED, type=TYPES[1:4]),
        *_rows(layer=_COMMONEST, layout=PACKED, epilogue=("bias",)),
    ]
    for row in rows:
        yield _case(
            "non_finite", row, _draw(row, request.rng, "INFINITIES_AND_NAN", may_saturate=True)
        )
    for row in _rows(gradient=("bias_gradient",), layout=PACKED):
        plain = BiasGradientProblem.build(_draw_conv(row, request.rng).y)
        special = dataclasses.replace(plain, non_finite="INFINITIES_AND_NAN", may_saturate=True)
        yield _case("non_finite", row, special)


def zero_slices(request: Request) -> Iterator[Case]:
    """Images, channels and filters that are all zero, which a kernel may skip or scale by."""
    rows = [
        *_rows(layer=_COMMONEST, layout=PACKED),
        *_rows(layer=("3x3",), layout=PACKED, type=TYPES[1:3]),
        *_rows(layer=("3x3_stride2",), layout=PACKED, blend=("alpha_beta",)),
        *_rows(layer=_COMMONEST, layout=PACKED, epilogue=("bias_relu",)),
    ]
    for row in rows:
        yield _case("zero_slices", row, _draw(row, request.rng, special_data="ZERO_SLICES"))


def empty(request: Request) -> Iterator[Case]:
    """A batch of 0, and a pooling whose window is too large for one output."""
    rows = [
        *_rows(layer=("3x3",), layout=PACKED),
        *_rows(layer=("1x1",), blend=("beta",)),
        *_rows(layer=("3x3",), epilogue=("bias_relu",)),
    ]
    for row in rows:
        yield _case("empty", row, _draw(row | {"batch": "batch0"}, request.rng))
    x = Tensor.build((0, 5, 6, 7), FLOAT)
    yield _case("empty", {"operation": "bias_gradient"}, BiasGradientProblem.build(x))
    yield _case("empty", {"mode": "max"}, PoolProblem.build(x, (2, 2), stride=(2, 2)))
    for mode in _MODES[:2]:
        yield _case("empty", {"mode": mode, "output": "no_column"}, _without_output(mode, 2))


def spreading(request: Request) -> Iterator[Case]:
    """How far NaN and infinities spread, also under dilations, groups and wide strides."""
    factors: Factors = {
        "layer": tuple(_LAYERS),
        "type": TYPES,
        "layout": (*PACKED, "gapped"),
        "width": tuple(_WIDTHS),
        "pad": ("padded", "no_pad", "uneven_pad"),
        "mode": traits.MODES,
        "blend": ("no_blend", "alpha_beta"),
    }

    def draw(row: Levels, rng: random.Random) -> Problem:
        return _draw(row, rng, "INFINITIES_AND_NAN")

    return covered("spreading", request, factors, (), unconstrained, draw)


def clamped(request: Request) -> Iterator[Case]:
    """NaN and infinities ahead of an activation that clamps."""
    epilogues = ("bias_relu", "relu", "bias_relu6")
    for row in _rows(layer=_COMMONEST, epilogue=epilogues, type=TYPES[:3], layout=PACKED):
        yield _case("clamped", row, _draw(row, request.rng, "INFINITIES_AND_NAN"))


def activated(request: Request) -> Iterator[Case]:
    """NaN and infinities ahead of each activation that is not a clamp."""
    rows = [
        *_rows(function=_UNCLAMPED, layer=("3x3", "depthwise3x3"), layout=PACKED),
        *_rows(function=_UNCLAMPED, layer=("1x1",), type=TYPES[1:3]),
    ]
    for row in rows:
        conv = _draw_conv(row, request.rng).with_special("INFINITIES_AND_NAN")
        problem = FusedConvProblem.build(conv, bias=True, **_FUNCTIONS[row["function"]])
        yield _case("activated", row, problem)


def residuals(request: Request) -> Iterator[Case]:
    """NaN and infinities beside a residual, and in one that is the input."""
    shared = {"source": ("separate", "input"), "layout": PACKED}
    rows = [
        *_rows(function=("none",), **shared, type=TYPES[:3]),
        *_rows(function=("relu", "sigmoid", "silu"), **shared, order=("first", "last")),
    ]
    for row in rows:
        conv = _draw_shape_keeping(row, request.rng).with_special("INFINITIES_AND_NAN")
        problem = FusedConvProblem.build(
            conv,
            residual=conv.y,
            residual_is_input=row["source"] == "input",
            residual_last=row.get("order") == "last",
            **_FUNCTIONS[row["function"]],
        )
        yield _case("residuals", row, problem)


def fp8(request: Request) -> Iterator[Case]:
    """NaN and infinities in 8-bit floats. E4M3 has no infinity, and gets only NaN."""
    rows = [
        *_rows(fp8=tuple(_FP8_TYPES), layer=("3x3",), layout=("nhwc",), width=tuple(_WIDTHS)),
        *_rows(fp8=tuple(_FP8_TYPES), layer=("1x1",), function=("relu", "silu")),
    ]
    for row in rows:
        wide, (operand, result) = _draw_conv(row, request.rng), _FP8_TYPES[row["fp8"]]
        x, w = (dataclasses.replace(tensor, dtype=operand) for tensor in (wide.x, wide.w))
        conv = ConvProblem.build(x, w, y_dtype=result, pad=wide.pad_before)
        conv = conv.with_special("INFINITIES_AND_NAN")
        if "function" in row:
            fused = FusedConvProblem.build(conv, bias=True, **_FUNCTIONS[row["function"]])
            yield _case("fp8", row, fused)
        else:
            yield _case("fp8", row, conv)


def subnormals(request: Request) -> Iterator[Case]:
    """Subnormal operands and results in every type."""
    for row in _rows(layer=_COMMONEST, type=(*TYPES, "half_to_float"), layout=PACKED):
        yield _case("subnormals", row, _draw(row, request.rng, special_data="SUBNORMALS"))


def overflow(request: Request) -> Iterator[Case]:
    """Sums too large for the result's type, and in half, sums that fit only after alpha."""
    for row in _rows(layer=_COMMONEST, type=(*TYPES, "float_to_half"), layout=PACKED):
        problem = _draw_conv(row, request.rng).with_special(special_data="OVERFLOW")
        yield _case("overflow", row, problem)
        if row["type"] == "half":
            yield _case(
                "overflow", row | {"blend": "alpha"}, dataclasses.replace(problem, alpha=0.25)
            )


def empty_batches(request: Request) -> Iterator[Case]:
    """A batch of 0 in every operation, type and rank."""
    rng, layers = request.rng, (*_COMMONEST, "3x3_stride2", "grouped3x3", "1d", "3x3x3")
    rows = [
        *_rows(layer=layers, type=TYPES[:3], layout=PACKED),
        *_rows(layer=_COMMONEST, layout=PACKED, epilogue=("bias", "bias_relu6")),
    ]
    for row in rows:
        yield _case("empty_batches", row, _draw(row | {"batch": "batch0"}, rng))
    for row in _rows(layer=_COMMONEST, type=("uint8_by_int8", "int8"), layout=PACKED):
        conv = _draw_conv(row | {"batch": "batch0"}, rng)
        problem = QuantizedConvProblem.build(conv, bias=True, quantization=Quantization())
        yield _case("empty_batches", row, problem)
    for mode, rank, layout in itertools.product(_MODES[:2], (1, 2, 3), _LAYOUTS):
        x = Tensor.build((0, 5, *[6] * rank), FLOAT, layout)
        row = {"mode": mode, "rank": f"{rank}d", "layout": layout.lower()}
        sliding = PoolProblem.build(x, [3] * rank, mode=mode, pad=[1] * rank, stride=[2] * rank)
        yield _case("empty_batches", row, sliding)
        adaptive = AdaptivePoolProblem.build(x, (2,), mode=mode)
        yield _case("empty_batches", {"operation": "adaptive", **row}, adaptive)


def empty_outputs(request: Request) -> Iterator[Case]:
    """Poolings for which the formula gives a last axis of no outputs."""
    for mode, rank, layout in itertools.product(_MODES, (1, 2, 3), _LAYOUTS):
        row = {"mode": mode, "rank": f"{rank}d", "layout": layout.lower()}
        yield _case("empty_outputs", row, _without_output(mode, rank, layout))


def _rows(**factors: tuple[str, ...]) -> list[Levels]:
    """Every combination of the levels."""
    return [dict(zip(factors, levels)) for levels in itertools.product(*factors.values())]


def _case(part: str, row: Levels, problem: Problem) -> Case:
    return Case(Item(problem, label=".".join([part, *row.values()])))


def _draw(
    row: Levels,
    rng: random.Random,
    non_finite: NonFinite = "FINITE_ONLY",
    special_data: SpecialData = "ORDINARY_DATA",
    may_saturate: bool = False,
) -> Problem:
    conv = _draw_conv(row, rng).with_special(non_finite, special_data, may_saturate)
    return FusedConvProblem.build(conv, **epilogue(row)) if "epilogue" in row else conv


def _draw_conv(row: Levels, rng: random.Random) -> ConvProblem:
    taps, stride, dilation, grouping = _LAYERS[row.get("layer", "3x3")]
    pad = row.get("pad") or rng.choice(("padded", "padded", "no_pad"))
    axes = []
    for count in taps:
        reach = reach_of(count, dilation)
        before = 0 if pad == "no_pad" else reach // 2
        after = before + (pad == "uneven_pad")
        size = rng.choice(_SIDES[len(taps)]) + reach // 2
        axes.append(Axis(size, count, stride, dilation, before, after))
    first, second = (rng.choice(_WIDTHS[row.get("width", "tails")]) for _ in range(2))
    batch = 0 if row.get("batch") == "batch0" else rng.choice((2, 3))
    counts = traits.grouped(grouping, batch, first, second, rng)
    return traits.build(row, counts, axes, "EXPLICIT", rng)


def _draw_shape_keeping(row: Levels, rng: random.Random) -> ConvProblem:
    """A 3x3 layer whose input can be added to its output."""
    axes = [Axis(rng.choice(_SIDES[2]), 3, 1, 1, 1, 1) for _ in range(2)]
    width = rng.choice(_WIDTHS["tails"])
    return traits.build(row, traits.Counts(2, 1, width, width), axes, "EXPLICIT", rng)


def _without_output(mode: PoolMode, rank: int, layout: Layout = "NCHW") -> PoolProblem:
    x = Tensor.build((2, 5, *[6] * (rank - 1), 1), FLOAT, layout)
    return PoolProblem.build(x, [2] * rank, mode=mode, stride=[2] * rank, may_be_empty=True)


_STANDARD = (non_finite, zero_slices, empty)
_BY_POLICY = (
    *(spreading, clamped, activated, residuals, fp8),
    *(subnormals, overflow, empty_batches, empty_outputs),
)

FAMILY = Family(
    "special",
    BUDGET,
    {part.__name__: part for part in (*_STANDARD, *_BY_POLICY)},
    standard=[part.__name__ for part in _STANDARD],
    suite=Suite(
        "special",
        "Special values and empty tensors. An algorithm that declares no policy is held to IEEE"
        " arithmetic.",
    ),
)
