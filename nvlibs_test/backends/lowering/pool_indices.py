"""The steps for max pooling with indices: those of the plain pooling, with indices mapped back."""

import dataclasses
import math
from typing import Any

from nvlibs_test.backends.lowering.dialect import Dialect
from nvlibs_test.backends.lowering.pool import adaptive_steps, pool_steps
from nvlibs_test.backends.lowering.step import Step, Wrap
from nvlibs_test.core.arrays import Array, module_of
from nvlibs_test.core.backend import Kernel, Unsupported
from nvlibs_test.core.emulation import PADS
from nvlibs_test.core.problem import Problem
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.pool_indices.problem import PoolIndicesProblem


def indices_steps(problem: PoolIndicesProblem, dialect: Dialect) -> list[Step[Problem]]:
    pool: Any = problem.pool
    plain = (pool_steps if isinstance(pool, PoolProblem) else adaptive_steps)(pool, dialect)
    steps: list[Step[Problem]] = []
    for step in plain:
        inner: Any = step.problem
        if PADS in step.emulated:
            _require_copy_is_harmless(pool, dialect)
            if problem.judged == "indices":
                unpad = _from_the_copy(pool, inner)
                steps.append(Step(dataclasses.replace(problem, pool=pool), wrap=unpad))
        steps.append(dataclasses.replace(step, problem=dataclasses.replace(problem, pool=inner)))
        pool = inner
    return steps


def _require_copy_is_harmless(pool: PoolProblem, dialect: Dialect) -> None:
    if dialect.in_place:
        raise Unsupported(f"{dialect.library}'s pooling with indices cannot state these pads")
    if pool.non_finite != "FINITE_ONLY":
        raise Unsupported("these pads need a copy, whose -inf padding would tie with data")


def _from_the_copy(original: PoolProblem, copied: PoolProblem) -> Wrap:
    def wrap(kernel: Kernel, xp: Any) -> Kernel:
        return lambda call: _unpadded(kernel(call), original, copied)

    return wrap


def _unpadded(indices: Array, original: PoolProblem, copied: PoolProblem) -> Array:
    """Indices into the padded copy, as indices into the input. One that misses it becomes -1."""
    inside = (indices >= 0) & (indices < math.prod(copied.x.shape[2:]))
    result, step = 0, 1
    for axis, in_copy in zip(reversed(original.axes), reversed(copied.axes)):
        indices, position = divmod(indices, in_copy.size)
        position -= axis.before - in_copy.before
        inside &= (position >= 0) & (position < axis.size)
        result, step = result + position * step, step * axis.size
    return module_of(indices).where(inside, result, -1)
