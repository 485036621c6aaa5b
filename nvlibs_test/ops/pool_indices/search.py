"""Drawing and taking apart max pooling with indices, by way of the plain pooling."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from random import Random
from typing import Any

from nvlibs_test.core.item import Item
from nvlibs_test.ops.adaptive_pool import search as adaptive
from nvlibs_test.ops.operation import Search
from nvlibs_test.ops.pool import search as sliding
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.pool_indices.problem import PoolIndicesProblem
from nvlibs_test.sampling.knobs import Knobs, View

_ADAPTIVE_SHARE = 0.3


def draw(rng: Random) -> Item:
    """Raises InvalidProblem when it meets an average, and is then called again."""
    item = (adaptive if rng.random() < _ADAPTIVE_SHARE else sliding).draw(rng)
    pool: Any = item.problem
    return dataclasses.replace(item, problem=PoolIndicesProblem.build(pool))


def views(p: PoolIndicesProblem) -> Iterator[View]:
    plain = sliding.views(p.pool) if isinstance(p.pool, PoolProblem) else adaptive.views(p.pool)
    for view in plain:
        yield View(view.knobs, functools.partial(_build, view.build))


def _build(build_pool: Callable[[Knobs], Any], knobs: Knobs) -> PoolIndicesProblem:
    return PoolIndicesProblem.build(build_pool(knobs))


SEARCH = Search(share=0.5, draw=draw, views=views)
