"""Alpha and beta."""

import numpy as np

from nvlibs_test.backends.lowering.store import store
from nvlibs_test.core.element_types import DOUBLE, FLOAT, HALF
from tools.faults.conv import facts, fault, sums


def _blend(formula):
    """The result is `formula(sums, old, alpha, beta, facts)`."""

    def kernel(call):
        old = call.result.astype(DOUBLE)
        with np.errstate(all="ignore"):
            values = formula(sums(call), old, call.alpha, call.beta, facts(call.problem))
        store(call.result, values)

    return kernel


def _scalars(change):
    return lambda call: store(call.result, sums(call), *change(call.alpha, call.beta))


def _unscaled_tail(new, old, alpha, beta, f):
    values = alpha * new
    values[:, -1] = new[:, -1]
    return values + beta * old if beta else values


def _unscaled_gaps(new, old, alpha, beta, f):
    return np.where(new == 0, old, alpha * new + beta * old)


FAULTS = [
    fault(
        "the old result is read though beta is 0: grouped data gradient",
        lambda f: f.bwd_data and f.g > 1 and not f.p.beta and f.p.alpha != 1,
        _blend(lambda new, old, alpha, beta, f: alpha * new + beta * old),
    ),
    fault(
        "beta is ignored: depthwise filter gradient, NHWC",
        lambda f: f.bwd_filter and f.depthwise and f.nhwc and f.p.beta,
        _scalars(lambda alpha, beta: (alpha, 0)),
    ),
    fault(
        "any beta counts as 1: 1x1, half",
        lambda f: f.pointwise and f.half and f.p.beta,
        _scalars(lambda alpha, beta: (alpha, 1)),
    ),
    fault(
        "the accumulate path ignores alpha: beta 1, 3-D",
        lambda f: f.p.beta == 1 and f.rank == 3,
        _scalars(lambda alpha, beta: (1, 1)),
    ),
    fault(
        "the plain path is chosen by alpha alone: dilated, float",
        lambda f: f.p.alpha == 1 and f.p.beta and f.dilated and f.float,
        _scalars(lambda alpha, beta: (1, 0)),
    ),
    fault(
        "a negative beta counts as 0: strided forward",
        lambda f: f.p.beta < 0 and f.fwd and f.strided,
        _scalars(lambda alpha, beta: (alpha, 0)),
    ),
    fault(
        "alpha scales the old result too: flipped, bfloat16",
        lambda f: f.p.flip and f.bfloat16 and f.p.beta,
        _scalars(lambda alpha, beta: (alpha, alpha * beta)),
    ),
    fault(
        "each slice of split-k applies beta: a long filter gradient",
        lambda f: f.bwd_filter and f.terms > 2048 and f.p.beta,
        _scalars(lambda alpha, beta: (alpha, beta * beta)),
    ),
    fault(
        "an alpha of 0 returns early, without applying beta",
        lambda f: f.p.alpha == 0 and f.p.beta,
        _scalars(lambda alpha, beta: (0, 1)),
    ),
    fault(
        "the filter tail is not scaled by alpha: NHWC",
        lambda f: f.fwd and f.nhwc and f.k > 8 and f.k % 8 and f.p.alpha != 1,
        _blend(_unscaled_tail),
    ),
    fault(
        "inputs between windows are not scaled by beta",
        lambda f: f.bwd_data and f.W.stride > f.W.reach and f.p.beta,
        _blend(_unscaled_gaps),
    ),
    fault(
        "alpha passes through float: double filter gradient",
        lambda f: f.double and f.bwd_filter and f.p.alpha != 1,
        _scalars(lambda alpha, beta: (float(FLOAT.type(alpha)), beta)),
    ),
    fault(
        "beta passes through half: float, NHWC",
        lambda f: f.float and f.nhwc and f.p.beta,
        _scalars(lambda alpha, beta: (alpha, float(HALF.type(beta)))),
    ),
]
