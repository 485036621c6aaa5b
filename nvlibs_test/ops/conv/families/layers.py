"""The parts of `edges` that reach a library's specialised kernels.

Such a kernel runs only when everything about a problem is ordinary, so a case with several corners
never meets it. Here the corners come one or two at a time.
"""

import functools
import random
from collections.abc import Iterator
from typing import NamedTuple

from nvlibs_test.core.item import Item
from nvlibs_test.core.window import Axis, Padding, reach_of, rule_pads
from nvlibs_test.ops.conv.families.traits import (
    BATCHES,
    MATHS,
    MODES,
    PACKED,
    TYPES,
    Counts,
    build,
    covered,
    grouped,
    label,
)
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.sampling.covering import Factors, Levels, cover, triples
from nvlibs_test.sampling.family import Case, Request


class Path(NamedTuple):
    taps: tuple[int, ...]
    stride: int = 1
    grouping: str = "dense"
    dilation: int = 1


_PATHS = {
    "3x3": Path((3, 3)),
    "3x3_stride2": Path((3, 3), 2),
    "3x3_dilation2": Path((3, 3), dilation=2),
    "1x1": Path((1, 1)),
    "1x1_stride2": Path((1, 1), 2),
    "5x5": Path((5, 5)),
    "1x7": Path((1, 7)),
    "7x1": Path((7, 1)),
    "3x3x3": Path((3, 3, 3)),
    "1d": Path((3,)),
    "depthwise3x3": Path((3, 3), 1, "depthwise"),
    "depthwise3x3_stride2": Path((3, 3), 2, "depthwise"),
    "depthwise5x5": Path((5, 5), 1, "depthwise"),
    "small_groups3x3": Path((3, 3), 1, "small_groups"),
    "stem7x7_stride2": Path((7, 7), 2, "rgb"),
    "stem3x3_stride2": Path((3, 3), 2, "rgb"),
    "patch2x2": Path((2, 2), 2),
    "patch4x4": Path((4, 4), 4, "rgb"),
    "4x4_stride2": Path((4, 4), 2),
}
# None is below 16, since a fast path commonly has a least width too.
_ALIGNMENTS = {"multiple16": (16, 16, 32, 48), "multiple64": (64, 64, 128), "multiple8": (24, 40)}
_IMAGES = ("even_image", "odd_image")
_SIDES = (4, 6, 8, 10, 12, 14, 16, 18, 28, 32)
_ROW_TAPS = {"taps3": (3,), "taps1": (1,), "taps5or7": (5, 7), "wide_filter": (15, 17, 31)}
_ROW_OUTPUTS = (62, 66, 70, 80, 96)


def layers(request: Request) -> Iterator[Case]:
    """Square, packed 2-D layers: all triples of filter, step, grouping, tails, type and layout."""
    factors: Factors = {
        "filter": ("3x3", "1x1", "2x2", "5x5", "7x7"),
        "step": ("stride1", "stride2", "dilation2"),
        "pad": ("padded", "no_pad", "same"),
        "image": _IMAGES,
        "grouping": ("dense", "grouped", "depthwise", "multiplier"),
        "widths": ("whole_vectors", "channel_tail", "filter_tail"),
        "type": TYPES,
        "layout": PACKED,
        "mode": MODES,
        "blend": ("no_blend", "alpha_beta"),
        "batch": tuple(BATCHES),
        "math": MATHS,
    }
    also = triples(*list(factors)[:-2])
    also += [("filter", "step", "grouping", "layout"), ("grouping", "widths", "type", "layout")]
    for row in cover(factors, request.rng, also):
        problem = request.budget.small(functools.partial(draw_layer, row, request.rng))
        yield Case(Item(problem, label=label("layers", row, factors)))


def fast_paths(request: Request) -> Iterator[Case]:
    """The layers that have kernels of their own, at aligned widths: each in every type and both
    layouts, and in both layouts with each mode, blend, alignment and parity of the image.
    """
    factors: Factors = {
        "path": tuple(_PATHS),
        "type": TYPES[:3],
        "layout": PACKED,
        "alignment": tuple(_ALIGNMENTS),
        "image": _IMAGES,
        "pad": ("padded", "no_pad"),
        "mode": MODES,
        "blend": ("no_blend", "alpha_beta"),
        "batch": ("batch2or3", "batch1", "batch16"),
        "math": ("default_math", "stated_math"),
    }
    also = triples("type", "layout", "alignment", "batch", "math")
    also += [("path", "layout", name) for name in ("type", "alignment", "image", "mode", "blend")]
    also += [("path", "type", "mode"), ("path", "type", "math"), ("path", "pad", "image")]

    def feasible(row: Levels) -> bool:
        """Wide layers are slow, so they get neither a large batch nor a large filter."""
        dear = row.get("batch") == "batch16" or row.get("path") in ("5x5", "3x3x3")
        return not (dear and row.get("alignment") == "multiple64")

    for row in cover(factors, request.rng, also, feasible):
        problem = request.budget.small(functools.partial(_fast_path, row, request.rng), 2)
        yield Case(Item(problem, label=label(f"fast_paths.{row.pop('path')}", row, factors)))


