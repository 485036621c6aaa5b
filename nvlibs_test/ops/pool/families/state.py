"""Poolings for faults that no single call shows: a plan that is kept too long, and a race."""

import itertools
from collections.abc import Iterator
from typing import Any

from nvlibs_test.core.arrays import Shape
from nvlibs_test.core.element_types import FLOAT, HALF, DType
from nvlibs_test.core.item import Item
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.sampling.budget import Budget
from nvlibs_test.sampling.family import Case, Family, Request
from nvlibs_test.sampling.state import (
    PAD_PAIRS,
    RACE_CALLS,
    Pairs,
    axis_pairs,
    gapped_or,
    usual_window,
)

_AVERAGE = {"mode": "avg_include_pad"}
_IN_BOTH_DIRECTIONS: Pairs = {
    **{name: pair for name, pair in axis_pairs("hw") if not name.startswith("size")},
    "mode": ({}, _AVERAGE),
    "divisor": ({**_AVERAGE, "pad": (1, 1)}, {"mode": "avg_exclude_pad"}),
    "ceil_mode": ({"size": (10, 10)}, {"ceil_mode": True}),
    "layout": ({}, {"x_layout": "NHWC", "y_layout": "NHWC"}),
    "type": ({}, {"dtype": HALF}),
}
_FORWARD: Pairs = {
    **{name: pair for name, pair in axis_pairs("hw") if name.startswith("size")},
    **PAD_PAIRS,
    "batch": ({}, {"batch": 3}),
    "channels": ({}, {"more_channels": 1}),
    "x_strides": ({}, {"x_layout": "gapped"}),
    "y_layout": ({}, {"y_layout": "NHWC"}),
}


def pool_twins(request: Request) -> Iterator[Case]:
    """Each runs just after a twin that differs in one parameter, which a cache of plans may have
    left out of its key.
    """
    # No two cases have the same channels, so that one's plan cannot spoil another.
    channels = itertools.count(2, 2)
    for name, (both, other) in {**_IN_BOTH_DIRECTIONS, **_FORWARD}.items():
        own = {**usual_window(2), "channels": next(channels), **both}
        item = Item(_problem(**own), label=f"pool_twins.{name}", twin=_problem(**{**own, **other}))
        yield Case(item, all_directions=name in _IN_BOTH_DIRECTIONS)
    adaptive: dict[str, dict[str, Any]] = {
        "output_size": {"output_size": [2]},
        "adaptive_rule": {"output_size": [3], "rule": "FIXED_WINDOW"},
    }
    for name, arguments in adaptive.items():
        x = Tensor.build((2, next(channels), 8, 8), FLOAT)
        problem = AdaptivePoolProblem.build(x, [3], mode="avg_include_pad")
        twin = AdaptivePoolProblem.build(x, mode="avg_include_pad", **arguments)
        yield Case(Item(problem, label=f"pool_twins.{name}", twin=twin), all_directions=False)


def pool_races(request: Request) -> Iterator[Case]:
    """A long average, and the gradient of maxima whose windows overlap, called often enough to
    meet a race that strikes one call in fifty.
    """
    x = Tensor.build((1, 2, 48, 48), FLOAT)
    average = PoolProblem.build(x, (48, 48), mode="avg_include_pad")
    overlapping = PoolProblem.build(Tensor.build((1, 2, 8, 8), FLOAT), (3, 3), "bwd")
    for name, problem in (("average", average), ("max_gradient", overlapping)):
        item = Item(problem, label=f"pool_races.{name}", repeat=RACE_CALLS)
        yield Case(item, all_directions=False)


def _problem(
    *,
    size: Shape,
    taps: Shape,
    channels: int,
    batch: int = 2,
    more_channels: int = 0,
    dtype: DType = FLOAT,
    x_layout: Any = "NCHW",
    y_layout: Any = "NCHW",
    **others: Any,
) -> PoolProblem:
    """`others` go to `PoolProblem.build`."""
    shape = (batch, channels + more_channels, *size)
    x = Tensor.build(shape, dtype, gapped_or(x_layout, shape))
    return PoolProblem.build(x, taps, y_layout=y_layout, **others)


FAMILY = Family(
    "pool_state",
    Budget(multiply_adds=1 << 22, nbytes=4 << 20),
    {"pool_twins": pool_twins, "pool_races": pool_races},
    standard=("pool_twins", "pool_races"),
)
