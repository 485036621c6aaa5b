"""Pooling under a sliding window: the record that the registry holds."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from nvlibs_test.core.element_types import HALF
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.operation import Operation, Search
from nvlibs_test.ops.pool import config
from nvlibs_test.ops.pool.call import PoolCall
from nvlibs_test.ops.pool.conventions import convention_notes
from nvlibs_test.ops.pool.definition import definition
from nvlibs_test.ops.pool.passes import passes
from nvlibs_test.ops.pool.problem import POOL_DIRECTIONS, PoolProblem

if TYPE_CHECKING:
    from nvlibs_test.sampling.family import Family


def _samples() -> Iterator[PoolProblem]:
    x = Tensor.build((2, 4, 7, 9), HALF, "NHWC")
    for direction in POOL_DIRECTIONS:
        yield PoolProblem.build(x, (3, 2), direction, pad=(1, 1), non_finite="INFINITIES_AND_NAN")
        yield PoolProblem.build(x, (3, 2), direction, mode="avg_exclude_pad", pad=(1, 1))


def _families() -> Sequence["Family"]:
    from nvlibs_test.ops.pool.families import pooling, state

    return [pooling.FAMILY, state.FAMILY]


def _search() -> Search[PoolProblem]:
    from nvlibs_test.ops.pool.search import SEARCH

    return SEARCH


POOL: Operation[PoolProblem] = Operation(
    problem_type=PoolProblem,
    directions=POOL_DIRECTIONS,
    call_type=PoolCall,
    config_kind=config.POOLING_CONFIG,
    matches=lambda config: True,
    read=config.read,
    write=config.write,
    definition=definition,
    passes=passes,
    samples=_samples,
    families=_families,
    search=_search,
    failure_notes=convention_notes,
)
