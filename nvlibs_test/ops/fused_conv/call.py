"""What a fused convolution kernel receives."""

from dataclasses import dataclass

from nvlibs_test.core.arrays import Array
from nvlibs_test.ops.conv.call import ConvCall
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem


@dataclass(frozen=True)
class FusedConvCall:
    """Set `y` to activation(alpha * convolution + beta * y + bias), in place."""

    problem: FusedConvProblem
    x: Array
    w: Array
    y: Array
    workspace: Array
    bias: Array | None = None  # Shaped 1, K, 1..., in y's type.

    @property
    def result(self) -> Array:
        return self.y

    @property
    def conv(self) -> ConvCall:
        """The convolution alone, on the same arrays."""
        return ConvCall(self.problem.conv, self.x, self.w, self.y, self.workspace)
