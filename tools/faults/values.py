"""Faults that only special values or empty tensors show, and stores that do not round to nearest.

`standard` catches `FAULTS`. Only `special` asks for what `POLICIES` depart from.
"""

import dataclasses

import numpy as np

from nvlibs_test.backends.lowering.store import store
from nvlibs_test.core.arrays import bits
from nvlibs_test.core.backend import check_shape
from nvlibs_test.core.element_types import DOUBLE, FLOAT, FORMATS
from nvlibs_test.core.problem import EMPTY
from nvlibs_test.ops.conv.definition import sums_of_products
from nvlibs_test.ops.fused_conv.activations import ACTIVATION_RANGES
from nvlibs_test.ops.pool.definition import definition as pooled
from tools.faults.conv import altered, fault, finish, honest, sums
from tools.faults.planting import Fault


def store_towards_zero(result, values):
    with np.errstate(all="ignore"):
        result[...] = values
        bits(result)[abs(result.astype(DOUBLE)) > abs(values)] -= 1


def truncating_store(call):
    values = call.alpha * sums(call).astype(DOUBLE)
    if call.beta:
        values += call.beta * call.result.astype(DOUBLE)
    store_towards_zero(call.result, values)


def _truncated_from_double(call):
    wide = dataclasses.replace(call.problem, compute_dtype=DOUBLE)
    truncating_store(dataclasses.replace(call, problem=wide))


def _times_zero(neighbour):
    """Adds 0 times the sums over `neighbour(x)`, as a filter that is padded with zeros does."""

    def kernel(call):
        with np.errstate(all="ignore"):
            finish(call, sums(call) + 0 * sums(call, x=neighbour(call.x.astype(DOUBLE))))

    return kernel


def _last_channel(x):
    x[:, :-1] = 0
    return x


def _skipping_zero_images(call):
    blank = ~call.x.reshape(len(call.x), -1).any(axis=1)
    old = call.y[blank]
    honest(call)
    call.y[blank] = old


def _stopping_at_a_zero_channel(x, f):
    used = np.moveaxis(x, 1, 0).reshape(x.shape[1], -1).any(axis=1)
    x[:, ~np.logical_and.accumulate(used)] = 0
    return x


def _normalized(x, f):
    peaks = abs(np.nan_to_num(x, posinf=1, neginf=1)).max(tuple(range(1, x.ndim)), keepdims=True)
    return x / peaks * peaks


def _fused(activate=np.clip, bias_of=lambda call: call.bias):
    def kernel(call):
        wide = np.array(call.y, DOUBLE)
        store(wide, sums(call.conv), *call.problem.scaling)
        if call.problem.bias:
            wide += bias_of(call).astype(DOUBLE)
        store(call.y, activate(wide, *ACTIVATION_RANGES[call.problem.activation]))

    return kernel


def _bias_of_nonzero_images(call):
    return call.bias * call.x.any(axis=tuple(range(1, call.x.ndim)), keepdims=True)


def _clamps(p):
    return p.activation in ACTIVATION_RANGES and not p.residual


def _nothing_summed(call):
    store(call.result, np.zeros(call.result.shape), *call.problem.scaling)


def _at_least_one_output(call):
    check_shape(np.zeros([max(1, size) for size in call.y.shape]), call.y.shape)


def _empty(name, operation, when, faulty):
    def meets(p):
        return p.is_empty and when(p)

    return Fault(name, operation, meets, faulty, _nothing_summed, extensions=(EMPTY,))


def _average(call):
    return pooled(call.problem, {"x": call.x})


def _flushed(array, dtype):
    return np.where(abs(array) < FORMATS[dtype].smallest_normal, 0, array)


def _scaled_after_rounding(call):
    with np.errstate(all="ignore"):
        finish(call, sums(call).astype(call.result.dtype))


def _dilated_with_zeros(call):
    p = call.problem
    w = np.zeros((*p.w.shape[:2], *(axis.reach for axis in p.axes)))
    w[(..., *(slice(None, None, step) for step in p.dilation))] = call.w
    filled = dataclasses.replace(p.w, shape=w.shape)
    dense = dataclasses.replace(p, w=filled, dilation=(1,) * len(p.axes))
    with np.errstate(all="ignore"):
        finish(call, sums_of_products(dense, {"x": call.x, "w": w}))


