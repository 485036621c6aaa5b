"""Faults of adaptive pooling."""

import functools

import numpy as np
from numpy import s_

from nvlibs_test.core.element_types import BFLOAT16, FLOAT, HALF
from tools.faults import pool
from tools.faults.pool import on_result, rebinned, spans, summed_in, unwritten

fault = functools.partial(pool.fault, "adaptive_pool")


def _edges(rule, axis=None):
    """`rule(o, inputs, outputs)` gives where each window starts and ends."""

    def change(bins, p, number):
        size, outputs = p.x.shape[2 + number], p.output_size[number]
        return spans(*rule(np.arange(outputs), size, outputs), size)

    return rebinned(change, axis)


def _per_bin(o, i, n):
    return o * i // n, -(-(o + 1) * i // n)


def _fixed_window(o, i, n):
    return o * (i // n), o * (i // n) + i - (n - 1) * (i // n)


def _in_float(o, i, n):
    ratio = np.float32(i) / np.float32(n)
    return np.floor(o.astype(FLOAT) * ratio), np.ceil((o + 1).astype(FLOAT) * ratio)


def _first_divisor(bins, p, number):
    return bins._replace(divisor=np.full_like(bins.divisor, bins.divisor[0]))


def _per_bin_rule(f):
    return f.p.rule == "PER_BIN"


def _enlarges(f):
    return f.p.y.shape[-1] > f.p.x.shape[-1]


FAULTS = [
    fault(
        "PER_BIN runs as FIXED_WINDOW: max, NHWC",
        lambda f: _per_bin_rule(f) and f.max and f.nhwc and not _enlarges(f),
        _edges(_fixed_window, -1),
    ),
    fault(
        "FIXED_WINDOW runs as PER_BIN: average gradient, 3-D",
        lambda f: not _per_bin_rule(f) and f.average and f.bwd and f.rank == 3,
        _edges(_per_bin),
    ),
    fault(
        "a bin's end rounds down: 1-D, half",
        lambda f: _per_bin_rule(f) and f.rank == 1 and f.half,
        _edges(lambda o, i, n: (o * i // n, (o + 1) * i // n)),
    ),
    fault(
        "the bins' edges come from a float ratio: average",
        lambda f: _per_bin_rule(f) and f.average,
        _edges(_in_float),
    ),
    fault(
        "every bin has the first one's divisor: gradient, NCHW",
        lambda f: f.average and f.bwd and f.nchw,
        rebinned(_first_divisor),
    ),
    fault(
        "more outputs than inputs take the nearest one: max",
        lambda f: f.max and _enlarges(f),
        _edges(lambda o, i, n: (o * i // n, o * i // n + 1), -1),
    ),
    fault(
        "the 3-D average sums in bfloat16 when it has several outputs",
        lambda f: f.average and f.fwd and f.rank == 3 and f.bfloat16 and not f.whole_image,
        summed_in(BFLOAT16),
    ),
    fault(
        "the global average stores its sum in half before dividing: NHWC",
        lambda f: f.average and f.fwd and f.half and f.whole_image and f.nhwc,
        on_result(lambda y, c: (y * c.x[0, 0].size).astype(HALF).astype(float) / c.x[0, 0].size),
    ),
    fault(
        "the global pooling handles four images: NCHW",
        lambda f: f.whole_image and f.nchw and f.n > 4,
        unwritten(lambda f: s_[4:]),
    ),
    fault(
        "the product of output and input index has 16 bits",
        lambda f: _per_bin_rule(f) and f.p.x.shape[-1] * f.p.y.shape[-1] > 65535,
        _edges(lambda o, i, n: (o * i % 65536 // n, -(-((o + 1) * i % 65536) // n)), -1),
    ),
]
