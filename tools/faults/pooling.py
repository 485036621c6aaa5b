"""Faults of pooling under a sliding window."""

import functools

import numpy as np
from numpy import s_

from nvlibs_test.core.element_types import FLOAT, HALF
from nvlibs_test.ops.pool.reference import max_gradient_limits
from tools.faults import pool
from tools.faults.conv import tail
from tools.faults.pool import computed, on_input, on_result, rebinned, spans, summed_in, unwritten

fault = functools.partial(pool.fault, "pool")


def _whole_divisor(bins, p, number):
    return bins._replace(divisor=np.full_like(bins.divisor, p.window[number]))


def _undilated(bins, p, number):
    return bins._replace(step=1)


def _pads_swapped(bins, p, number):
    axis = p.axes[number]
    starts = np.arange(len(bins.first)) * axis.stride - axis.after
    return spans(starts, starts + axis.taps, axis.size)


def _clamped_start(bins, p, number):
    return spans(bins.first, bins.first + p.window[number], p.x.shape[2 + number])


def _leading_pad_twice(bins, p, number):
    axis = p.axes[number]
    starts = np.arange(len(bins.first)) * axis.stride - axis.before
    return bins._replace(divisor=np.clip(axis.size + axis.before - starts, 1, axis.taps))


def _every_tie(values, call):
    least, greatest, _ = max_gradient_limits(call.problem, call.x, call.y)
    return np.where(abs(greatest) > abs(least), greatest, least)


def _only_inputs_in_windows(values, call):
    return np.where(values == 0, np.array(call.result, float), values)


def _zero_in_the_pads(values, call):
    edge = values[..., 0]
    values[..., 0] = np.maximum(edge, 0)
    return values


def _last_window_skipped(values, call):
    """Takes away what the last column of windows sent."""
    dy = np.array(call.y)
    dy[..., -1] = 0
    return computed(type(call)(call.problem, call.x, dy, call.workspace, call.dx))


def _overhangs(f):
    return f.p.y.shape[-1] > f.W.outputs


FAULTS = [
    fault(
        "ceil mode's overhang counts in the divisor: padded, NHWC",
        lambda f: f.counts_pads and f.p.ceil_mode and f.padded and f.nhwc,
        rebinned(_whole_divisor),
    ),
    fault(
        "ceil mode's overhang counts in the depth's divisor: gradient",
        lambda f: f.rank == 3 and f.average and f.bwd and f.p.y.shape[2] > f.D.outputs,
        rebinned(_whole_divisor, 0),
    ),
    fault(
        "ceil mode's extra column is not written: max, half",
        lambda f: f.max and f.half and f.fwd and _overhangs(f),
        unwritten(lambda f: s_[..., -1]),
    ),
    fault(
        "ceil mode's extra column sends no gradient: dilated",
        lambda f: f.bwd and f.dilated and _overhangs(f),
        on_result(_last_window_skipped),
    ),
    fault(
        "excluded padding is counted: 3x3, stride 1, bfloat16",
        lambda f: f.average and f.p.window == (3, 3) and f.p.stride == (1, 1) and f.bfloat16,
        rebinned(_whole_divisor),
    ),
    fault(
        "the divisor takes the leading pad for the trailing one",
        lambda f: f.counts_pads and f.W.dilation == 1 and 0 <= f.W.before < f.W.after,
        rebinned(_leading_pad_twice, -1),
    ),
    fault(
        "SAME drops the dilation: max, 1-D",
        lambda f: f.p.padding == "SAME" and f.dilated and f.max and f.rank == 1,
        rebinned(_undilated),
    ),
    fault(
        "SAME_LOWER pads as SAME does: max, strided",
        lambda f: f.p.padding == "SAME_LOWER" and f.max and f.W.stride > 1 and not f.dilated,
        rebinned(_pads_swapped),
    ),
    fault(
        "the depth's dilation is ignored: max gradient, NHWC",
        lambda f: f.rank == 3 and f.D.dilation > 1 and f.max and f.bwd and f.nhwc,
        rebinned(_undilated, 0),
    ),
    fault(
        "a window that starts in the pad is moved, not cut: max, window past the image",
        lambda f: f.max and f.W.dilation == 1 and f.W.before > 0 and f.W.taps > f.W.size > 2,
        rebinned(_clamped_start, -1),
    ),
    fault(
        "padding holds 0: max, NHWC, whole vectors",
        lambda f: f.max and f.fwd and f.W.before > 0 and f.nhwc and f.c % 8 == 0,
        on_result(_zero_in_the_pads),
    ),
    fault(
        "the maximum starts from -1e9: float, 2x2",
        lambda f: f.max and f.fwd and f.float and f.p.window == (2, 2),
        on_result(lambda y, call: np.maximum(y, -1e9)),
    ),
    fault(
        "every tied maximum takes the gradient: windows that do not overlap, NHWC",
        lambda f: f.max and f.bwd and not f.overlapping and f.nhwc,
        on_result(_every_tie),
    ),
    fault(
        "the gradient looks for the maximum in float: double",
        lambda f: f.max and f.bwd and f.double,
        on_input(lambda x: x.astype(FLOAT)),
    ),
    fault(
        "inputs between windows keep their old gradient: average, NCHW",
        lambda f: f.bwd and f.average and f.W.stride > f.W.reach and f.nchw,
        on_result(_only_inputs_in_windows),
    ),
    fault(
        "the channel tail is not written: average, half, NHWC",
        lambda f: f.average and f.half and f.nhwc and f.c > 8 and f.c % 8,
        unwritten(lambda f: s_[:, tail(f.c, 8)]),
    ),
    fault(
        "one block of 64 channels: max gradient, 3-D",
        lambda f: f.max and f.bwd and f.rank == 3 and f.c > 64,
        unwritten(lambda f: s_[:, 64:]),
    ),
    fault(
        "the maximum's place in its window has 8 bits: NHWC",
        lambda f: f.max and f.bwd and f.terms > 256 and f.nhwc,
        on_result(lambda dx, call: np.roll(dx, 1, -1)),
    ),
    fault(
        "a window over the whole image is summed in half",
        lambda f: f.average and f.fwd and f.half and f.whole_image and f.terms > 16,
        summed_in(HALF),
    ),
]

# Right on all finite data, so it is a fault only to a case that asks for infinities.
LOWEST_FINITE = fault(
    "the maximum starts from the lowest finite value: half",
    lambda f: f.max and f.fwd and f.half,
    on_result(lambda y, call: np.maximum(y, -65504)),
)
