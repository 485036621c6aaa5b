"""Sliding and adaptive pooling, by the kinds of fault that libraries have had in them."""

import dataclasses
import itertools
import math
import random
from collections.abc import Iterator

from nvlibs_test.core.element_types import HALF
from nvlibs_test.core.item import Item
from nvlibs_test.core.window import Axis
from nvlibs_test.ops.conv.families.edges import PLACES, WIDTHS
from nvlibs_test.ops.conv.families.traits import (
    BATCHES,
    LAYOUTS,
    PACKED,
    TYPES,
    covered,
    label,
    unconstrained,
)
from nvlibs_test.ops.pool.families.axes import (
    MODES,
    RATIOS,
    RULES,
    WINDOW_FACTORS,
    feasible_windows,
)
from nvlibs_test.ops.pool.families.traits import (
    CHANNELS,
    RANKS,
    draw_adaptive,
    draw_kind,
    draw_sliding,
    with_bins,
    with_windows,
)
from nvlibs_test.ops.pool.problem import Pooling
from nvlibs_test.sampling.budget import Budget
from nvlibs_test.sampling.covering import Factors, Levels, cover, triples
from nvlibs_test.sampling.family import Case, Family, Request, Suite

BUDGET = Budget(multiply_adds=1 << 25, nbytes=8 << 20)

_TRAITS: Factors = {
    "place": tuple(PLACES),
    "width": tuple(CHANNELS),
    "batch": tuple(BATCHES),
    "type": TYPES[:4],
    "layout": LAYOUTS,
}
_SLIDING: Factors = {"mode": tuple(MODES), **WINDOW_FACTORS, **_TRAITS}
_ADAPTIVE: Factors = {
    "mode": ("with_pads", "max"),
    "rule": ("per_bin", "fixed_window"),
    "ratio": tuple(RATIOS),
    **_TRAITS,
}
# Window, stride and pad. The last is a global pooling, whose window is the image.
_LAYERS = {
    "2x2_stride2": (2, 2, 0),
    "3x3_stride2": (3, 2, 0),
    "3x3_stride2_padded": (3, 2, 1),
    "3x3_padded": (3, 1, 1),
    "5x5_padded": (5, 1, 2),
    "whole_image": (0, 1, 0),
}
# A window of each kind, for the parts that are about data or size.
_KINDS = ("overlapping", "tiling", "per_bin", "global")
_NON_FINITE = {"infinities": "INFINITIES", "nans": "INFINITIES_AND_NAN"}
# Bounds for types with float's range, and for half.
_VALUES = {
    "positive": ((0.0, 1.0), (0.0, 1.0)),
    "constant": ((1.0, 1.0), (1.0, 1.0)),
    "zeros": ((0.0, 0.0), (0.0, 0.0)),
    "close": ((1.0, 1.0001), (1.0, 1.01)),  # Tied in a narrower type, or in half itself.
    "tiny": ((-1e-9, 1e-9), (-0.002, 0.002)),
    "huge": ((1e6, 1e7), (500.0, 1000.0)),  # A sum of these leaves half's range.
    # Below the finite values that kernels use for minus infinity.
    "far_below_zero": ((-1e12, -1e11), (-3000.0, -2000.0)),
}
_EXTREMES = {
    "closest": ((1.0, 1.00000001), None),  # Tied in float.
    "near_top": (None, (8000.0, 12000.0)),  # Nine of these leave half's range.
}


def sliding(request: Request) -> Iterator[Case]:
    """Pairs of corners of a sliding window, and the triples that decide which inputs a window has
    and what its divisor is: mode, pad, ceil mode, dilation and windows larger than the image.
    """
    also = triples("mode", "pad", "rounding", "dilation", "extent")
    also += [("mode", "rounding", name) for name in ("place", "layout", "stride")]
    also += [("mode", "layout", name) for name in ("place", "type", "width", "stride", "pad")]
    also += [("mode", "pad", "place"), ("mode", "stride", "dilation"), ("mode", "type", "width")]
    return covered("sliding", request, _SLIDING, also, feasible_windows(), draw_sliding)


def sliding_triples(request: Request) -> Iterator[Case]:
    """Every feasible triple of corners of a sliding window, in every mode."""
    also = [*triples(*_SLIDING), *(("mode", *group) for group in triples(*WINDOW_FACTORS))]
    return covered("sliding_triples", request, _SLIDING, also, feasible_windows(), draw_sliding)


