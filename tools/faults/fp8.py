"""Faults of kernels for 8-bit floats: in reading them, in the sum, and in rounding to them."""

import dataclasses

import ml_dtypes
import numpy as np

from nvlibs_test.core.element_types import DOUBLE, E4M3, E5M2, FORMATS, HALF, is_fp8
from tools.faults import conv
from tools.faults.conv import altered, dropped, finish, sums


def fault(name, when, faulty):
    return dataclasses.replace(conv.fault(name, when, faulty), extensions=("fp8",))


def _stores(codes_of):
    """The result's bytes are `codes_of(values, dtype)`."""

    def kernel(call):
        with np.errstate(all="ignore"):
            call.result.view(np.uint8)[...] = codes_of(sums(call), call.result.dtype)

    return kernel


def _truncated(values, dtype):
    nearest = values.astype(dtype)
    return nearest.view(np.uint8) - (abs(nearest.astype(DOUBLE)) > abs(values))


def _wrapped(values, dtype):
    """The exponent's carry is lost, so a result past the range comes back as a small one."""
    info = ml_dtypes.finfo(dtype)
    past = abs(values) >= 2 * FORMATS[dtype].largest
    return np.where(past, values / 2.0**2**info.nexp, values).astype(dtype).view(np.uint8)


def _flushed(array, dtype):
    return np.where(abs(array) < float(ml_dtypes.finfo(dtype).smallest_normal), 0, array)


def _scaled_after_rounding(call):
    with np.errstate(all="ignore"):
        finish(call, sums(call).astype(call.result.dtype))


def _as_fnuz(call):
    finish(call, sums(call, x=call.x.view(ml_dtypes.float8_e4m3fnuz).astype(DOUBLE)))


def _filter_in_the_inputs_type(call):
    finish(call, sums(call, w=call.w.view(call.x.dtype)))


def _summed_in_half(call):
    total = np.zeros(call.result.shape, HALF)
    for start in range(0, call.x.shape[1], 16):
        block = np.zeros(call.x.shape)
        block[:, start : start + 16] = call.x[:, start : start + 16]
        with np.errstate(all="ignore"):
            total = (total + sums(call, x=block)).astype(HALF)
    finish(call, total)


def _rounds(f):
    return is_fp8(f.p.result.dtype) and f.p.scaling == (1, 0)


FAULTS = [
    fault("FP8 results are truncated", _rounds, _stores(_truncated)),
    fault(
        "FP8 results past the range wrap around: 1x1",
        lambda f: f.pointwise and _rounds(f),
        _stores(_wrapped),
    ),
    fault(
        "E4M3 results saturate at 240, as in the IEEE-style variant: 1x1",
        lambda f: f.pointwise and f.p.result.dtype == E4M3,
        altered("result", lambda values, f: values.clip(-240, 240)),
    ),
    fault(
        "subnormal E5M2 results are flushed: 1x1",
        lambda f: f.pointwise and f.p.result.dtype == E5M2,
        altered("result", lambda values, f: _flushed(values, E5M2)),
    ),
    fault(
        "subnormal E5M2 inputs are flushed: 1x1",
        lambda f: f.pointwise and f.fwd and f.p.x.dtype == E5M2,
        altered("x", lambda x, f: _flushed(x, E5M2)),
    ),
    fault(
        "the sum is rounded to FP8 before alpha scales it",
        lambda f: is_fp8(f.p.result.dtype) and f.p.alpha != 1,
        _scaled_after_rounding,
    ),
    fault("E4M3 is read as its FNUZ variant", lambda f: f.fwd and f.p.x.dtype == E4M3, _as_fnuz),
    fault(
        "an E4M3 filter is read as E5M2, like the input",
        lambda f: f.fwd and (f.p.x.dtype, f.p.w.dtype) == (E5M2, E4M3),
        _filter_in_the_inputs_type,
    ),
    fault(
        "FP8 products are summed in half: a float output",
        lambda f: f.fwd and is_fp8(f.p.x.dtype) and f.p.y.dtype.itemsize == 4 and f.c > 64,
        _summed_in_half,
    ),
    fault(
        "the last channel of a tail is lost: E5M2 in and out",
        lambda f: f.fwd and f.p.y.dtype == E5M2 and f.c > 16 and f.c % 16,
        dropped("x", lambda f: np.s_[:, -1]),
    ),
    fault(
        "one tap of one channel is lost: an E4M3 data gradient",
        lambda f: f.bwd_data and f.p.x.dtype == E4M3 and f.flat,
        dropped("w", lambda f: np.s_[-1, -1, -1, -1]),
    ),
]

# Only `special` has NaN and infinities in FP8.
NON_FINITE = [
    fault(
        "E4M3's NaN is decoded like any other code, as 480",
        lambda f: f.fwd and f.p.x.dtype == E4M3 and f.p.stated_special,
        altered("x", lambda x, f: np.where(np.isnan(x), 480, x)),
    ),
    fault(
        "a saturating store into E5M2 also makes NaN the largest number",
        lambda f: f.fwd and f.p.y.dtype == E5M2 and f.p.stated_special,
        altered("result", lambda values, f: np.fmin(values, FORMATS[E5M2].largest)),
    ),
]
