"""The corners where real faults live, treated as factors and covered in combination."""

import functools
import random
from collections.abc import Iterator

from nvlibs_test.core.window import Padding
from nvlibs_test.ops.conv.families import layers, sizes
from nvlibs_test.ops.conv.families.traits import (
    BATCHES,
    BLENDS,
    LAYOUTS,
    MIXED_TYPES,
    MODES,
    PACKED,
    TYPES,
    build,
    covered,
    grouped,
    unconstrained,
)
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.sampling.axes import AXIS_FACTORS, draw_axis, feasible_axes, mild_axis
from nvlibs_test.sampling.budget import Budget
from nvlibs_test.sampling.covering import Factors, Levels, triples
from nvlibs_test.sampling.family import Case, Family, Request

BUDGET = Budget(multiply_adds=1 << 26, nbytes=32 << 20)

# The rank, and the choices of which axes get the corner.
PLACES: dict[str, tuple[int, list[tuple[int, ...]]]] = {
    "2d_w": (2, [(1,)]),
    "2d_h": (2, [(0,)]),
    "2d_hw": (2, [(0, 1)]),
    "1d": (1, [(0,)]),
    "3d_d": (3, [(0,)]),
    "3d_h_or_w": (3, [(1,), (2,)]),
}
WIDTHS = {
    "few_channels": (2, 3, 4, 5, 6, 7),
    "whole_vectors": (8, 8, 16, 32),
    "vector_tail": (9, 9, 10, 12, 15, 17, 17, 33),
}
_FOURS = (4, 4, 12, 20, 36)  # The counts for the level `whole_fours`, which DATA_INT8x4 needs.
_RULES: dict[str, tuple[Padding, ...]] = {
    "same": ("SAME", "SAME", "SAME", "SAME_LOWER"),
    "same_upper": ("SAME",),
    "same_lower": ("SAME_LOWER",),
    "no_pad": ("EXPLICIT", "VALID"),
}
GROUPINGS = ("dense", "grouped", "depthwise", "multiplier", "one_channel", "one_filter")

CORNERS: Factors = {
    "place": tuple(PLACES),
    **AXIS_FACTORS,
    "grouping": GROUPINGS,
    "width": tuple(WIDTHS),
    "batch": tuple(BATCHES),
    "type": TYPES,
    "layout": LAYOUTS,
    "mode": MODES,
    "blend": BLENDS,
}


def corners(request: Request) -> Iterator[Case]:
    """Every feasible triple of corners of geometry, grouping, type, layout, mode and blend."""
    return covered("corners", request, CORNERS, triples(*CORNERS), feasible_axes(), draw_corner)


def narrow(request: Request) -> Iterator[Case]:
    """Outputs one wide or one high under a strided filter, with the other axis at stride 1.
    Kernels that unroll along a row treat them apart.
    """
    factors = {
        "place": ("2d_w", "2d_h", "3d_h_or_w"),
        "extent": ("one_output",),
        "dilation": ("dilation1",),
        "taps": ("taps3", "even_taps", "taps5or7", "wide_filter"),
        "stride": ("stride2", "stride3or4"),
        "pad": ("no_pad", "padded", "uneven_pad"),
        "grouping": ("one_channel", "multiplier", "depthwise", "dense"),
        "width": tuple(WIDTHS),
        "type": TYPES[:3],
        "layout": PACKED,
    }
    also = triples("place", "taps", "stride", "pad", "grouping", "type", "layout")
    draw = functools.partial(draw_corner, plain_elsewhere=True)
    return covered("narrow", request, factors, also, feasible_axes(), draw)


def column(request: Request) -> Iterator[Case]:
    """Float images of one channel whose output is one column. `narrow` covers triples only, and so
    leaves it to chance which types and layouts meet this corner.
    """
    factors = {
        "place": ("2d_w",),
        "extent": ("one_output",),
        "dilation": ("dilation1",),
        "grouping": ("one_channel",),
        "taps": ("taps3", "even_taps", "taps5or7"),
        "stride": ("stride2", "stride3or4"),
        "pad": ("no_pad", "padded"),
        "width": tuple(WIDTHS),
        "layout": PACKED,
    }
    draw = functools.partial(draw_corner, plain_elsewhere=True)
    also = triples("taps", "pad", "layout")
    return covered("column", request, factors, also, feasible_axes(), draw)


