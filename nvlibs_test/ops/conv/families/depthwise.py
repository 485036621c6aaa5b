"""Depthwise convolutions around the tiling of Arm Compute Library's OpenCL kernel.

One work item computes up to 8 channels of up to 5 columns. Columns are tiled only at stride 1,
dilation 1 and 2 to 8 taps across; the channel tile divides the depth multiplier.
"""

import functools
import itertools
import random
from collections.abc import Iterator

from nvlibs_test.core.item import Item
from nvlibs_test.core.window import Axis, reach_of
from nvlibs_test.ops.conv.families.traits import Counts, build, label
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.sampling.budget import Budget
from nvlibs_test.sampling.covering import Factors, Levels, cover, triples
from nvlibs_test.sampling.family import Case, Family, Request, Suite

BUDGET = Budget(multiply_adds=1 << 22, nbytes=4 << 20)

# Each type's channel tile, and its column tiles. Half takes 5 where that divides the input's
# width. Its narrower tiles (4 channels, 2 columns) divide these, so their remainders come too.
_TILES = {"float": (4, (2,)), "half": (8, (4, 5))}


def remainders(request: Request) -> Iterator[Case]:
    """Every remainder of the channel tile with every remainder of the column tile."""
    rng = request.rng
    for name, (lanes, column_tiles) in _TILES.items():
        for tile, channel_rest in itertools.product(column_tiles, range(lanes)):
            for column_rest in range(tile):
                channels = lanes * rng.randint(1, 3) + channel_rest
                axes = [_height(rng), _tiled_width(tile, column_rest, rng)]
                counts = Counts(rng.randint(1, 2), channels, 1, 1)
                problem = build({"type": name, "layout": "nhwc"}, counts, axes, "EXPLICIT", rng)
                rests = f"channels{channel_rest}of{lanes}.columns{column_rest}of{tile}"
                yield Case(Item(problem, label=f"remainders.{name}.{rests}"))


def multipliers(request: Request) -> Iterator[Case]:
    """Depth multipliers, fewer channels or columns than one tile, dilation and stride, and the
    filter widths on both sides of those that tile their columns.
    """
    values = {
        "multiplier": (1, 2, 3, 4, 5, 6, 8),
        "channels": (9, 1, 2, 3, 4, 5, 7, 16),
        "columns": (11, 1, 2, 3, 4, 10, 13),
        "taps": (3, 1, 2, 5, 8, 9),
        "stride": (1, 2, 3),
        "dilation": (1, 2, 5),
    }
    factors: Factors = {
        **{name: [f"{name}{value}" for value in levels] for name, levels in values.items()},
        "pad": ("padded", "no_pad", "uneven_pad"),
        "type": tuple(_TILES),
        "layout": ("nhwc", "nchw"),
    }

    def draw(row: Levels, rng: random.Random) -> ConvProblem:
        multiplier, channels, columns, taps, stride, dilation = (
            int(row[name].removeprefix(name)) for name in values
        )
        reach = reach_of(taps, dilation)
        half = (reach - 1) // 2
        before, after = {"padded": (half, half), "no_pad": (0, 0)}.get(row["pad"], (0, half))
        size = (columns - 1) * stride + reach - before - after
        width = Axis(size + rng.randrange(stride), taps, stride, dilation, before, after)
        height = _height(rng, rng.choice((1, stride)), rng.choice((1, 2, dilation)))
        counts = Counts(rng.randint(1, 2), channels, 1, multiplier)
        return build(row, counts, [height, width], "EXPLICIT", rng)

    also = [*triples("multiplier", "stride", "dilation", "type"), ("multiplier", "columns", "type")]
    for row in cover(factors, request.rng, also):
        problem = request.budget.fit(functools.partial(draw, row, request.rng))
        yield Case(Item(problem, label=label("multipliers", row, factors)))


PARTS = {"remainders": remainders, "multipliers": multipliers}


def _height(rng: random.Random, stride: int = 1, dilation: int = 1) -> Axis:
    taps = rng.choice((1, 3, 3, 5))
    pad = rng.choice((0, taps // 2 * dilation))
    size = rng.randint(1, 3) * stride + reach_of(taps, dilation) - 2 * pad
    return Axis(size, taps, stride, dilation, pad, pad)


def _tiled_width(tile: int, rest: int, rng: random.Random) -> Axis:
    """An axis that gets this column tile, with whole tiles and `rest` columns more."""
    axes = (
        Axis(size, taps, 1, 1, pad, pad)
        for size, taps in itertools.product(range(5, 26), range(2, 9))
        for pad in (0, taps // 2)
        if (size % 5 == 0) == (tile == 5)
    )
    return rng.choice([a for a in axes if a.outputs >= tile and a.outputs % tile == rest])


FAMILY = Family(
    "depthwise",
    BUDGET,
    PARTS,
    suite=Suite(
        "depthwise",
        "Depthwise convolutions, around the tiles of Arm Compute Library's OpenCL kernel.",
    ),
)