def pool_layers(request: Request) -> Iterator[Case]:
    """The square, packed poolings of real networks, which have kernels of their own."""
    factors: Factors = {
        "mode": tuple(MODES),
        "layer": tuple(_LAYERS),
        "layout": PACKED,
        "type": TYPES[:3],
        "width": ("whole_vectors", "vector_tail", "past64"),
        "image": ("even_image", "odd_image"),
        "rounding": ("floor", "ceil"),
        "rank": ("2d", "3d"),
    }

    def draw(row: Levels, rng: random.Random) -> Pooling:
        taps, stride, pad = _LAYERS[row["layer"]]
        size = rng.choice((4, 6, 8, 14, 18, 34)) + (row["image"] == "odd_image")
        axis = Axis(size, taps or size, stride, 1, pad, pad)
        return with_windows(row, [axis] * RANKS[row["rank"]], rng)

    also = [*triples(*list(factors)[:-2]), ("mode", "layer", "layout", "type")]
    return covered("pool_layers", request, factors, also, unconstrained, draw)


def same_windows(request: Request) -> Iterator[Case]:
    """SAME and SAME_LOWER, whose pads the library works out, at every mode, rank and dilation."""
    factors: Factors = {
        "mode": tuple(MODES),
        "pad": tuple(RULES),
        "place": ("2d_hw", "1d", "3d_d"),
        **{name: WINDOW_FACTORS[name][:2] for name in ("dilation", "window", "stride")},
        "extent": ("few_outputs", "many_outputs"),
        "rounding": ("floor",),
        "type": TYPES[:3],
        "layout": PACKED,
    }
    also = [("mode", "pad", "place", "dilation")]
    return covered("same_windows", request, factors, also, feasible_windows(), draw_sliding)


def global_layers(request: Request) -> Iterator[Case]:
    """Adaptive pooling to one output, which libraries hand to a reduction."""
    factors: Factors = {
        "mode": ("with_pads", "max"),
        "layout": PACKED,
        "batch": tuple(BATCHES),
        "type": TYPES[:3],
        "rank": tuple(RANKS),
        "width": tuple(CHANNELS),
        "kind": ("global",),
    }
    also = [("mode", "layout", name) for name in ("batch", "type", "rank", "width")]
    return covered("global_layers", request, factors, also, unconstrained, draw_kind)


def adaptive(request: Request) -> Iterator[Case]:
    """Both window rules at every ratio of input to output, most of all those that tell them
    apart.
    """
    also = [*triples("mode", "rule", "ratio", "place"), *triples("mode", "ratio", "layout")]
    also += [("mode", "type", name) for name in ("layout", "place", "ratio")]
    return covered("adaptive", request, _ADAPTIVE, also, _can_adapt, draw_adaptive)


def adaptive_triples(request: Request) -> Iterator[Case]:
    """Every feasible triple of corners of adaptive pooling."""
    also = triples(*_ADAPTIVE)
    return covered("adaptive_triples", request, _ADAPTIVE, also, _can_adapt, draw_adaptive)


