"""Drawing and taking apart adaptive pooling."""

import dataclasses
import functools
from collections.abc import Iterator
from random import Random

from nvlibs_test.core.item import Item
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.operation import Search
from nvlibs_test.ops.pool import search as pool
from nvlibs_test.ops.pool.problem import POOL_DIRECTIONS, PoolDirection
from nvlibs_test.sampling import corners
from nvlibs_test.sampling.corners import count, pick
from nvlibs_test.sampling.knobs import Knob, Knobs, View, input_of, output_of

_KNOBS = {"rule": Knob("PER_BIN")}


def draw(rng: Random) -> Item:
    knobs = pool.draw_shared(rng).declaring(_KNOBS)
    knobs = knobs.named({"rule": pick(rng, {"PER_BIN": 3, "FIXED_WINDOW": 1})})
    for axis in range(knobs.of("rank")):
        outputs = count(rng, one=3, few=6, tile=1)
        # With 0 taps there are more outputs than inputs.
        taps = count(rng, one=3, few=4, tile=2) if rng.random() < 0.85 else 0
        spare = rng.choice((0, rng.randrange(outputs), outputs - 1))
        knobs = knobs.named({"outputs": outputs, "taps": taps, "spare": spare}, axis)
    return Item(_build(knobs, True, rng.choice(POOL_DIRECTIONS)), values=corners.draw_values(rng))


def views(p: AdaptivePoolProblem) -> Iterator[View]:
    """Two views: by the input's size, and by its quotient and remainder over the output's."""
    for by_bins in (False, True):
        knobs = pool.shared_knobs(p).declaring(_KNOBS).named({"rule": p.rule})
        for axis, (size, outputs) in enumerate(zip(p.x.shape[:1:-1], p.y.shape[:1:-1])):
            parts = dict(zip(("taps", "spare"), divmod(size, outputs)))
            knobs = knobs.named(
                {"outputs": outputs, **(parts if by_bins else {"size": size})}, axis
            )
        yield View(knobs, functools.partial(_build, by_bins=by_bins, direction=p.direction))


def _build(knobs: Knobs, by_bins: bool, direction: PoolDirection) -> AdaptivePoolProblem:
    sizes = (
        knobs.of("outputs", axis) * knobs.of("taps", axis) + knobs.of("spare", axis)
        if by_bins
        else knobs.of("size", axis)
        for axis in knobs.axes()
    )
    problem = AdaptivePoolProblem.build(
        input_of(knobs, (knobs.of("batch"), knobs.of("channels"), *sizes)),
        [knobs.of("outputs", axis) for axis in knobs.axes()],
        direction,
        mode=knobs.of("mode"),
        rule=knobs.of("rule"),
        non_finite=knobs.of("data"),
    )
    return dataclasses.replace(problem, y=output_of(knobs, problem.y))


SEARCH = Search(share=1, draw=draw, views=views)
