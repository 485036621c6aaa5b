"""Convolutions with a bias or an activation. A fused kernel adds them as it stores each tile, so
they are crossed with everything that decides how a tile is stored.
"""

import random
from collections.abc import Callable, Iterator
from typing import Any

from nvlibs_test.ops.conv.families.edges import CORNERS, draw_corner
from nvlibs_test.ops.conv.families.layers import draw_layer
from nvlibs_test.ops.conv.families.sizes import draw_stretched
from nvlibs_test.ops.conv.families.traits import (
    BATCHES,
    BLENDS,
    PACKED,
    TYPES,
    covered,
    unconstrained,
)
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem
from nvlibs_test.sampling.axes import feasible_axes
from nvlibs_test.sampling.budget import Budget
from nvlibs_test.sampling.covering import Factors, Levels, triples
from nvlibs_test.sampling.family import Case, Family, Request

BUDGET = Budget(multiply_adds=1 << 25, nbytes=16 << 20)

_EPILOGUES = ("bias_relu", "bias", "bias_relu6", "relu", "relu6")
_CORNERS: Factors = {"epilogue": _EPILOGUES, **CORNERS, "type": (*TYPES, "half_to_float")}
# What `draw_layer` reads.
LAYERS: Factors = {
    "filter": ("3x3", "1x1", "5x5"),
    "step": ("stride1", "stride2", "dilation2"),
    "pad": ("padded", "no_pad", "same"),
    "image": ("even_image", "odd_image"),
    "grouping": ("dense", "grouped", "depthwise", "multiplier"),
    "widths": ("whole_vectors", "channel_tail", "filter_tail"),
    "batch": tuple(BATCHES)[:2],
    "layout": PACKED,
}


def fused_corners(request: Request) -> Iterator[Case]:
    """Pairs of the corners of `edges`, and each epilogue with every pair of blend, type and
    layout.
    """
    also = [*triples("epilogue", "blend", "type", "layout"), ("epilogue", "pad", "layout")]
    return covered("fused_corners", request, _CORNERS, also, feasible_axes(), _fused(draw_corner))


def fused_layers(request: Request) -> Iterator[Case]:
    """Square, packed 2-D layers, for which libraries have fused kernels."""
    factors: Factors = {"epilogue": _EPILOGUES, **LAYERS, "type": TYPES[:3], "blend": BLENDS}
    also = triples("epilogue", "filter", "grouping", "widths", "type", "layout")
    return covered("fused_layers", request, factors, also, unconstrained, _fused(draw_layer))


def fused_sums(request: Request) -> Iterator[Case]:
    """Long sums, which a kernel may split and finish more than once, and many filters or pixels."""
    factors: Factors = {
        "dimension": ("channels", "filters", "groups", "area"),
        "epilogue": _EPILOGUES[:3],
        "type": TYPES[:3],
        "layout": PACKED,
        "window": ("3x3", "1x1"),
    }

    def draw(row: Levels, rng: random.Random) -> ConvProblem:
        return draw_stretched(row, 1100, rng)

    also = [("dimension", "epilogue", "layout")]
    return covered("fused_sums", request, factors, also, unconstrained, _fused(draw))


def fused_triples(request: Request) -> Iterator[Case]:
    """Each epilogue with every feasible pair of the corners of `edges`."""
    also = [group for group in triples(*_CORNERS) if "epilogue" in group]
    return covered("fused_triples", request, _CORNERS, also, feasible_axes(), _fused(draw_corner))


PARTS = {part.__name__: part for part in (fused_corners, fused_layers, fused_sums, fused_triples)}
STANDARD = tuple(PARTS)[:-1]


def _fused(
    draw: Callable[[Levels, random.Random], ConvProblem],
) -> Callable[[Levels, random.Random], FusedConvProblem]:
    return lambda row, rng: FusedConvProblem.build(draw(row, rng), **epilogue(row))


def epilogue(row: Levels) -> dict[str, Any]:
    """The `bias` and `activation` that a row's level names."""
    last = row["epilogue"].rpartition("_")[2]
    activation = last.upper() if last.startswith("relu") else "NO_ACTIVATION"
    return {"bias": row["epilogue"].startswith("bias"), "activation": activation}


FAMILY = Family("fused", BUDGET, PARTS, standard=STANDARD)
