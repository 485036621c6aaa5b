"""A problem as the structs of depthwise.cl."""

import math
import struct

import numpy as np

from nvlibs_test.backends.opencl.tiles import depth_multiplier
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.element_types import INT8, INT32
from nvlibs_test.core.window import Axis
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.activations import ACTIVATION_RANGES, Activation
from nvlibs_test.ops.quantized_conv.problem import Quantization, QuantizedConvProblem


def geometry(problem: ConvProblem) -> bytes:
    """A 1-D problem gets one row."""
    down, across = (Axis(1, 1, 1, 1, 0, 0), *problem.axes)[-2:]
    steps = [
        step
        for tensor in (problem.x, problem.w, problem.y)
        for step in (tensor.strides[0], *(0, *tensor.strides[2:])[-2:])
    ]
    return longs(
        *(down.size, across.size, down.outputs, across.outputs),
        *(problem.y.shape[1], depth_multiplier(problem), down.taps, across.taps),
        *(down.stride, across.stride, down.dilation, across.dilation),
        *(down.before, across.before, problem.flip, *steps),
    )


def longs(*values: int) -> bytes:
    return struct.pack(f"{len(values)}q", *values)


def float_epilogue(problem: ConvProblem, activation: Activation) -> bytes:
    return np.array([problem.alpha, problem.beta, *ACTIVATION_RANGES[activation]], "f4").tobytes()


def byte_epilogue(problem: QuantizedConvProblem, q: Quantization) -> bytes:
    x_flip, w_flip = (128 if tensor.dtype == INT8 else 0 for tensor in (problem.x, problem.w))
    low, high = (int(step) + q.output_zero_point for step in problem.steps)
    return struct.pack(
        "8i",
        *(x_flip, q.input_zero_point + x_flip, w_flip, q.filter_zero_points[0] + w_flip),
        *(q.output_zero_point, low, high, q.per_channel),
    )


def fixed_point_scales(q: Quantization) -> Array:
    """Each multiplier, worked out in float32, as a 31-bit fraction and a right shift."""
    multipliers = np.float32(q.input_scale) * np.array(q.filter_scale, "f4")
    parts = map(math.frexp, multipliers / np.float32(q.output_scale))
    return np.array([(int(fraction * 2**31), -power) for fraction, power in parts], INT32)
