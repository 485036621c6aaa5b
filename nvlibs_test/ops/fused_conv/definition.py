"""A convolution with a bias, a residual and an activation, as plainly as it can be written."""

import math
from collections.abc import Mapping

import numpy as np

from nvlibs_test.core.arrays import Array
from nvlibs_test.ops.conv import definition as conv
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem


def definition(p: FusedConvProblem, arrays: Mapping[str, Array]) -> Array:
    z = conv.definition(p.conv, arrays)
    if p.bias:
        z += np.asarray(arrays["bias"], np.float64)
    residual = np.asarray(arrays[p.residual_name], np.float64) if p.residual else 0
    return activation(p, z) + residual if p.residual_last else activation(p, z + residual)


def activation(p: FusedConvProblem, z: Array) -> Array:
    sigmoid = (1 + np.tanh(z / 2)) / 2
    if p.gelu_tanh:
        erf = np.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3))
    else:
        erf = np.vectorize(math.erf, [float])(z / math.sqrt(2))
    return {
        "NO_ACTIVATION": z,
        "RELU": np.maximum(z, 0),
        "RELU6": np.clip(z, 0, 6),
        "LEAKY_RELU": np.where(z < 0, p.activation_slope * z, z),
        "SIGMOID": sigmoid,
        "TANH": np.tanh(z),
        "GELU": z * (1 + erf) / 2,
        "SILU": z * sigmoid,
        "HARD_SWISH": z * np.clip(z + 3, 0, 6) / 6,
    }[p.activation]