FAULTS = [
    fault(
        "a NaN in the input is read as 0: float NCHW",
        lambda f: f.fwd and f.float and f.nchw and f.p.non_finite != "FINITE_ONLY",
        altered("x", lambda x, f: np.where(np.isnan(x), 0, x)),
    ),
    fault(
        "a NaN in the output gradient is read as 0: half data gradient",
        lambda f: f.bwd_data and f.half and f.p.non_finite != "FINITE_ONLY",
        altered("y", lambda y, f: np.where(np.isnan(y), 0, y)),
    ),
    fault(
        "a NaN in the result is stored as 0: depthwise filter gradient",
        lambda f: f.bwd_filter and f.depthwise and f.p.non_finite != "FINITE_ONLY",
        altered("w", lambda w, f: np.where(np.isnan(w), 0, w)),
    ),
    fault(
        "an infinity in the filter loses its sign: bfloat16",
        lambda f: f.fwd and f.bfloat16 and f.p.non_finite != "FINITE_ONLY",
        altered("w", lambda w, f: np.where(np.isinf(w), np.inf, w)),
    ),
    fault(
        "0 times infinity: a filter 3 wide is padded to 4 taps",
        lambda f: f.fwd and f.nchw and f.W.taps == 3 and f.p.non_finite != "FINITE_ONLY",
        _times_zero(lambda x: np.roll(x, -1, -1)),
    ),
    fault(
        "0 times infinity: the channel tail is filled with copies of the last channel",
        lambda f: f.fwd and f.nhwc and f.dense and f.c % 8 and f.p.non_finite != "FINITE_ONLY",
        _times_zero(_last_channel),
    ),
    fault(
        "an image of zeros is skipped, and its output left unwritten",
        lambda f: f.fwd and f.float and f.p.special_data == "ZERO_SLICES",
        _skipping_zero_images,
    ),
    fault(
        "the sum stops at the first channel of zeros: NHWC",
        lambda f: f.fwd and f.nhwc and f.p.special_data == "ZERO_SLICES",
        altered("x", _stopping_at_a_zero_channel),
    ),
    fault(
        "each image is divided by its largest value, even if that is 0: half",
        lambda f: f.fwd and f.half and f.p.special_data == "ZERO_SLICES",
        altered("x", _normalized),
    ),
    Fault(
        "an image of zeros gets no bias",
        "fused_conv",
        lambda p: p.bias and _clamps(p) and p.conv.special_data == "ZERO_SLICES",
        _fused(bias_of=_bias_of_nonzero_images),
        _fused(),
    ),
    _empty(
        "an empty batch returns early, and leaves the filter gradient unwritten",
        "conv",
        lambda p: p.direction == "bwd_filter" and not p.beta,
        lambda call: None,
    ),
    _empty(
        "an empty batch clears the filter gradient in spite of beta",
        "conv",
        lambda p: p.direction == "bwd_filter" and p.beta,
        lambda call: call.w.fill(0),
    ),
    _empty(
        "the output's size is rounded towards zero, so an empty one gets one element",
        "pool",
        lambda p: p.direction == "fwd" and p.x.size,
        _at_least_one_output,
    ),
    fault("the store rounds towards zero: half", lambda f: f.half and f.fwd, truncating_store),
    fault(
        "the store rounds towards zero: bfloat16 NHWC depthwise data gradient",
        lambda f: f.bfloat16 and f.nhwc and f.depthwise and f.bwd_data,
        truncating_store,
    ),
    fault(
        "the store rounds towards zero: bfloat16 filter gradient",
        lambda f: f.bfloat16 and f.bwd_filter,
        truncating_store,
    ),
    fault(
        "the store rounds towards zero: float under FMA_MATH",
        lambda f: f.p.result.dtype == FLOAT and f.p.math_type == "FMA_MATH",
        _truncated_from_double,
    ),
    Fault(
        "the store rounds towards zero: 16-bit average",
        "pool",
        lambda p: p.direction == "fwd" and p.mode != "max" and p.x.dtype.itemsize == 2,
        lambda call: store_towards_zero(call.y, _average(call)),
        lambda call: store(call.y, _average(call)),
    ),
]

# By the field of Numerics that declares each.
POLICIES = {
    "spreads_nan": fault(
        "a dilated filter is filled out with zeros",
        lambda f: f.fwd and f.dilated and f.p.non_finite != "FINITE_ONLY",
        _dilated_with_zeros,
    ),
    "activation_drops_nan": Fault(
        "the activation turns NaN into 0",
        "fused_conv",
        lambda p: p.activation in ("RELU", "RELU6") and p.conv.non_finite != "FINITE_ONLY",
        _fused(lambda values, floor, ceiling: np.fmin(np.fmax(values, floor), ceiling)),
        _fused(),
    ),
    "flushes_subnormals": fault(
        "subnormal float inputs are read as 0",
        lambda f: f.fwd and f.float and f.p.special_data == "SUBNORMALS",
        altered("x", lambda x, f: _flushed(x, FLOAT)),
    ),
    "saturates": fault(
        "half results saturate in place of overflowing",
        lambda f: f.half and f.p.alpha == 1 and f.p.stated_special,
        altered("result", lambda values, f: values.clip(-65504, 65504)),
    ),
    "rounds_before_alpha": fault(
        "a half sum is stored before alpha scales it",
        lambda f: f.half and f.p.special_data == "OVERFLOW",
        _scaled_after_rounding,
    ),
}
