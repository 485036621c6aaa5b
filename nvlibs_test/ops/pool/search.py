"""Drawing and taking apart pooling under a sliding window."""

import dataclasses
import functools
from collections.abc import Iterator
from random import Random

from nvlibs_test.core.item import Item
from nvlibs_test.core.tensor import inherited_layout
from nvlibs_test.ops.operation import Search
from nvlibs_test.ops.pool.problem import POOL_DIRECTIONS, PoolDirection, Pooling, PoolProblem
from nvlibs_test.sampling import corners
from nvlibs_test.sampling.corners import count, pick
from nvlibs_test.sampling.knobs import Knob, Knobs, View, input_of, layout_knob, output_of, unless
from nvlibs_test.sampling.window_knobs import window_arguments, window_axes, window_views

_KNOBS = {
    "mode": Knob("max", halfway={"avg_exclude_pad": "avg_include_pad"}),
}


def draw(rng: Random) -> Item:
    knobs = corners.draw_windows(rng, draw_shared(rng), usual_pads=0.7)
    knobs = knobs.named({"ceil mode": rng.random() < 0.4})
    if (rare := rng.random()) < 0.005:
        knobs = knobs.named({"batch": 0})
    elif rare < 0.02:
        knobs = knobs.named({"empty output": True}).named({"outputs": 0}, axis=0)
    return Item(_build(knobs, True, rng.choice(POOL_DIRECTIONS)), values=corners.draw_values(rng))


def draw_shared(rng: Random) -> Knobs:
    """Draws all but the windows. It never asks for NaN or infinity, on which libraries differ."""
    rank = pick(rng, {1: 2, 2: 5, 3: 3})
    return Knobs().declaring(_KNOBS).named({
        "rank": rank,
        "batch": count(rng, one=5, few=4, tile=1),
        "channels": count(rng, one=3, few=3, tile=4),
        "type": pick(rng, corners.TYPES),
        "mode": pick(rng, {"max": 4, "avg_include_pad": 3, "avg_exclude_pad": 3}),
        **corners.draw_layouts(rng, rank),
    })  # fmt: skip


def shared_knobs(p: Pooling) -> Knobs:
    return Knobs().declaring(_KNOBS).named({
        "rank": len(p.x.shape) - 2,
        "batch": p.x.shape[0],
        "channels": p.x.shape[1],
        "type": p.x.dtype,
        "mode": p.mode,
        "data": p.non_finite,
        "layout": layout_knob(p.x),
        "offset": p.x.offset,
        "output offset": p.y.offset,
        "output layout": unless(layout_knob(p.y), inherited_layout(p.x)),
    })  # fmt: skip


def views(p: PoolProblem) -> Iterator[View]:
    knobs = shared_knobs(p).named({"padding": p.padding, "ceil mode": p.ceil_mode})
    knobs = knobs.named({"empty output": 0 in p.y.shape[2:]})
    for view, by_outputs in window_views(knobs, p.axes):
        yield View(view, functools.partial(_build, by_outputs=by_outputs, direction=p.direction))


def _build(knobs: Knobs, by_outputs: bool, direction: PoolDirection) -> PoolProblem:
    axes = window_axes(knobs, by_outputs)
    problem = PoolProblem.build(
        input_of(knobs, (knobs.of("batch"), knobs.of("channels"), *(axis.size for axis in axes))),
        [axis.taps for axis in axes],
        direction,
        **window_arguments(knobs, axes),
        mode=knobs.of("mode"),
        ceil_mode=bool(knobs.of("ceil mode")),
        non_finite=knobs.of("data"),
        may_be_empty=bool(knobs.of("empty output")),
    )
    return dataclasses.replace(problem, y=output_of(knobs, problem.y))


SEARCH = Search(share=2, draw=draw, views=views)
