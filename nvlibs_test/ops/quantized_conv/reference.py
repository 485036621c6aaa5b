"""Integer convolution: the exact sums, and the rules that take a sum to steps of the output."""

from collections.abc import Mapping

import numpy as np

from nvlibs_test.core.arrays import Array, module_of
from nvlibs_test.core.element_types import DType
from nvlibs_test.ops.conv.reference import Blocks, convolve
from nvlibs_test.ops.quantized_conv.problem import QuantizedConvProblem


def integer_sums(problem: QuantizedConvProblem, operands: Mapping[str, Array]) -> Blocks:
    """The sums of (x - zx) (w - zw), in which padding holds zx. Float64 holds them exactly."""
    x = operands["x"].astype(np.int16) - problem.zero_points[0]
    return convolve(problem.conv, {"x": x, "w": problem.centred_filter(operands["w"])})


def multipliers(problem: QuantizedConvProblem, product: DType, quotient: DType) -> Array:
    """input_scale * filter_scale / output_scale, in these types and shaped as a bias. On the host.

    Without quantization it is alpha.
    """
    if q := problem.quantization:
        products = np.array(q.filter_scale, product) * np.array(q.input_scale, product)
        values = products.astype(quotient) / np.array(q.output_scale, quotient)
    else:
        values = np.array([problem.conv.alpha], quotient)
    shape = (1, problem.y.shape[1], *(1 for _ in problem.conv.stride))
    return np.resize(values, shape)


def round_once(sums: Array, scales: Array) -> Array:
    """One product in the type of `scales`, rounded to the nearest integer with ties to even."""
    xp = module_of(sums)
    return xp.rint(sums.astype(scales.dtype) * xp.asarray(scales)).astype(np.float64)


def round_in_two_steps(sums: Array, scales: Array) -> Array:
    """The fixed-point rule of Arm Compute Library and LiteRT, for scale = fraction * 2^exponent.

    The product with the 31-bit fraction is rounded with ties upward. The division by a power of
    two is then rounded with ties away from zero.
    """
    xp = module_of(sums)
    fraction, exponent = np.frexp(scales.astype(np.float64))
    mantissa = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
    carry = mantissa >> 31
    mantissa, exponent = xp.asarray(mantissa >> carry), xp.asarray(exponent + carry)
    left, right = xp.maximum(exponent, 0), xp.maximum(-exponent, 0)
    high = ((sums.astype(np.int64) << left) * mantissa + (1 << 30)) >> 31
    return (xp.sign(high) * ((abs(high) + ((1 << right) >> 1)) >> right)).astype(np.float64)
