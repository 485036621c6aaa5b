"""Precision or range that the case asks for and the kernel does not keep."""

import numpy as np

from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, FLOAT, HALF
from tools.faults.conv import altered, fault, finish, sums
from tools.honest_kernels import tf32

_MAX_PARTS = 64


def _operands(narrow):
    def kernel(call):
        with np.errstate(all="ignore"):
            narrowed = {name: narrow(getattr(call, name)) for name in call.problem.operands}
        finish(call, sums(call, **narrowed))

    return kernel


def _through(dtype):
    return lambda array, f=None: array.astype(dtype).astype(DOUBLE)


def _partial_sums(dtype, name, axis):
    """Adds the shares of slices of one operand's axis to a total of `dtype`."""

    def kernel(call):
        operand = getattr(call, name)
        total, size = np.zeros(call.result.shape, dtype), operand.shape[axis]
        for part in np.array_split(np.arange(size), min(size, _MAX_PARTS)):
            index = (slice(None),) * (axis % operand.ndim) + (part,)
            share = np.zeros(operand.shape, DOUBLE)
            share[index] = operand[index]
            with np.errstate(all="ignore"):
                total = (total.astype(DOUBLE) + sums(call, **{name: share})).astype(dtype)
        finish(call, total.astype(DOUBLE))

    return kernel


def _flushed(array):
    return np.where(abs(array) < 2.0**-14, 0, array.astype(DOUBLE))


def _truncated_twice(values, f):
    """To seven bits of mantissa and then one fewer, as a shift by 17 does."""
    return (values.astype(FLOAT).view(np.uint32) >> 17 << 17).view(FLOAT)


def _pseudo_half(f):
    return f.half and f.p.compute_dtype == FLOAT


FAULTS = [
    fault(
        "undeclared TF32: float NHWC, channels and filters multiples of 8",
        lambda f: f.float and f.nhwc and f.c % 8 == f.k % 8 == 0,
        _operands(tf32),
    ),
    fault(
        "TF32 in spite of FMA_MATH: 1x1",
        lambda f: f.float and f.pointwise and f.p.math_type == "FMA_MATH",
        _operands(tf32),
    ),
    fault(
        "undeclared TF32 on long sums only: over 2,048 terms",
        lambda f: f.float and f.terms > 2048 and f.fwd,
        _operands(tf32),
    ),
    fault(
        "float operands pass through bfloat16: 3-D data gradient",
        lambda f: f.float and f.rank == 3 and f.bwd_data,
        _operands(_through(BFLOAT16)),
    ),
    fault(
        "double operands pass through float: dilated depthwise",
        lambda f: f.double and f.depthwise and f.dilated,
        _operands(_through(FLOAT)),
    ),
    fault(
        "double sums pass through float: strided filter gradient",
        lambda f: f.double and f.bwd_filter and f.strided,
        altered("result", _through(FLOAT)),
    ),
    fault(
        "half operands pass through bfloat16: NCHW, grouped",
        lambda f: _pseudo_half(f) and f.nchw and f.g > 1,
        _operands(_through(BFLOAT16)),
    ),
    fault(
        "bfloat16 operands pass through half, losing range: NHWC",
        lambda f: f.bfloat16 and f.nhwc and f.fwd,
        _operands(_through(HALF)),
    ),
    fault(
        "the channel tail passes through half: float",
        lambda f: f.float and f.fwd and f.c > 16 and f.c % 16,
        altered("x", lambda x, f: np.concatenate([x[:, :-1], _through(HALF)(x[:, -1:])], 1)),
    ),
    fault(
        "half is summed in half: forward, over 256 channels",
        lambda f: _pseudo_half(f) and f.fwd and f.c > 256,
        _partial_sums(HALF, "w", 1),
    ),
    fault(
        "each image's share is added in bfloat16: NHWC filter gradient",
        lambda f: f.bfloat16 and f.bwd_filter and f.nhwc and f.n > 1,
        _partial_sums(BFLOAT16, "y", 0),
    ),
    fault(
        "each column of taps is added in half: strided data gradient",
        lambda f: _pseudo_half(f) and f.bwd_data and f.W.taps > f.W.stride > 1,
        _partial_sums(HALF, "w", -1),
    ),
    fault(
        "a float result passes through the operands' half",
        lambda f: f.fwd and f.p.x.dtype == HALF and f.p.y.dtype == FLOAT,
        altered("y", _through(HALF)),
    ),
    fault(
        "a sum in double is done in float",
        lambda f: f.float and f.p.compute_dtype == DOUBLE and f.fwd,
        _partial_sums(FLOAT, "w", 1),
    ),
    fault(
        "subnormal half results are flushed to zero: NHWC",
        lambda f: _pseudo_half(f) and f.nhwc and f.fwd,
        altered("y", lambda y, f: _flushed(y)),
    ),
    fault(
        "subnormal half operands are flushed to zero: filter gradient",
        lambda f: _pseudo_half(f) and f.bwd_filter,
        _operands(_flushed),
    ),
    fault(
        "results saturate at half's largest value: bfloat16 data gradient",
        lambda f: f.bfloat16 and f.bwd_data,
        altered("x", lambda x, f: x.clip(-65504, 65504)),
    ),
    fault(
        "bfloat16 results lose a bit and are truncated: depthwise",
        lambda f: f.bfloat16 and f.depthwise and f.fwd,
        altered("y", _truncated_twice),
    ),
    fault(
        "a fused ReLU is left on: 1x1, half, NHWC",
        lambda f: f.fwd and f.pointwise and f.half and f.nhwc,
        altered("y", lambda y, f: np.maximum(y, 0)),
    ),
    fault(
        "the result is all zeros: true half, 3-D filter gradient",
        lambda f: f.p.compute_dtype == HALF and f.rank == 3 and f.bwd_filter,
        altered("w", lambda w, f: 0 * w),
    ),
]