def long_windows(request: Request) -> Iterator[Case]:
    """Windows of over 4,096 inputs, or over 512 on one axis. They stall a 16-bit sum and
    overflow an 8-bit index.
    """
    factors: Factors = {
        "mode": ("with_pads", "max"),
        "kind": _KINDS[1:],
        "rank": tuple(RANKS),
        "type": TYPES[:3],
        "layout": PACKED,
    }

    def draw(row: Levels, rng: random.Random) -> Pooling:
        rank = RANKS[row["rank"]]
        side = (520, 65, 17)[rank - 1] + rng.randrange(3)
        sizes = [side] * (rank - 1) + [side if row["kind"] == "global" else 2 * side + 1]
        if row["kind"] == "tiling":
            return with_windows(
                row, [Axis(size, side, side, 1, 0, 0) for size in sizes], rng, (1, 2)
            )
        return with_bins(row, [(size, size // side) for size in sizes], rng, (1, 2))

    also = [("mode", "kind", "rank", "type"), ("mode", "kind", "type", "layout")]
    cases = covered("long_windows", request, factors, also, unconstrained, draw)
    return (_with_values(case, "positive") for case in cases)


def long_axes(request: Request) -> Iterator[Case]:
    """One dimension past a thread block or a 16-bit index."""
    factors: Factors = {
        "dimension": ("length", "area", "channels", "batch"),
        "length": ("1025", "65537"),
        "mode": ("max", "with_pads"),
        "kind": ("overlapping", "per_bin"),
        "type": TYPES[:3],
        "layout": PACKED,
    }

    def draw(row: Levels, rng: random.Random) -> Pooling:
        length = int(row["length"])
        shape = {
            "length": (1, 2, length),
            "area": (1, 2, math.isqrt(length) + 2, math.isqrt(length) + 1),
            "channels": (1, length, 1, 3),
            "batch": (length, 1, 1, 3),
        }[row["dimension"]]
        if row["kind"] == "per_bin":
            return with_bins(row, [(size, size * 2 // 5 + 1) for size in shape[2:]], rng, shape[:2])
        return with_windows(row, [Axis(size, 3, 2, 1, 1, 1) for size in shape[2:]], rng, shape[:2])

    also = [("dimension", "length", "mode")]
    return covered("long_axes", request, factors, also, unconstrained, draw)


def values(request: Request) -> Iterator[Case]:
    """Data that is tied, nearly tied, one-signed, tiny or huge, in every type."""
    factors: Factors = {
        "values": tuple(_VALUES),
        "mode": ("max", "with_pads"),
        "type": TYPES[:4],
        "kind": _KINDS,
        "layout": PACKED,
        "rank": tuple(RANKS),
    }
    for row in cover(factors, request.rng, [("values", "mode", n) for n in ("type", "kind")]):
        item = Item(draw_kind(row, request.rng), label=label("values", row, factors))
        yield _with_values(Case(item), row["values"])


def extremes(request: Request) -> Iterator[Case]:
    """The data that breaks each mode, on every 2-D kernel: each kind of window, type and layout."""
    aims = [("far_below_zero", "max", dtype) for dtype in TYPES[:3]]
    aims += [("closest", "max", "double"), ("close", "max", "float")]
    aims += [("near_top", "with_pads", "half")]
    for (name, mode, dtype), kind, layout in itertools.product(aims, _KINDS, PACKED):
        row = {"mode": mode, "type": dtype, "kind": kind, "layout": layout, "rank": "2d"}
        text = ".".join(["extremes", name, dtype, kind, layout])
        yield _with_values(Case(Item(draw_kind(row, request.rng), label=text)), name)


def infinities(request: Request) -> Iterator[Case]:
    """Maxima of data with infinities, and of windows that hold nothing but minus infinity."""
    return _non_finite("infinities", request)


def nans(request: Request) -> Iterator[Case]:
    """Maxima of data with NaN too."""
    return _non_finite("nans", request)


PARTS = {
    part.__name__: part
    for part in (
        sliding, pool_layers, adaptive, long_windows, long_axes, values,
        same_windows, global_layers, extremes,
        infinities, nans, sliding_triples, adaptive_triples,
    )
}  # fmt: skip
STANDARD = tuple(PARTS)[:-4]  # Libraries differ on infinities and NaN, so users opt in to those.


def _non_finite(part: str, request: Request) -> Iterator[Case]:
    factors: Factors = {
        "kind": _KINDS,
        "rank": tuple(RANKS),
        "layout": PACKED,
        "type": TYPES[:4],
        "width": tuple(WIDTHS),
    }

    def draw(row: Levels, rng: random.Random) -> Pooling:
        return draw_kind({**row, "mode": "max", "non_finite": _NON_FINITE[part]}, rng)

    return covered(part, request, factors, [("kind", "rank", "layout")], unconstrained, draw)


def _with_values(case: Case, name: str) -> Case:
    bounds = {**_VALUES, **_EXTREMES}[name][case.item.problem.result.dtype == HALF]
    return Case(dataclasses.replace(case.item, values=bounds))


def _can_adapt(row: Levels) -> bool:
    return (row.get("rule"), row.get("ratio")) != ("fixed_window", "enlarging")


FAMILY = Family(
    "pooling",
    BUDGET,
    PARTS,
    standard=STANDARD,
    suite=Suite(
        "pooling",
        "Sliding and adaptive pooling. Libraries differ on the cases of `infinities` and `nans`.",
    ),
)
