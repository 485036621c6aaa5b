"""What an integer convolution kernel receives."""

from dataclasses import dataclass

from nvlibs_test.core.arrays import Array
from nvlibs_test.ops.quantized_conv.problem import QuantizedConvProblem


@dataclass(frozen=True)
class QuantizedConvCall:
    """Set `y` to the integer convolution that QuantizedConvProblem defines, in place.

    An array in NCHW_VECT_C has one more axis: it is indexed N, C / 4, spatial, lane.
    """

    problem: QuantizedConvProblem
    x: Array
    w: Array
    y: Array
    workspace: Array
    bias: Array | None = None  # Shaped 1, K, 1...; int32, or float where alpha and beta apply.

    @property
    def result(self) -> Array:
        return self.y
