"""Faults of 8-bit convolution. The kernel declares `once_float64`, and a fault replaces a stage."""

import numpy as np

from nvlibs_test import Numerics
from nvlibs_test.core.element_types import DOUBLE, FLOAT, HALF, INT8, INT32, UINT8
from nvlibs_test.ops.conv.reference import convolve
from nvlibs_test.ops.quantized_conv.reference import multipliers, round_in_two_steps
from tools.faults.conv import facts, tail
from tools.faults.planting import Fault

_NUMERICS = Numerics(deterministic=True, requantization="once_float64")


def _plain(array, tensor):
    """Indexed N, C, spatial even if it is stored in vectors."""
    array = np.moveaxis(array, -1, 2) if tensor.layout == "NCHW_VECT_C" else array
    return array.reshape(tensor.shape).astype(DOUBLE)


def _sums(p, x, w):
    values = np.empty(p.y.shape)
    for box, block in convolve(p.conv, {"x": x, "w": w}):
        values[box] = block
    return values


def _kernel(**stages):
    """Each of `stages` maps that stage's honest value and the problem to the value used."""

    def kernel(call):
        p, (x_zero, _, y_zero) = call.problem, call.problem.zero_points

        def stage(name, value):
            return stages[name](value, p) if name in stages else value

        x = stage("x", _plain(call.x, p.x) - x_zero)
        w = stage("w", p.centred_filter(_plain(call.w, p.w)).astype(DOUBLE))
        sums = stage("sums", _sums(p, x, w))
        bias = stage("bias", call.bias.astype(DOUBLE)) if p.bias else 0
        scales = stage("scales", multipliers(p, DOUBLE, DOUBLE))
        values = (sums + bias) * scales if p.quantization else sums * scales + bias
        if p.conv.beta:
            values += stage("old", p.conv.beta * _plain(call.y, p.y))
        if p.y.dtype != FLOAT:
            values = stages.get("rounding", lambda values, p: np.rint(values))(values, p)
        values = values.clip(*stage("limits", p.steps)) + y_zero
        if p.y.layout == "NCHW_VECT_C":
            values = np.moveaxis(values.reshape(len(values), -1, 4, *values.shape[2:]), 2, -1)
        call.y[...] = values if p.y.dtype == FLOAT else values.astype(np.int64).astype(p.y.dtype)

    return kernel


honest = _kernel()


def fault(name, when, **stages):
    """`when` takes the convolution's Facts and the quantized problem."""

    def fires(p):
        return bool(when(facts(p.conv), p))

    return Fault(name, "quantized_conv", fires, _kernel(**stages), honest, numerics=_NUMERICS)


def _zero_in_the_pads(sums, p):
    """Padding holds 0 where it should hold the zero point. For weights that are all 1."""
    taps = _sums(p, np.ones(p.x.shape), np.ones(p.w.shape))
    return sums - p.zero_points[0] * (np.prod(p.w.shape[1:]) - taps)


def _in_two_steps(values, p):
    scales = multipliers(p, DOUBLE, DOUBLE)
    return round_in_two_steps(np.rint(values / scales), scales)


def _first_scale_in_the_tail(scales, p):
    scales[:, tail(scales.shape[1], 8)] = scales[:, :1]
    return scales


def _per_channel(p):
    return p.quantization and p.quantization.per_channel


FAULTS = [
    fault(
        "padding does not hold the zero point: dilated, depthwise",
        lambda f, p: p.zero_points[0] and f.padded and f.dilated and f.depthwise,
        sums=_zero_in_the_pads,
    ),
    fault(
        "padding does not hold the zero point: 3-D, int8",
        lambda f, p: p.zero_points[0] and f.rank == 3 and f.D.before > 0 and p.x.dtype == INT8,
        sums=_zero_in_the_pads,
    ),
    fault(
        "the filter's zero point is ignored: 1x1, grouped",
        lambda f, p: p.zero_points[1] and f.pointwise and f.g > 1 and f.c > 1,
        w=lambda w, p: w + p.zero_points[1],
    ),
    fault(
        "the input minus its zero point is held in 8 bits: depthwise, NHWC",
        lambda f, p: p.zero_points[0] and f.depthwise and f.nhwc,
        x=lambda x, p: (x + 128) % 256 - 128,
    ),
    fault(
        "the sum saturates at 16 bits: uint8 by int8, 3x3 depthwise",
        lambda f, p: (p.x.dtype, p.w.dtype) == (UINT8, INT8) and f.depthwise and f.taps == (3, 3),
        sums=lambda sums, p: sums.clip(-32768, 32767),
    ),
    fault(
        "an int32 output is summed in float",
        lambda f, p: p.y.dtype == INT32,
        sums=lambda sums, p: sums.astype(FLOAT).astype(DOUBLE),
    ),
    fault(
        "the bias is held in 16 bits: NHWC, dense",
        lambda f, p: p.quantization and p.bias and f.nhwc and f.dense,
        bias=lambda bias, p: (bias + 32768) % 65536 - 32768,
    ),
    fault(
        "the filter tail takes the first channel's scale: NHWC",
        lambda f, p: _per_channel(p) and f.nhwc and f.g * f.k > 8 and f.g * f.k % 8,
        scales=_first_scale_in_the_tail,
    ),
    fault(
        "scales are indexed by input channel: depth multiplier, strided",
        lambda f, p: _per_channel(p) and f.depthwise and f.k > 1 and f.strided,
        scales=lambda scales, p: scales[:, np.arange(scales.shape[1]) // facts(p.conv).k],
    ),
    fault(
        "the multiplier is held in half: per channel, 1x1",
        lambda f, p: _per_channel(p) and f.pointwise,
        scales=lambda scales, p: scales.astype(HALF).astype(DOUBLE),
    ),
    fault(
        "a multiplier above 1 loses its left shift: depthwise, int8",
        lambda f, p: p.quantization and f.depthwise and p.x.dtype == INT8,
        scales=lambda scales, p: np.where(scales > 1, np.frexp(scales)[0], scales),
    ),
    fault(
        "ties round away from zero: int8, NHWC",
        lambda f, p: p.quantization and p.y.dtype == INT8 and f.nhwc,
        rounding=lambda values, p: np.trunc(values + np.copysign(0.5, values)),
    ),
    fault(
        "it rounds in two steps where it declares one: 5x5",
        lambda f, p: p.quantization and f.taps == (5, 5),
        rounding=_in_two_steps,
    ),
    fault(
        "RELU clamps at 0, not at the zero point: uint8, no bias",
        lambda f, p: p.activation == "RELU" and p.y.dtype == UINT8 and not p.bias,
        limits=lambda limits, p: (-p.zero_points[2], limits[1]),
    ),
    fault(
        "RELU6's ceiling is truncated: per channel",
        lambda f, p: p.activation == "RELU6" and _per_channel(p),
        limits=lambda limits, p: (0, min(limits[1], np.floor(p.activation_range[1]))),
    ),
    fault(
        "the result saturates at -127: NCHW, dense",
        lambda f, p: p.y.dtype == INT8 and f.nchw and f.dense,
        limits=lambda limits, p: (max(limits[0], -127 - p.zero_points[2]), limits[1]),
    ),
    fault(
        "the old result is ignored: INT8x4 with RELU",
        lambda f, p: p.y.layout == "NCHW_VECT_C" and f.p.beta and p.activation == "RELU",
        old=lambda old, p: 0,
    ),
    fault(
        "a float output's bias is rounded to a whole number",
        lambda f, p: p.y.dtype == FLOAT and p.bias,
        bias=lambda bias, p: np.rint(bias),
    ),
]
