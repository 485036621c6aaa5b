"""A convolution with a bias and an activation, as plainly as it can be written."""

from collections.abc import Mapping

import numpy as np

from nvlibs_test.core.arrays import Array
from nvlibs_test.ops.conv import definition as conv
from nvlibs_test.ops.fused_conv.problem import ACTIVATION_RANGES, FusedConvProblem


def definition(p: FusedConvProblem, arrays: Mapping[str, Array]) -> Array:
    result = conv.definition(p.conv, arrays)
    if p.bias:
        result += np.asarray(arrays["bias"], np.float64)
    return result.clip(*ACTIVATION_RANGES[p.activation])