def long_rows(request: Request) -> Iterator[Case]:
    """Rows of more outputs than a kernel keeps in registers, so that its loop over a row has a
    first, a middle and a last block. The wide filters are those of speech models.
    """
    factors: Factors = {
        "taps": tuple(_ROW_TAPS),
        "step": ("stride1", "stride2", "dilation2"),
        "pad": ("padded", "no_pad"),
        "rank": ("2d", "1d"),
        "grouping": ("dense", "grouped", "depthwise"),
        "type": TYPES[:3],
        "layout": PACKED,
    }
    also = [("grouping", "type", "layout", "rank", "step"), ("grouping", "type", "layout", "taps")]

    def feasible(row: Levels) -> bool:
        speech = (row.get("rank", "1d"), row.get("step", "stride1")) == ("1d", "stride1")
        return speech or row.get("taps") != "wide_filter"

    return covered("long_rows", request, factors, also, feasible, _long_row)


def draw_layer(row: Levels, rng: random.Random) -> ConvProblem:
    stride = 2 if row["step"] == "stride2" else 1
    dilation = 2 if row["step"] == "dilation2" else 1
    axis = _axis(row, int(row["filter"][0]), stride, dilation, rng.choice(_SIDES))
    if row["pad"] == "padded" and axis.taps == 1:
        axis = axis._replace(before=1, after=1)
    padding: Padding = "SAME" if row["pad"] == "same" else "EXPLICIT"
    first, second = (rng.choice((8, 16, 16, 32, 64)) for _ in range(2))
    tail = rng.choice((1, 1, 2, 3, 4, -1))
    if row["widths"] == "whole_vectors":
        tail = 0
    if row["grouping"] in ("depthwise", "multiplier"):
        # These layers are cheap, so their channels can span a whole 512-bit vector.
        first = 2 * first + tail
    elif row["widths"] == "channel_tail":
        first += tail
    if row["widths"] == "filter_tail":
        second += tail
    counts = grouped(row["grouping"], rng.choice(BATCHES[row["batch"]]), first, second, rng)
    return build(row, counts, [axis, axis], padding, rng)


def _fast_path(row: Levels, rng: random.Random) -> ConvProblem:
    path, side = _PATHS[row["path"]], rng.choice(_SIDES)
    batch = rng.choice(BATCHES.get(row["batch"], (16, 32)))
    first, second = (rng.choice(_ALIGNMENTS[row["alignment"]]) for _ in range(2))
    if path.grouping == "small_groups":
        each = 8 if row["alignment"] == "multiple64" else 4
        counts = Counts(batch, first // each, each, each)
    else:
        counts = grouped(path.grouping, batch, first, second, rng)
    axes = [_axis(row, taps, path.stride, path.dilation, side) for taps in path.taps]
    # State the math type that changes which kernels this element type may use.
    if row["math"] == "stated_math":
        row = row | {"math": "fma" if row["type"] == "float" else "tensor_op"}
    return build(row, counts, axes, "EXPLICIT", rng)


def _long_row(row: Levels, rng: random.Random) -> ConvProblem:
    stride = 2 if row["step"] == "stride2" else 1
    dilation = 2 if row["step"] == "dilation2" else 1
    taps, row = rng.choice(_ROW_TAPS[row["taps"]]), row | {"image": rng.choice(_IMAGES)}
    side = stride * rng.choice(_ROW_OUTPUTS)
    if row["pad"] == "no_pad":
        side += reach_of(taps, dilation) - 1
    axes = [_axis(row, taps, stride, dilation, side)]
    if row["rank"] == "2d":
        axes.insert(0, _axis(row, min(taps, 3), stride, dilation, 4))
    first, second = (rng.choice((3, 8, 16, 17)) for _ in range(2))
    counts = grouped(row["grouping"], rng.choice((1, 2)), first, second, rng)
    return build(row, counts, axes, "EXPLICIT", rng)


def _axis(row: Levels, taps: int, stride: int, dilation: int, side: int) -> Axis:
    """An axis of about `side` inputs, which is even. It is longer if two outputs need that."""
    reach = reach_of(taps, dilation)
    least = reach + stride if row["pad"] == "no_pad" else 0
    size = max(side, least + least % 2) + (row["image"] == "odd_image")
    before = after = max(1, (reach - 1) // 2) if row["pad"] == "padded" and taps > 1 else 0
    if row["pad"] == "same":
        (before,), (after,) = rule_pads("SAME", (size,), (taps,), (stride,), (dilation,))
    return Axis(size, taps, stride, dilation, before, after)
