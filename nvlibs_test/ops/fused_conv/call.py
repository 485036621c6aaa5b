"""What a fused convolution kernel receives."""

from dataclasses import dataclass

from nvlibs_test.core.arrays import Array
from nvlibs_test.ops.conv.call import ConvCall
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem


@dataclass(frozen=True)
class FusedConvCall:
    """Set `y` to activation(alpha * convolution + beta * y + bias + residual), in place.

    With the problem's `residual_last`, the residual is added after the activation.
    """

    problem: FusedConvProblem
    x: Array
    w: Array
    y: Array
    workspace: Array
    bias: Array | None = None  # Shaped 1, K, 1..., in y's type.
    residual: Array | None = None  # In y's shape and type. It may be `x` itself.

    def __post_init__(self) -> None:
        if self.problem.residual_is_input and self.residual is None:
            object.__setattr__(self, "residual", self.x)

    @property
    def result(self) -> Array:
        return self.y

    @property
    def conv(self) -> ConvCall:
        """The convolution alone, on the same arrays."""
        return ConvCall(self.problem.conv, self.x, self.w, self.y, self.workspace)
