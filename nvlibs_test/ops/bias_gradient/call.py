"""What a bias gradient's kernel receives."""

from dataclasses import dataclass

from nvlibs_test.core.arrays import Array
from nvlibs_test.ops.bias_gradient.problem import BiasGradientProblem


@dataclass(frozen=True)
class BiasGradientCall:
    """Set `db` to alpha * (the sum of `y` over batch and space) + beta * `db`, in place."""

    problem: BiasGradientProblem
    y: Array
    db: Array  # Shaped 1, K, 1...
    workspace: Array

    @property
    def result(self) -> Array:
        return self.db
