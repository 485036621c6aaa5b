"""The bias gradient, as plainly as it can be written."""

from collections.abc import Mapping

import numpy as np

from nvlibs_test.core.arrays import Array
from nvlibs_test.ops.bias_gradient.problem import BiasGradientProblem


def definition(p: BiasGradientProblem, arrays: Mapping[str, Array]) -> Array:
    y = np.asarray(arrays["y"], np.float64)
    result = p.alpha * y.sum(axis=(0, *range(2, y.ndim)), keepdims=True)
    if p.beta:
        result += p.beta * np.asarray(arrays["db"], np.float64)
    return result
