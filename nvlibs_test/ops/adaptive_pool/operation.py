"""Pooling to a stated output size: the record that the registry holds."""

from collections.abc import Iterator

from nvlibs_test.core.element_types import HALF
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.adaptive_pool import config
from nvlibs_test.ops.adaptive_pool.definition import definition
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.operation import Operation, Search
from nvlibs_test.ops.pool.call import PoolCall
from nvlibs_test.ops.pool.config import POOLING_CONFIG
from nvlibs_test.ops.pool.passes import passes
from nvlibs_test.ops.pool.problem import POOL_DIRECTIONS


def _samples() -> Iterator[AdaptivePoolProblem]:
    x = Tensor.build((2, 4, 7, 9), HALF, "NHWC")
    for direction in POOL_DIRECTIONS:
        yield AdaptivePoolProblem.build(x, (4,), direction)
        yield AdaptivePoolProblem.build(x, (4,), direction, mode="avg_exclude_pad")


def _search() -> Search[AdaptivePoolProblem]:
    from nvlibs_test.ops.adaptive_pool.search import SEARCH

    return SEARCH


ADAPTIVE_POOL: Operation[AdaptivePoolProblem] = Operation(
    problem_type=AdaptivePoolProblem,
    directions=POOL_DIRECTIONS,
    call_type=PoolCall,
    config_kind=POOLING_CONFIG,
    matches=config.matches,
    read=config.read,
    write=config.write,
    definition=definition,
    passes=passes,
    samples=_samples,
    search=_search,
)
