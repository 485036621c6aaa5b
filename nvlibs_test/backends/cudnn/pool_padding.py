"""Pooling geometry that cuDNN cannot take, applied to a padded copy of the input."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from nvlibs_test.backends.cudnn.padding import device_zeros, on_a_copy
from nvlibs_test.core.arrays import bits
from nvlibs_test.core.backend import Algorithm, Kernel, Unsupported
from nvlibs_test.core.emulation import overlap
from nvlibs_test.core.tensor import Tensor, inherited_layout
from nvlibs_test.core.window import Axis
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.pool.call import PoolCall
from nvlibs_test.ops.pool.problem import Bins, PoolProblem


@dataclass(frozen=True)
class RepaddedPooling:
    """`problem` as the library sees it: `inner`, with one fixed window and no ceil mode.

    Both constructors raise Unsupported if no such problem has the same windows.
    """

    problem: PoolProblem
    inner: PoolProblem

    @classmethod
    def symmetric(cls, given: PoolProblem | AdaptivePoolProblem) -> "RepaddedPooling":
        """For a library that takes one pad per axis."""
        problem = _sliding(given)
        return cls(problem, _with_one_pad(problem))

    @classmethod
    def uncropped(cls, given: PoolProblem | AdaptivePoolProblem) -> "RepaddedPooling":
        """For a library that takes any pads but negative ones. Ceil mode becomes more padding."""
        problem = _sliding(given)
        after = tuple(map(_trailing_pad, problem.axes, problem.y.shape[2:]))
        # Added padding would count towards this average, and what ceil mode overhangs must not.
        grows = any(new > given for new, given in zip(after, problem.pad_after))
        changes_divisors = grows and problem.mode == "avg_include_pad"
        if changes_divisors or min(*problem.pad_before, *problem.pad_after) < 0:
            return cls.symmetric(problem)
        return cls(problem, dataclasses.replace(problem, pad_after=after, ceil_mode=False))

    @property
    def _copies(self) -> bool:
        return self.inner.x is not self.problem.x

    def label(self, algorithm: Algorithm) -> Algorithm:
        """`algorithm`, saying what is done in its place."""
        return on_a_copy(algorithm) if self._copies else algorithm

    def wrap(self, kernel: Kernel, xp: Any) -> Kernel:
        """Turns a kernel for `inner` into one for `problem`."""
        if not self._copies:
            return kernel
        problem, inner = self.problem, self.inner
        before = [given - seen for given, seen in zip(problem.pad_before, inner.pad_before)]
        after = [
            min(seen.size - given.size - lead, given.after)  # What ceil mode overhangs is no data.
            for given, seen, lead in zip(problem.axes, inner.axes, before)
        ]
        plain, copied = overlap(problem.x.shape, before, after)
        x = device_zeros(xp, inner.x)
        dx = device_zeros(xp, inner.x) if problem.direction == "bwd" else None
        if problem.mode == "max":
            bits(x)[...] = xp.asarray(bits(np.array([-np.inf], x.dtype)))

        def run(call: PoolCall) -> None:
            result = call.result
            bits(x)[copied] = bits(call.x)[plain]
            if dx is not None:
                bits(dx)[copied] = bits(result)[plain]  # Its poison.
            kernel(dataclasses.replace(call, x=x, dx=dx))
            if dx is not None:
                bits(result)[...] = 0
                bits(result)[plain] = bits(dx)[copied]

        return run


def _sliding(problem: PoolProblem | AdaptivePoolProblem) -> PoolProblem:
    fixed = problem if isinstance(problem, PoolProblem) else problem.sliding
    if fixed is None:
        raise Unsupported("cuDNN pools with one fixed window, and none gives these adaptive bins")
    if any(axis.dilation > 1 and axis.taps > 1 for axis in fixed.axes):
        raise Unsupported("cuDNN's pooling has no dilation")
    return fixed


def _trailing_pad(axis: Axis, outputs: int) -> int:
    """The pad that gives `outputs` without ceil mode, which may add a window or drop one."""
    if axis.outputs == outputs:
        return axis.after
    return max(0, (outputs - 1) * axis.stride + axis.taps - axis.before - axis.size)


def _with_one_pad(problem: PoolProblem) -> PoolProblem:
    """The same windows with one pad per axis and no ceil mode, or Unsupported.

    Where that pad cannot give them, the result has an `x` of its own, which holds the padding.
    """
    sizes, pads = zip(
        *(
            _size_and_pad(problem, axis, bins, outputs)
            for axis, bins, outputs in zip(problem.axes, problem.bins, problem.y.shape[2:])
        )
    )
    x = problem.x
    if any(size is not None for size in sizes):
        spatial = (size or given for size, given in zip(sizes, x.shape[2:]))
        x = Tensor.build((*x.shape[:2], *spatial), x.dtype, inherited_layout(x))
    return dataclasses.replace(problem, x=x, pad_before=pads, pad_after=pads, ceil_mode=False)


def _size_and_pad(p: PoolProblem, axis: Axis, bins: Bins, outputs: int) -> tuple[int | None, int]:
    """The size is None if the axis needs no copy."""
    whole = bool((bins.divisor == axis.taps).all())
    span = (outputs - 1) * axis.stride + axis.taps
    uncropped = axis.before >= 0 and (
        axis.after >= 0 or span - axis.before <= axis.size + axis.after
    )
    same_count = axis._replace(after=axis.before).outputs == outputs
    if uncropped and same_count and (whole or p.mode != "avg_include_pad"):
        return None, axis.before
    if p.mode != "max" and not whole:
        raise Unsupported("cuDNN takes one pad per axis, and none gives this average's divisors")
    if p.direction == "bwd" and p.non_finite != "FINITE_ONLY" and not whole:
        raise Unsupported("these pads need a copy, whose -inf padding could take the gradient")
    return span, 0


def undocumented_pooling(problem: PoolProblem) -> str | None:
    """Says how a problem departs from what cuDNN promises to pool."""
    x, y = problem.x.layout, problem.y.layout
    if x != y or x == "strided":
        return f"cuDNN pools only some mixes of layouts ({x} x, {y} y)"
    if any(axis.before >= axis.taps for axis in problem.axes):
        return "a window sees only padding"
    return None
