"""Pooling on a library that cannot take a problem's pads: the adapter pads, and the library none.

That also stands in for ceil mode, and for the kind of average that the library lacks.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from nvlibs_test.backends import emulation
from nvlibs_test.core.arrays import Array, convert, module_of
from nvlibs_test.core.backend import Unsupported, check_shape
from nvlibs_test.core.element_types import DOUBLE
from nvlibs_test.core.emulation import DIVISOR, PADS, padded, unpadded
from nvlibs_test.ops.pool.call import PoolCall
from nvlibs_test.ops.pool.problem import PoolProblem

ADAPTIVE = "adaptive"  # The adapter worked out the sliding window of an adaptive problem.


def emulated_pads(problem: PoolProblem) -> tuple[str, ...]:
    """What `run_unpadded` does in the library's place. Raises Unsupported."""
    if problem.direction == "bwd" and problem.non_finite != "FINITE_ONLY":
        raise Unsupported("the library lacks these pads, and padding with -inf would tie with data")
    rescaled = problem.mode != "max" and any(
        (bins.divisor != taps).any() for bins, taps in zip(problem.bins, problem.window)
    )
    return (PADS, DIVISOR) if rescaled else (PADS,)


def run_unpadded(
    call: PoolCall, problem: PoolProblem, library: Callable[[Array, Array | None], Array]
) -> None:
    """`library(x, dy)` pools with no pads and no ceil mode; given `dy`, it returns the gradient."""
    kept = [max(0, axis.size + min(0, axis.after)) for axis in problem.axes]
    before = problem.pad_before
    after = [
        (outputs - 1) * axis.stride + axis.reach - axis.before - size
        for axis, outputs, size in zip(problem.axes, problem.y.shape[2:], kept)
    ]
    data = call.x[(..., *map(slice, kept))]
    x = padded(data, before, after, -math.inf if problem.mode == "max" else 0)
    if problem.direction == "fwd":
        y = library(x, None)
        check_shape(y, problem.y.shape)
        emulation.store(call.y, _rescaled(y, problem))
        return
    dx = unpadded(library(x, _rescaled(call.y, problem)), before, after, data.shape)
    cropped = [axis.size - size for axis, size in zip(problem.axes, kept)]
    emulation.store(call.dx, padded(dx, [0] * len(kept), cropped))


def _rescaled(y: Array, problem: PoolProblem) -> Array:
    """From a division by the whole window to one by the problem's divisor."""
    if DIVISOR not in emulated_pads(problem):
        return y
    xp, result = module_of(y), module_of(y).empty_like(y)
    divisors = functools.reduce(np.multiply.outer, (bins.divisor for bins in problem.bins))
    emulation.store(result, convert(y, DOUBLE) * xp.asarray(math.prod(problem.window) / divisors))
    return result
