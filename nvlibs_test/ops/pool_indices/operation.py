"""Max pooling with indices: the record that the registry holds."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from nvlibs_test.core.element_types import HALF
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.operation import Operation, Search
from nvlibs_test.ops.pool.config import POOLING_CONFIG
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.pool_indices import config
from nvlibs_test.ops.pool_indices.call import PoolIndicesCall
from nvlibs_test.ops.pool_indices.definition import definition
from nvlibs_test.ops.pool_indices.passes import passes
from nvlibs_test.ops.pool_indices.problem import PoolIndicesProblem

if TYPE_CHECKING:
    from nvlibs_test.sampling.family import Family


def _samples() -> Iterator[PoolIndicesProblem]:
    x = Tensor.build((2, 3, 5, 6), HALF, "NHWC")
    yield PoolIndicesProblem.build(
        PoolProblem.build(x, (3, 2), pad=(1, 1), dilation=(1, 2), non_finite="INFINITIES_AND_NAN")
    )
    yield PoolIndicesProblem.build(AdaptivePoolProblem.build(x, (3, 4)))


def _families() -> Sequence["Family"]:
    from nvlibs_test.ops.pool_indices.families import FAMILY

    return [FAMILY]


def _search() -> Search[PoolIndicesProblem]:
    from nvlibs_test.ops.pool_indices.search import SEARCH

    return SEARCH


# Its `read` also gives the gradient's problem, which is of another operation.
POOL_INDICES: Operation[Any] = Operation[Any](
    problem_type=PoolIndicesProblem,
    directions=("fwd",),
    call_type=PoolIndicesCall.of,
    config_kind=POOLING_CONFIG,
    matches=config.matches,
    read=config.read,
    write=config.write,
    definition=definition,
    passes=passes,
    samples=_samples,
    families=_families,
    search=_search,
)
