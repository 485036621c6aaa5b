"""The parts of `edges` that are about size: tile remainders, long dimensions and long sums."""

import functools
import itertools
import math
import random
from collections.abc import Iterator, Mapping

from nvlibs_test.core.item import Item
from nvlibs_test.core.window import Axis
from nvlibs_test.ops.conv.families.traits import PACKED, TYPES, Counts, build, grouped, label
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.sampling.covering import Factors, Levels, cover
from nvlibs_test.sampling.family import Case, Request

# Sizes by where they fall among the powers of two that vectors and tiles are made of. One past a
# power of two is also one past every smaller one.
_REMAINDERS = {
    "small": (1, 2, 3),
    "one_past": (9, 17, 33),
    "whole": (16, 32, 64, 128, 256),
    "part_tile": (24, 40, 40, 48, 72, 80, 136),  # Whole vectors of 8.
    "ragged": (15, 22, 31, 36, 63, 100, 127),
    "one_past64": (65, 129),
}
_TILED = ("batch", "groups", "channels", "filters", "height", "width")
# What a case is charged for each point of its large dimensions, in multiply-adds: its taps, its
# small dimensions and a margin. Groups cost more, since they share neither input nor filter.
_POINT_COST, _GROUP_COST = 3900, 8
# Only pairs must be covered, so a case gets a third large dimension only where that is cheap.
_THIRD_COST = 3
_WINDOWS = {"3x3": (3, 1), "1x1": (1, 1), "3x3_stride2": (3, 2), "1x1_stride2": (1, 2)}
_LENGTHS = {"257": 257, "1025": 1025, "4099": 4099, "65537": 65537}
# Stride, dilation and pad.
_FAR = {
    "dilation6": (1, 6, 6),
    "dilation18": (1, 18, 18),
    "dilation257": (1, 257, 257),
    "stride5": (5, 1, 1),
    "stride17": (17, 1, 0),
    "pad17": (1, 1, 17),
    "pad257": (1, 1, 257),
}
# Bounds for types with float's range, and for half.
_VALUES = {
    "signed": (None, None),
    "positive": ((0.0, 1.0), (0.0, 1.0)),
    "constant": ((0.1, 0.1), (0.1, 0.1)),
    # The first is below half's range. The second has products below half's normal numbers.
    "tiny": ((-1e-9, 1e-9), (-0.002, 0.002)),
    # The first is above half's range. The second has sums near half's largest number.
    "huge": ((-1e6, 1e6), (-15.0, 15.0)),
}


def tiles(request: Request) -> Iterator[Case]:
    """Each dimension just short of, at, just past and well past a vector or tile width: in pairs
    of dimensions as far as the budget goes, and each with every type in both layouts.
    """
    factors: Factors = {
        **{name: [f"{name}_{kind}" for kind in _REMAINDERS] for name in _TILED},
        "window": tuple(_WINDOWS),
        "type": TYPES[:4],
        "layout": PACKED,
        "blend": ("no_blend", "alpha_beta"),
    }
    budget = request.budget

    def kind(row: Levels, name: str) -> str:
        return row.get(name, "small").removeprefix(f"{name}_")

    def choices(row: Levels, name: str) -> tuple[int, ...]:
        if kind(row, name) == "small" and name in ("groups", "channels", "filters"):
            # Mostly dense, or else mostly depthwise: those two have kernels of their own.
            return (1, 1, 1, 2) if name == "groups" or kind(row, "groups") != "small" else (2, 3, 4)
        if kind(row, name) == "small" and name != "batch":
            return (2, 3)  # At size 1 all but the middle tap would see only padding.
        return _REMAINDERS[kind(row, name)]

    def feasible(row: Levels) -> bool:
        large = [name for name in _TILED if kind(row, name) != "small"]
        points = math.prod(min(choices(row, name)) for name in large)
        points *= _GROUP_COST if "groups" in large else 1
        points *= _THIRD_COST if len(large) > 2 else 1
        return len(large) < 2 or points * _POINT_COST <= budget.multiply_adds

    def draw(row: Levels, rng: random.Random) -> ConvProblem:
        return _sized(row, {name: rng.choice(choices(row, name)) for name in _TILED}, rng)

    also = [(name, "type", "layout") for name in _TILED]
    for row in cover(factors, request.rng, also, feasible):
        problem = budget.small(functools.partial(draw, row, request.rng))
        yield Case(Item(problem, label=label("tiles", row, factors)))


