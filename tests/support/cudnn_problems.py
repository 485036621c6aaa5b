"""Problems that reach each branch of the adapters, and a direct way to run one."""

import sys

import numpy as np

from nvlibs_test.checks.memory import tensor_view
from nvlibs_test.core.arrays import bits
from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, FLOAT, HALF, INT8, UINT8
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.conv.call import ConvCall
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.conv.reference import convolve
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.quantized_conv.problem import QuantizedConvProblem


def problem(direction="fwd", x=(2, 4, 7, 6), w=(6, 4, 3, 2), dtype=FLOAT, layout="NCHW", **rest):
    w_layout = rest.pop("w_layout", layout if isinstance(layout, str) else "NCHW")
    w = Tensor.build(w, rest.pop("w_dtype", dtype), w_layout)
    return ConvProblem.build(Tensor.build(x, dtype, layout), w, direction, **rest)


VARIANTS = {
    "plain": {},
    "flipped": {"flip": True},
    "geometry": {"pad": (2, 1), "stride": (2, 1), "dilation": (1, 2)},
    "groups": {"w": (6, 2, 3, 2), "groups": 2},
    "scaled": {"alpha": -2, "beta": 0.5},
    "scaled double": {"alpha": -2, "beta": 0.5, "dtype": DOUBLE},
    "half NHWC": {"dtype": HALF, "layout": "NHWC"},
    "true half": {"dtype": HALF, "compute_dtype": HALF, "alpha": 2},
    "bfloat16": {"dtype": BFLOAT16},
    "gaps": {"layout": (400, 90, 12, 2)},
    "1-D": {"x": (2, 4, 9), "w": (6, 4, 3), "pad": (1,), "stride": (2,), "dilation": (2,)},
    "1-D NHWC": {"x": (2, 4, 9), "w": (6, 4, 3), "layout": "NHWC"},
    "3-D": {"x": (1, 2, 4, 5, 6), "w": (3, 2, 2, 3, 1), "pad": (1, 0, 0), "stride": (1, 1, 2)},
    "unequal pads": {"pad": (0, 2), "pad_after": (1, 1), "layout": "NHWC"},
    "crop": {"pad": (-1, 1), "pad_after": (2, -2)},
    "crop with beta": {"pad": (-2, -1), "alpha": 2, "beta": -0.5, "dtype": BFLOAT16},
    "crop of everything": {"pad": (-8, 0), "pad_after": (5, 0), "beta": 2},
    "crop of everything but padding": {"pad": (9, 0), "pad_after": (-8, 0)},
}


def fused(bias=True, activation="RELU", **rest):
    return FusedConvProblem.build(problem(**rest), bias=bias, activation=activation)


FUSED_VARIANTS = {
    "bias and RELU": {},
    "bias alone": {"activation": "NO_ACTIVATION", "layout": "NHWC"},
    "RELU alone": {"bias": False, "dtype": HALF},
    "scaled": {"alpha": -2, "beta": 0.5, "dtype": DOUBLE},
    "1-D NHWC": VARIANTS["1-D NHWC"],
    "3-D": VARIANTS["3-D"],
    "unequal pads": VARIANTS["unequal pads"],
}


def integer(bias=False, activation="NO_ACTIVATION", quantization=None, **rest):
    defaults = {"x": (2, 8, 7, 6), "w": (12, 8, 3, 2), "dtype": INT8, "layout": "NHWC"}
    conv = problem(**defaults | {"alpha": 0.003} | rest)
    return QuantizedConvProblem.build(
        conv, bias=bias, activation=activation, quantization=quantization
    )


