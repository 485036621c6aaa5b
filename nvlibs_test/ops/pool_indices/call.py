"""What a kernel for max pooling with indices receives."""

from dataclasses import dataclass

from nvlibs_test.core.arrays import Array, module_of
from nvlibs_test.core.emulation import zeros
from nvlibs_test.ops.pool_indices.problem import PoolIndicesProblem


@dataclass(frozen=True)
class PoolIndicesCall:
    """Pool `x` into `y`, and write where each maximum lies into `indices`."""

    problem: PoolIndicesProblem
    x: Array
    y: Array
    indices: Array
    workspace: Array

    @classmethod
    def of(cls, problem: PoolIndicesProblem, **arrays: Array) -> "PoolIndicesCall":
        """`arrays` has only the result that this pass judges, so the other one is allocated."""
        other = "indices" if problem.judged == "y" else "y"
        spare = zeros(module_of(arrays["x"]), getattr(problem, other))
        return cls(problem, **arrays, **{other: spare})

    @property
    def result(self) -> Array:
        """The one of `y` and `indices` that this pass judges."""
        return getattr(self, self.problem.result_name)
