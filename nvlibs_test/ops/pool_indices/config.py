"""Between a PoolingConfig with `indices: true` and its problems."""

from collections.abc import Sequence

from nvlibs_test.core.problem import Problem
from nvlibs_test.ops.adaptive_pool import config as adaptive
from nvlibs_test.ops.operation import Config, Fields
from nvlibs_test.ops.pool import config as sliding
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.pool_indices.problem import PoolIndicesProblem


def matches(config: Config) -> bool:
    return config.pooling.indices


def read(config: Config) -> Sequence[Problem]:
    """The gradient has no indices, so it stays the plain pooling's."""
    plain = adaptive.read(config) if adaptive.matches(config) else sliding.read(config)
    forward = PoolIndicesProblem.build(plain[0])
    return [forward if problem.direction == "fwd" else problem for problem in plain]


def write(p: PoolIndicesProblem) -> Fields:
    fields = sliding.write(p.pool) if isinstance(p.pool, PoolProblem) else adaptive.write(p.pool)
    return {**fields, "pooling": {**fields["pooling"], "indices": True}, "direction": "POOLING_FWD"}