VECTORS = {"layout": "NCHW_VECT_C"}
INTEGER_VARIANTS = {
    "int8": {"pad": (1, 1), "stride": (2, 1)},
    "int8 to float": {"y_dtype": FLOAT, "beta": 0.5},
    "uint8": {"dtype": UINT8, "w_dtype": INT8, "y_dtype": INT8},
    "int8 fused": {"bias": True, "activation": "RELU", "beta": -0.5},
    "int8x4": VECTORS,
    "int8x4 to float": VECTORS | {"y_dtype": FLOAT},
    "int8x4 bias": VECTORS | {"bias": True},
    "int8x4 RELU": VECTORS | {"activation": "RELU"},
    "int8x4 1-D": VECTORS | {"x": (2, 8, 9), "w": (4, 8, 3)},
    "int8x4 unequal pads": VECTORS | {"pad": (0, -1), "pad_after": (1, 2)},
}


def pooling(direction="fwd", x=(2, 3, 9, 8), window=(3, 2), dtype=FLOAT, layout="NCHW", **rest):
    x = Tensor.build(x, dtype, layout)
    if "output_size" in rest:
        return AdaptivePoolProblem.build(x, direction=direction, **rest)
    return PoolProblem.build(x, window, direction, **rest)


INCLUDE, EXCLUDE = {"mode": "avg_include_pad"}, {"mode": "avg_exclude_pad"}
# Those that go to the library as they are, and those that need a padded copy.
POOL_VARIANTS = {
    "max": {"pad": (1, 0), "stride": (2, 1)},
    "max half NHWC": {"dtype": HALF, "layout": "NHWC"},
    "max with NaN": {"non_finite": "INFINITIES_AND_NAN", "stride": (2, 2)},
    "max 1-D": {"x": (2, 3, 9), "window": (4,), "stride": (3,), "pad": (2,), "dtype": DOUBLE},
    "include": INCLUDE | {"pad": (2, 1), "stride": (1, 3), "dtype": BFLOAT16},
    "exclude": EXCLUDE | {"pad": (2, 1), "layout": (400, 120, 12, 1)},
    "exclude 3-D": EXCLUDE | {"x": (1, 2, 4, 5, 6), "window": (2, 3, 1), "pad": (1, 1, 0)},
    "a trailing pad that no window reaches": EXCLUDE | {"stride": (3, 2), "pad_after": (2, 1)},
    "ceil mode that adds nothing": {"stride": (3, 2), "ceil_mode": True},
    "adaptive max": {"output_size": (4, 2)},
    "fixed window": EXCLUDE | {"output_size": (5, 3), "rule": "FIXED_WINDOW"},
}
COPIED_POOL_VARIANTS = {
    "max SAME": {"padding": "SAME", "dtype": BFLOAT16, "layout": "NHWC"},
    "max ceil mode": {"stride": (4, 1), "pad": (0, 1), "ceil_mode": True},
    "max crop": {"pad": (-1, 1), "pad_after": (-2, 0), "stride": (2, 1), "ceil_mode": True},
    "include unequal pads": INCLUDE | {"pad": (0, 1), "pad_after": (2, 1)},
    "exclude crop": EXCLUDE | {"pad": (-2, 1), "pad_after": (-1, 1)},
}


def named(algorithms, suffix):
    (found,) = (algorithm for algorithm in algorithms if algorithm.name.endswith(suffix))
    return found


def run(backend, problem, algorithm):
    """Runs on small integers. Returns the result and what it should be."""
    xp, rng = sys.modules["cupy"], np.random.default_rng(0)
    host, device = {}, {}
    for name in "xwy":
        tensor = getattr(problem, name)
        host[name] = rng.integers(-2, 3, tensor.shape).astype(float)
        start = host[name] * (np.nan if name == problem.result_name and not problem.beta else 1)
        device[name] = tensor_view(xp.empty(tensor.nbytes, np.uint8), 0, tensor)
        bits(device[name])[...] = xp.asarray(bits(start.astype(tensor.dtype)))
    call = ConvCall(problem, **device, workspace=xp.empty(algorithm.workspace_bytes, np.uint8))
    backend.prepare(problem, algorithm)(call)

    expected = problem.beta * host[problem.result_name]
    for box, values in convolve(problem, host):
        expected[box] += problem.alpha * values
    return bits(call.result).get().view(problem.result.dtype).astype(float), expected