def long(request: Request) -> Iterator[Case]:
    """One dimension past an 8-bit index, a thread block, a page or a 16-bit index."""
    factors: Factors = {
        "dimension": (*_TILED, "depth", "length", "area"),
        "length": tuple(_LENGTHS),
        "layout": PACKED,
        "type": TYPES[:3],
        "window": tuple(_WINDOWS)[:3],
        "blend": ("no_blend", "alpha_beta"),
    }

    def feasible(row: Levels) -> bool:
        dear = row.get("length") == "65537" and row.get("dimension", "area") not in (
            "length",
            "area",
        )
        return not dear or row.get("window", "1x1") == "1x1"

    also = [("dimension", "length", "layout"), ("dimension", "type", "layout")]
    for row in cover(factors, request.rng, also, feasible):
        draw = functools.partial(draw_stretched, row, _LENGTHS[row["length"]], request.rng)
        rest = {name: row[name] for name in factors if name not in ("dimension", "length")}
        name = label(f"long.{row['dimension']}{row['length']}", rest, factors)
        yield Case(Item(request.budget.small(draw), label=name))


def far(request: Request) -> Iterator[Case]:
    """Dilations, strides and pads far beyond the usual, as atrous and patch layers have."""
    factors: Factors = {
        "reach": tuple(_FAR),
        "place": ("2d_hw", "2d_w", "2d_h", "1d"),
        "grouping": ("dense", "depthwise"),
        "layout": PACKED,
        "type": TYPES[:3],
    }

    def feasible(row: Levels) -> bool:
        return row.get("place") != "2d_hw" or max(_FAR.get(row.get("reach", ""), (0,))) < 256

    def draw(row: Levels, rng: random.Random) -> ConvProblem:
        stride, dilation, pad = _FAR[row["reach"]]
        size = max(2 * stride, dilation, 2) + rng.randint(1, 5)
        axis, plain = Axis(size, 3, stride, dilation, pad, pad), Axis(4, 3, 1, 1, 1, 1)
        axes = {"2d_hw": [axis, axis], "2d_w": [plain, axis], "2d_h": [axis, plain], "1d": [axis]}
        counts = grouped(row["grouping"], rng.randint(1, 2), rng.choice((3, 8)), 4, rng)
        return build(row, counts, axes[row["place"]], "EXPLICIT", rng)

    for row in cover(factors, request.rng, [("reach", "grouping", "layout")], feasible):
        problem = request.budget.small(functools.partial(draw, row, request.rng))
        yield Case(Item(problem, label=label(f"far.{row.pop('reach')}", row, factors)))


def bulk(request: Request) -> Iterator[Case]:
    """Past the sizes at which libraries switch to blocked or threaded kernels: tensors of over
    2^20 elements, and over 2^24 multiply-adds.
    """
    shapes = {
        "images": (Counts(2, 1, 8, 8), Axis(257, 1, 1, 1, 0, 0)),
        "filter": (Counts(2, 1, 1031, 1027), Axis(2, 1, 1, 1, 0, 0)),
        "products": (Counts(2, 1, 96, 64), Axis(14, 3, 1, 1, 1, 1)),
        "strided_products": (Counts(2, 1, 64, 72), Axis(29, 3, 2, 1, 1, 1)),
    }
    factors: Factors = {"type": TYPES[:3], "layout": PACKED}
    types = itertools.cycle(factors["type"])
    for (name, (counts, axis)), layout in itertools.product(shapes.items(), PACKED):
        row = {"type": next(types), "layout": layout}
        problem = build(row, counts, [axis, axis], "EXPLICIT", request.rng)
        yield Case(Item(problem, label=label(f"bulk.{name}", row, factors)))


