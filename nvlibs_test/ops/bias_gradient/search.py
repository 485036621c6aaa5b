"""Drawing and taking apart a bias gradient."""

import dataclasses
from collections.abc import Iterator
from random import Random

from nvlibs_test.core.item import Item
from nvlibs_test.ops.bias_gradient.problem import BiasGradientProblem, usual_sum_type
from nvlibs_test.ops.operation import Search
from nvlibs_test.sampling import corners
from nvlibs_test.sampling.corners import count, pick
from nvlibs_test.sampling.knobs import Knobs, View, input_of, layout_knob, unless


def draw(rng: Random) -> Item:
    rank = pick(rng, {1: 2, 2: 6, 3: 2})
    knobs = Knobs().named({
        "rank": rank,
        "batch": count(rng, one=3, few=4, tile=2),
        "channels": count(rng, one=1, few=3, tile=5),
        "type": pick(rng, corners.TYPES),
        "layout": corners.draw_layouts(rng, rank)["layout"],
        "offset": corners.draw_offset(rng) if rng.random() < 0.1 else 0,
        **corners.draw_alpha_beta(rng),
    })  # fmt: skip
    for axis in range(rank):
        knobs = knobs.named({"size": count(rng, one=2, few=4, tile=4)}, axis)
    return Item(_build(knobs), values=corners.draw_values(rng))


def views(p: BiasGradientProblem) -> Iterator[View]:
    knobs = Knobs().named({
        "rank": len(p.y.shape) - 2,
        "batch": p.y.shape[0],
        "channels": p.y.shape[1],
        "type": p.y.dtype,
        "compute type": unless(p.compute_dtype, usual_sum_type(p.y)),
        "layout": layout_knob(p.y),
        "offset": p.y.offset,
        "alpha": p.alpha,
        "beta": p.beta,
        "data": p.non_finite,
        "may saturate": p.may_saturate,
    })  # fmt: skip
    for axis, size in enumerate(reversed(p.y.shape[2:])):
        knobs = knobs.named({"size": size}, axis)
    yield View(knobs, _build)


def _build(knobs: Knobs) -> BiasGradientProblem:
    sizes = (knobs.of("size", axis) for axis in knobs.axes())
    problem = BiasGradientProblem.build(
        input_of(knobs, (knobs.of("batch"), knobs.of("channels"), *sizes)),
        alpha=knobs.of("alpha"),
        beta=knobs.of("beta"),
        compute_dtype=knobs.of("compute type"),
    )
    return dataclasses.replace(
        problem, non_finite=knobs.of("data"), may_saturate=bool(knobs.of("may saturate"))
    )


SEARCH = Search(share=0.5, draw=draw, views=views)
