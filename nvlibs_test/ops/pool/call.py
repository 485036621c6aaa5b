"""What a pooling kernel receives."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from nvlibs_test.core.arrays import Array
from nvlibs_test.ops.pool.problem import PoolProblem

if TYPE_CHECKING:
    from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem


@dataclass(frozen=True)
class PoolCall:
    """Pool `x` into `y`. Going backward, `y` is the output gradient and `dx` takes the result."""

    problem: "PoolProblem | AdaptivePoolProblem"
    x: Array
    y: Array
    workspace: Array
    dx: Array | None = None  # Laid out as `x` is.

    @property
    def result(self) -> Array:
        """`y` or `dx`, by direction."""
        return getattr(self, self.problem.result_name)