def sums(request: Request) -> Iterator[Case]:
    """Long sums over each dimension that a direction reduces, in every type, and data that is
    one-signed, constant, tiny or huge. They expose narrow accumulators and conversions.
    """
    factors: Factors = {
        "dimension": ("channels", "filters", "batch", "area", "taps"),
        "type": TYPES,
        "values": tuple(_VALUES),
        "layout": PACKED,
        "window": tuple(_WINDOWS)[:2],
    }
    also = [("dimension", "type", "layout"), ("type", "values", "layout")]
    for row in cover(factors, request.rng, also):
        length = {"area": 9000, "taps": 300}.get(row["dimension"], 2300)
        draw = functools.partial(draw_stretched, row, length, request.rng)
        values = _VALUES[row["values"]][row["type"] in ("half", "true_half")]
        name = label(f"sums.{row['dimension']}", row | {"dimension": "channels"}, factors)
        yield Case(Item(request.budget.small(draw), label=name, values=values))


def big_filters(request: Request) -> Iterator[Case]:
    """Square filters of 17 to 31 taps on a side, over images that are little or no larger."""
    factors: Factors = {
        "side": ("17x17", "24x24", "31x31"),
        "image": ("few_outputs", "one_output", "half_padded"),
        "grouping": ("dense", "depthwise"),
        "layout": PACKED,
        "type": TYPES[:2],
    }
    for row in cover(factors, request.rng):
        taps = int(row["side"][:2])
        pad = taps // 2 if row["image"] == "half_padded" else 0
        spare = (0, 0) if row["image"] == "one_output" else request.rng.sample((1, 2, 3), 2)
        axes = [Axis(taps + extra, taps, 1, 1, pad, pad) for extra in spare]
        counts = grouped(row["grouping"], 1 if pad else 2, 2, 3, request.rng)
        problem = build(row, counts, axes, "EXPLICIT", request.rng)
        yield Case(Item(problem, label=label(f"big_filters.{row.pop('side')}", row, factors)))


def video(request: Request) -> Iterator[Case]:
    """Volumes of one channel under one 3x3x3 filter, and of many under a filter along the depth
    alone. GPU libraries have read outside their operands on both.
    """
    shapes = {
        "one_channel": (Counts(2, 1, 1, 1), [Axis(size, 3, 1, 1, 1, 1) for size in (9, 16, 38)]),
        "temporal": (
            Counts(3, 1, 256, 8),
            [Axis(4, 3, 1, 1, 1, 1), Axis(2, 1, 1, 1, 0, 0), Axis(5, 1, 1, 1, 0, 0)],
        ),
    }
    for name, (counts, axes) in shapes.items():
        yield Case(Item(build({}, counts, axes, "EXPLICIT", request.rng), label=f"video.{name}"))


def draw_stretched(row: Levels, length: int, rng: random.Random) -> ConvProblem:
    sizes = {name: rng.choice((1, 2, 3)) for name in _TILED} | {"groups": rng.choice((1, 1, 2))}
    dimension = row["dimension"]
    if dimension == "area":
        side = math.isqrt(length)
        sizes |= {"height": side + 1, "width": side + 2}
    elif dimension == "length":
        del sizes["height"]
        sizes["width"] = length
    elif dimension == "groups":
        sizes |= {"groups": length, "channels": 1}  # Only depthwise layers have this many groups.
    else:
        sizes[dimension] = length
    return _sized(row, sizes, rng)


def _sized(row: Levels, sizes: Mapping[str, int], rng: random.Random) -> ConvProblem:
    """A problem whose output has the spatial sizes in `sizes`."""
    taps, stride = _WINDOWS[row["window"]]
    axes = [
        Axis((sizes[name] - 1) * stride + rng.randint(1, stride), taps, stride, 1, *[taps // 2] * 2)
        for name in ("depth", "height", "width")
        if name in sizes
    ]
    if "taps" in sizes:
        taps = math.isqrt(sizes["taps"]) + 1
        square = [Axis(taps + 2, taps, 1, 1, 0, 0)] * 2
        axes = rng.choice((square, [Axis(sizes["taps"] + 4, sizes["taps"], 1, 1, 1, 1)]))
    return build(row, Counts(*(sizes[name] for name in Counts._fields)), axes, "EXPLICIT", rng)
