"""An integer convolution, as plainly as it can be written."""

from collections.abc import Mapping

import numpy as np

from nvlibs_test.core.arrays import Array
from nvlibs_test.core.element_types import is_integer
from nvlibs_test.ops.conv.definition import sums_of_products
from nvlibs_test.ops.quantized_conv.problem import QuantizedConvProblem


def definition(p: QuantizedConvProblem, arrays: Mapping[str, Array]) -> Array:
    """Rounds once, with ties to even. docs/operations.md has the other rules that libraries use."""
    values = {name: np.asarray(array, np.float64) for name, array in arrays.items()}
    x_zero, w_zero, y_zero = p.zero_points
    sums = sums_of_products(p.conv, {"x": values["x"] - x_zero, "w": values["w"] - w_zero})
    bias = values["bias"] if p.bias else 0
    if p.quantization:
        per_channel = np.reshape(p.quantization.multipliers, (-1, *[1] * len(p.conv.axes)))
        steps = per_channel * (sums + bias)
    else:
        old = p.conv.beta * values["y"] if p.conv.beta else 0
        steps = p.conv.alpha * sums + old + bias
    if is_integer(p.y.dtype):
        steps = np.rint(steps)
    return steps.clip(*p.steps) + y_zero
