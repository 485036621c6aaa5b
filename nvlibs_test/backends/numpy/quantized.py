"""Integer convolution: the float algorithms form the sums exactly, and this scales them.

The two-step rule is done as fixed-point kernels do it, with a nudge and a mask, where the
reference uses closed forms.
"""

import dataclasses
import math

import numpy as np

from nvlibs_test.backends.adapter import Adapter
from nvlibs_test.backends.numpy.conv import convolve_with, method_named, require_room
from nvlibs_test.backends.refusals import require_known
from nvlibs_test.core.arrays import Array, from_vectors, module_of, to_vectors
from nvlibs_test.core.backend import Algorithm, Kernel, Numerics, Requantization
from nvlibs_test.core.element_types import DOUBLE, FLOAT, INT32
from nvlibs_test.core.problem import EMPTY
from nvlibs_test.ops.conv.call import ConvCall
from nvlibs_test.ops.conv.transposed import TRANSPOSED
from nvlibs_test.ops.fused_conv.activations import ACTIVATION_RANGES
from nvlibs_test.ops.quantized_conv.call import QuantizedConvCall
from nvlibs_test.ops.quantized_conv.problem import (
    FILTER_ZERO_POINTS,
    Quantization,
    QuantizedConvProblem,
)


class QuantizedConv(Adapter[QuantizedConvProblem]):
    problem_type = QuantizedConvProblem
    extensions = (TRANSPOSED, EMPTY, FILTER_ZERO_POINTS)

    def algorithms(self, problem: QuantizedConvProblem) -> list[Algorithm]:
        """One for each kind of rounding, named after it."""
        require_known(problem.activation, ACTIVATION_RANGES)
        require_room(problem.conv.ordinary)
        rules: list[Requantization] = ["once_float32"]
        if problem.quantization and problem.y.dtype != INT32:
            rules += ["two_step_float32", "two_step_float64"]
        return [
            Algorithm(rule, Numerics(deterministic=True, requantization=rule)) for rule in rules
        ]

    def prepare(self, problem: QuantizedConvProblem, algorithm: Algorithm) -> Kernel:
        def run(call: QuantizedConvCall) -> None:
            sums = centred(call)
            convolve_with(sums, method_named("implicit_gemm", sums), OutputStage(call, algorithm))
            if problem.y.layout == "NCHW_VECT_C":
                call.y[...] = to_vectors(sums.y)

        return run


def centred(call: QuantizedConvCall) -> ConvCall:
    """The convolution of x - zx and w - zw, summed in double. Its `y` is a copy if vectorized."""
    p = call.problem
    x, w, y = (
        from_vectors(array) if tensor.layout == "NCHW_VECT_C" else array
        for array, tensor in ((call.x, p.x), (call.w, p.w), (call.y, p.y))
    )
    x, w = x.astype(np.int16) - p.zero_points[0], p.centred_filter(w)
    return ConvCall(dataclasses.replace(p.conv, compute_dtype=DOUBLE), x, w, y, call.workspace)


class OutputStage:
    """Stores sums as `store` does for floats."""

    def __init__(self, call: QuantizedConvCall, algorithm: Algorithm) -> None:
        self._problem, self._bias = call.problem, call.bias
        self._rule = algorithm.numerics.requantization

    def __call__(self, y: Array, sums: Array, alpha: float, beta: float) -> None:
        p, xp = self._problem, module_of(y)
        values = sums.astype(np.int64).astype(INT32)
        if self._bias is not None and self._bias.dtype == INT32:
            values += self._bias
        if p.quantization and p.y.dtype != INT32:
            values = self._requantized(values, p.quantization)
        elif p.y.dtype != INT32:
            values = alpha * values.astype(FLOAT)
            if beta:
                values += beta * y.astype(FLOAT)
            if self._bias is not None:
                values += self._bias
            values = values if p.y.dtype == FLOAT else xp.rint(values)
        y[...] = (values.astype(DOUBLE).clip(*p.steps) + p.zero_points[2]).astype(y.dtype)

    def _requantized(self, sums: Array, q: Quantization) -> Array:
        xp = module_of(sums)
        real = np.float64 if self._rule == "two_step_float64" else np.float32
        scales = [real(q.input_scale) * real(s) / real(q.output_scale) for s in q.filter_scale]

        def per_channel(values: object) -> Array:
            return xp.asarray(np.array(values)).reshape(-1, *[1] * (sums.ndim - 2))

        if self._rule == "once_float32":
            return xp.rint(sums.astype(FLOAT) * per_channel(scales))
        mantissa, exponent = map(per_channel, zip(*map(_fixed_point, map(float, scales))))
        product = (sums.astype(np.int64) << xp.maximum(exponent, 0)) * mantissa
        nudged = product + xp.where(product >= 0, 1 << 30, 1 - (1 << 30))
        high = xp.sign(nudged) * (abs(nudged) >> 31)
        shift = xp.maximum(-exponent, 0)
        mask = (1 << shift) - 1
        return (high >> shift) + ((high & mask) > (mask >> 1) + (high < 0))


def _fixed_point(scale: float) -> tuple[int, int]:
    fraction, exponent = math.frexp(scale)
    mantissa = int(fraction * 2**31 + 0.5)
    return (mantissa // 2, exponent + 1) if mantissa == 2**31 else (mantissa, exponent)
