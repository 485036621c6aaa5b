"""The maxima and their indices, as plainly as they can be written."""

import itertools
from collections.abc import Mapping

import numpy as np

from nvlibs_test.core.arrays import Array
from nvlibs_test.ops.adaptive_pool import definition as adaptive
from nvlibs_test.ops.pool import definition as sliding
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.pool_indices.problem import PoolIndicesProblem


def definition(p: PoolIndicesProblem, arrays: Mapping[str, Array]) -> Array:
    """Where maxima tie, the index of any one is right. Here it is the first."""
    x, pool, result = np.asarray(arrays["x"], np.float64), p.pool, np.zeros(p.y.shape)
    axes = [
        list(
            sliding.windows(pool, n) if isinstance(pool, PoolProblem) else adaptive.windows(pool, n)
        )
        for n in range(x.ndim - 2)
    ]
    for plane, output in itertools.product(np.ndindex(x.shape[:2]), np.ndindex(p.y.shape[2:])):
        positions = list(itertools.product(*(axis[o][0] for axis, o in zip(axes, output))))
        # To argmax, a NaN is the greatest value.
        best = positions[np.argmax([x[plane + position] for position in positions])]
        index = np.ravel_multi_index(best, x.shape[2:])
        result[plane + output] = index if p.judged == "indices" else x[plane + best]
    return result