def shallow(request: Request) -> Iterator[Case]:
    """Volumes thinner than their filter. Kernels loop over depth outside their 2-D code, with
    border handling of its own.
    """
    factors = {
        "place": ("3d_d",),
        "extent": ("filter_past_image", "one_input"),
        "taps": ("even_taps", "taps5or7"),
        "stride": ("stride1", "stride2"),
        "dilation": ("dilation1",),
        "pad": ("padded",),
        "grouping": ("dense", "one_channel", "depthwise"),
        "width": ("few_channels",),
        "type": TYPES[:3],
        "layout": PACKED,
    }
    also = [("grouping", "type", "layout", name) for name in ("extent", "stride")]
    draw = functools.partial(draw_corner, plain_elsewhere=True)
    return covered("shallow", request, factors, also, feasible_axes(), draw)


def pointwise(request: Request) -> Iterator[Case]:
    """Filters of one tap, which libraries hand to a matrix product that knows nothing of pads,
    strides or gaps.
    """
    factors = {
        "taps": ("taps1",),
        "place": ("2d_hw", "2d_w"),
        "stride": ("stride1", "stride2"),
        "dilation": ("dilation1",),
        "pad": ("no_pad", "pad_past_filter", "negative_lead", "negative_trail"),
        "extent": ("few_outputs",),
        "grouping": GROUPINGS[:3],
        "width": tuple(WIDTHS),
        "type": TYPES[:3],
        "layout": LAYOUTS[:4],
        "blend": ("no_blend", "alpha_beta"),
    }
    also = triples("place", "stride", "pad", "grouping", "type", "layout")
    also.append(("place", "stride", "pad", "layout"))
    draw = functools.partial(draw_corner, plain_elsewhere=True)
    return covered("pointwise", request, factors, also, unconstrained, draw)


def rules(request: Request) -> Iterator[Case]:
    """SAME and SAME_LOWER, whose pads the library works out, at every rank and step."""
    factors = {
        "pad": ("same_upper", "same_lower"),
        "place": ("2d_hw", "1d", "3d_d"),
        "taps": ("even_taps", "taps3"),
        "stride": ("stride1", "stride2", "stride_past_filter"),
        "dilation": ("dilation1", "far_dilation"),
        "extent": ("many_outputs",),
        "grouping": ("dense", "depthwise"),
        "width": ("few_channels",),
        "layout": PACKED,
    }

    def feasible(row: Levels) -> bool:
        return feasible_axes()({**row, "pad": "same"})

    also = triples("pad", "place", "taps", "stride", "dilation")
    return covered("rules", request, factors, also, feasible, draw_corner)


def mixes(request: Request) -> Iterator[Case]:
    """Tensors of different types, and an alpha of zero."""
    factors = {
        "type": ("float", "half", *MIXED_TYPES),
        "blend": (*BLENDS, "alpha0", "alpha0_beta1", "alpha0_beta"),
        "layout": LAYOUTS[:4],
        "place": ("2d_hw", "1d", "3d_d"),
        "taps": ("taps3", "taps1"),
        "stride": ("stride1", "stride2"),
        "dilation": ("dilation1",),
        "pad": ("padded", "no_pad"),
        "extent": ("few_outputs",),
        "grouping": GROUPINGS[:3],
        "width": tuple(WIDTHS),
    }
    return covered("mixes", request, factors, (), feasible_axes(), draw_corner)


PARTS = {
    "corners": corners,
    "narrow": narrow,
    "column": column,
    "shallow": shallow,
    "pointwise": pointwise,
    "rules": rules,
    "layers": layers.layers,
    "fast_paths": layers.fast_paths,
    "long_rows": layers.long_rows,
    "tiles": sizes.tiles,
    "long": sizes.long,
    "far": sizes.far,
    "bulk": sizes.bulk,
    "sums": sizes.sums,
    "mixes": mixes,
    "big_filters": sizes.big_filters,
    "video": sizes.video,
}


def draw_corner(row: Levels, rng: random.Random, plain_elsewhere: bool = False) -> ConvProblem:
    rank, choices = PLACES[row["place"]]
    padding = rng.choice(_RULES.get(row["pad"], ("EXPLICIT",)))
    corner, places = draw_axis(row, padding, rng), rng.choice(choices)
    axes = [
        corner if axis in places else mild_axis(padding, rng, plain_elsewhere)
        for axis in range(rank)
    ]
    batch = rng.choice(BATCHES[row.get("batch") or rng.choice(("batch1", "batch2or3"))])
    first, second = (rng.choice(WIDTHS.get(row["width"], _FOURS)) for _ in range(2))
    return build(row, grouped(row["grouping"], batch, first, second, rng), axes, padding, rng)


FAMILY = Family("edges", BUDGET, PARTS, standard=tuple(PARTS))
