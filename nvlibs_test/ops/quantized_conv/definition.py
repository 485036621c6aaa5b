"""An integer convolution, as plainly as it can be written."""

from collections.abc import Mapping

import numpy as np

from nvlibs_test.core.arrays import Array
from nvlibs_test.core.element_types import is_integer
from nvlibs_test.ops.conv.definition import sums_of_products
from nvlibs_test.ops.quantized_conv.problem import QuantizedConvProblem


def definition(p: QuantizedConvProblem, arrays: Mapping[str, Array]) -> Array:
    """Rounds once, with ties to even. docs/quantized.md has the other rules that libraries use."""
    values = {name: np.asarray(array, np.float64) for name, array in arrays.items()}
    x_zero, w_zero, y_zero = p.zero_points
    x, per_channel = values["x"] - x_zero, (-1, *[1] * len(p.conv.axes))
    # The sum of x (w - zw), where zw may differ between the output's channels.
    sums = sums_of_products(p.conv, {"x": x, "w": values["w"]})
    window_sums = sums_of_products(p.conv, {"x": x, "w": np.ones(p.w.shape)})
    sums -= np.reshape(w_zero, per_channel) * window_sums
    bias = values["bias"] if p.bias else 0
    if p.quantization:
        steps = np.reshape(p.quantization.multipliers, per_channel) * (sums + bias)
    else:
        old = p.conv.beta * values["y"] if p.conv.beta else 0
        steps = p.conv.alpha * sums + old + bias
    if is_integer(p.y.dtype):
        steps = np.rint(steps)
    return steps.clip(*p.steps) + y_zero
