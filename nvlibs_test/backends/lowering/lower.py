"""The one place where what a library lacks is done for it, and recorded for the row."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from nvlibs_test.backends.lowering import conv, layout, pool
from nvlibs_test.backends.lowering.dialect import AS_STATED, Dialect
from nvlibs_test.backends.lowering.pool_indices import indices_steps
from nvlibs_test.backends.lowering.scaling import scale
from nvlibs_test.backends.lowering.step import Step
from nvlibs_test.backends.lowering.store import store
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import Algorithm, Kernel
from nvlibs_test.core.emulation import FLIP, OFFSET, ROW_ORDER
from nvlibs_test.core.problem import Problem
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.pool_indices.problem import PoolIndicesProblem
from nvlibs_test.ops.quantized_conv.problem import QuantizedConvProblem

# An operation that is not listed has its alpha, beta and layouts emulated, and nothing else.
_STEPS: dict[type[Problem], Callable[[Any, Dialect], Sequence[Step[Problem]]]] = {
    ConvProblem: conv.conv_steps,
    FusedConvProblem: conv.fused_steps,
    QuantizedConvProblem: conv.quantized_steps,
    PoolProblem: pool.pool_steps,
    AdaptivePoolProblem: pool.adaptive_steps,
    PoolIndicesProblem: indices_steps,
}


@dataclass(frozen=True)
class Lowered:
    """A problem in a library's dialect, and the way there and back."""

    original: Problem
    dialect: Dialect
    steps: Sequence[Step[Problem]]  # From the case to the library.

    @property
    def problem(self) -> Problem:
        """As the library gets it."""
        return self.steps[-1].problem if self.steps else self.original

    @property
    def emulated(self) -> tuple[str, ...]:
        names = (name for step in self.steps for name in step.emulated)
        return tuple(sorted(names, key=ROW_ORDER.index))

    @property
    def guarded(self) -> bool:
        """Whether the library works on the case's guarded buffers alone."""
        return self.dialect.in_place and not any(step.copies for step in self.steps)

    def label(self, algorithm: Algorithm, copied: Collection[str] = ()) -> Algorithm:
        """`algorithm`, saying what is done in the library's place.

        `copied` names the operands that its kernel gets only after the library has copied them.
        """
        emulated = (*self.emulated, OFFSET) if self._loses_an_offset(copied) else self.emulated
        if self.guarded and not emulated:
            return algorithm
        return dataclasses.replace(
            algorithm,
            emulated=emulated + algorithm.emulated,
            guarded=self.guarded and algorithm.guarded,
        )

    def _loses_an_offset(self, copied: Collection[str]) -> bool:
        """Whether the kernel has an aligned array in place of one that the case misaligns."""
        moved = set(copied)
        if not self.dialect.in_place:
            moved |= {self.original.result_name, *(["w"] if FLIP in self.emulated else [])}
        restated = self.problem.tensors
        kept = {name for name, tensor in restated.items() if tensor.misalignment} - moved
        return any(t.misalignment and n not in kept for n, t in self.original.tensors.items())

    def wrap(self, kernel: Kernel, xp: Any) -> Kernel:
        """Turns a kernel for `problem` into one that writes the result of `original`.

        `kernel` gets a call of `problem`, with arrays of `xp` (NumPy or CuPy). It writes that
        call's result if the dialect is in place, and otherwise returns the values.
        """
        restated, in_place = self.problem, self.dialect.in_place
        if self.guarded and restated == self.original:
            return kernel

        def call_library(call: Any) -> Array | None:
            values = kernel(dataclasses.replace(call, problem=restated))
            return None if in_place else values

        wrapped: Kernel = call_library
        for step in reversed(self.steps):
            if step.wrap:
                wrapped = step.wrap(wrapped, xp)

        def run(call: Any) -> None:
            result, values = getattr(call, self.original.result_name), wrapped(call)
            if values is not None and values is not result:
                store(result, values)

        return run


def lower(problem: Problem, dialect: Dialect) -> Lowered:
    """Raises Unsupported if the problem cannot be stated in the dialect."""
    if dialect is AS_STATED:
        return Lowered(problem, dialect, ())
    if restate := _STEPS.get(type(problem)):
        return Lowered(problem, dialect, restate(problem, dialect))
    unscaled = scale(problem, dialect)
    return Lowered(problem, dialect, [unscaled, layout.repack(unscaled.problem, dialect)])
