"""Turns a row of named levels into a pooling problem."""

import functools
import random
from collections.abc import Callable, Sequence
from typing import Any

from nvlibs_test.core.tensor import Tensor
from nvlibs_test.core.window import Axis
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.conv.families.edges import PLACES, WIDTHS
from nvlibs_test.ops.conv.families.traits import BATCHES, PRECISIONS, draw_layouts
from nvlibs_test.ops.pool.families.axes import MODES, RATIOS, RULES, mild_window, pick_window
from nvlibs_test.ops.pool.problem import Pooling, PoolProblem
from nvlibs_test.sampling.covering import Levels

CHANNELS = {**WIDTHS, "one_channel": (1,), "past64": (65, 72, 129, 136)}
RANKS = {"2d": 2, "1d": 1, "3d": 3}


def _placed(row: Levels, corner: Any, mild: Callable[[], Any], rng: random.Random) -> list[Any]:
    rank, choices = PLACES[row["place"]]
    places = rng.choice(choices)
    return [corner if axis in places else mild() for axis in range(rank)]


def draw_sliding(row: Levels, rng: random.Random) -> Pooling:
    axes = _placed(row, pick_window(row, rng), functools.partial(mild_window, rng), rng)
    return with_windows(row, axes, rng)


def draw_adaptive(row: Levels, rng: random.Random) -> Pooling:
    def mild() -> tuple[int, int]:
        return rng.choice(((3, 1), (2, 2), (4, 2), (5, 2), (5, 3), (8, 3)))

    return with_bins(row, _placed(row, rng.choice(RATIOS[row["ratio"]]), mild, rng), rng)


def draw_kind(row: Levels, rng: random.Random) -> Pooling:
    sizes = [rng.choice((5, 8, 11)) for _ in range(RANKS[row["rank"]])]
    if row["kind"] in ("per_bin", "global"):
        return with_bins(row, [(size, 1 if row["kind"] == "global" else 3) for size in sizes], rng)
    taps, pad = (3, 1) if row["kind"] == "overlapping" else (2, 0)
    return with_windows(row, [Axis(size, taps, 2, 1, pad, pad) for size in sizes], rng)


def with_windows(
    row: Levels, axes: Sequence[Axis], rng: random.Random, lead: Sequence[int] = ()
) -> Pooling:
    sizes, taps, stride, dilation, before, after = zip(*axes)
    rule = RULES.get(row.get("pad", ""))
    geometry: dict[str, Any] = {"padding": rule} if rule else {"pad": before, "pad_after": after}
    build = functools.partial(
        PoolProblem.build,
        window=taps,
        stride=stride,
        dilation=dilation,
        ceil_mode=row.get("rounding", "floor") != "floor",
        **geometry,
    )
    return _laid_out(row, build, lead, sizes, rng)


def with_bins(
    row: Levels, pairs: Sequence[tuple[int, int]], rng: random.Random, lead: Sequence[int] = ()
) -> Pooling:
    sizes, outputs = zip(*pairs)
    rule = row.get("rule", "per_bin").upper()
    build = functools.partial(AdaptivePoolProblem.build, output_size=outputs, rule=rule)
    return _laid_out(row, build, lead, sizes, rng)


def _laid_out(
    row: Levels,
    build: Callable[..., Pooling],
    lead: Sequence[int],
    sizes: Sequence[int],
    rng: random.Random,
) -> Pooling:
    """`lead` is the batch and the channels. If it is empty, the row's levels choose them."""
    batches = BATCHES.get(row.get("batch", ""), (1, 2, 3))
    channels = CHANNELS[row.get("width", "few_channels")]
    shape = (*(lead or (rng.choice(batches), rng.choice(channels))), *sizes)
    dtype = PRECISIONS[row["type"]][0]
    mode, non_finite = MODES[row["mode"]], row.get("non_finite", "FINITE_ONLY")
    y_shape = build(Tensor.build(shape, dtype), mode=mode).y.shape
    x_layout, _, y_layout = draw_layouts(row["layout"], shape, y_shape, rng)
    if row["layout"] == "mixed_layouts":
        y_layout = "NHWC" if x_layout == "NCHW" else "NCHW"
    x = Tensor.build(shape, dtype, x_layout)
    return build(x, mode=mode, y_layout=y_layout, non_finite=non_finite)
