"""Padding, and the first and last windows."""

import numpy as np
from numpy import s_

from nvlibs_test.core.window import rule_pads
from tools.faults.conv import altered, as_if, dropped, fault, on_padded_input, unwritten, with_axis


def _reads_padding(f):
    return not f.bwd_data and f.padded and min(f.p.pad_before + f.p.pad_after) >= 0


def _next_row(x, pads):
    """The right pad holds the start of the next row, as it does in memory."""
    wide = np.pad(x, pads)
    (top, _), (left, _) = pads[-2:]
    wide[..., top : top + x.shape[-2] - 1, left + x.shape[-1]] = wide[
        ..., top + 1 : top + x.shape[-2], left
    ]
    return wide


def _next_image(x, pads):
    wide = np.pad(x, pads)
    top = pads[2][0]
    wide[:-1, :, top + x.shape[2]] = wide[1:, :, top]
    return wide


def _stale_corner(x, pads):
    wide = np.pad(x, pads)
    wide[..., -1, -1] = 1
    return wide


def _same_pads(rule, dilation=None, stride=None):
    def change(f):
        p, ones = f.p, (1,) * f.rank
        steps = (ones if stride else p.stride, ones if dilation else p.dilation)
        return {"pad_before": rule_pads(rule, p.x.shape[2:], f.taps, *steps)[0]}

    return as_if(change)


def _repeat_last_column(array, f):
    array[..., -1] = array[..., -2]
    return array


FAULTS = [
    fault(
        "the right pad reads the next row: NCHW, dilated",
        lambda f: _reads_padding(f) and f.flat and f.nchw and f.W.after > 0 and f.W.dilation > 1,
        on_padded_input(_next_row),
    ),
    fault(
        "the bottom pad reads the next image: NHWC filter gradient",
        lambda f: _reads_padding(f) and f.bwd_filter and f.flat and f.nhwc and f.H.after > 0,
        on_padded_input(_next_image),
    ),
    fault(
        "reads are clamped to the edge: depthwise, pad above 2",
        lambda f: _reads_padding(f) and f.fwd and f.depthwise and f.W.before > 2,
        on_padded_input(lambda x, pads: np.pad(x, pads, "edge")),
    ),
    fault(
        "one corner of the padding is not cleared: 5x5, strided",
        lambda f: _reads_padding(f) and f.taps == (5, 5) and f.strided and min(f.p.pad_after) > 0,
        on_padded_input(_stale_corner),
    ),
    fault(
        "the depth axis wraps around: 3-D, half",
        lambda f: _reads_padding(f) and f.D and f.half and f.D.before > 0,
        on_padded_input(
            lambda x, pads: np.pad(
                np.pad(x, [*pads[:3], (0, 0), (0, 0)], "wrap"), [(0, 0)] * 3 + pads[3:]
            )
        ),
    ),
    fault(
        "leading and trailing pads swapped: strided data gradient",
        lambda f: f.bwd_data and f.strided,
        as_if(lambda f: {"pad_before": f.p.pad_after}),
    ),
    fault(
        "the pads of the two axes swapped: grouped filter gradient",
        lambda f: f.bwd_filter and f.flat and f.g > 1,
        as_if(lambda f: {"pad_before": f.p.pad_before[::-1]}),
    ),
    fault(
        "the pad is capped at the filter's reach: NHWC, 16-bit",
        lambda f: f.fwd and f.nhwc and f.narrow and f.W.before >= f.W.reach,
        as_if(lambda f: {"pad_before": with_axis(f.p.pad_before, -1, f.W.reach - 1)}),
    ),
    fault(
        "a negative pad counts as zero: 1x1, NHWC",
        lambda f: f.pointwise and f.nhwc and f.W.before < 0,
        as_if(lambda f: {"pad_before": with_axis(f.p.pad_before, -1, 0)}),
    ),
    fault(
        "cropped rows of the data gradient are not cleared",
        lambda f: f.bwd_data and f.H and f.H.after < 0 and not f.p.beta,
        unwritten(lambda f: s_[..., -1, :]),
    ),
    fault(
        "the 1x1 path ignores padding: strided, dense",
        lambda f: f.pointwise and f.strided and f.dense and max(f.p.pad_before) > 0,
        as_if(lambda f: {"pad_before": (0,) * f.rank}),
    ),
    fault(
        "SAME puts the odd element first: depthwise, strided",
        lambda f: f.p.padding == "SAME" and f.depthwise and f.strided,
        _same_pads("SAME_LOWER"),
    ),
    fault(
        "SAME_LOWER is taken for SAME: 1-D",
        lambda f: f.p.padding == "SAME_LOWER" and f.rank == 1,
        _same_pads("SAME"),
    ),
    fault(
        "SAME pads leave out the dilation: strided",
        lambda f: f.p.padding == "SAME" and f.dilated and f.strided,
        _same_pads("SAME", dilation=1),
    ),
    fault(
        "SAME pads leave out the stride: 3-D",
        lambda f: f.p.padding == "SAME" and f.rank == 3 and f.strided,
        _same_pads("SAME", stride=1),
    ),
    fault(
        "windows wholly in the padding are not written: grouped",
        lambda f: f.fwd and f.g > 1 and f.H and f.H.before >= f.H.reach,
        unwritten(lambda f: s_[..., 0, :]),
    ),
    fault(
        "taps that see only padding keep their old gradient: float",
        lambda f: f.bwd_filter and f.float and (f.W.outputs - 1) * f.W.stride < f.W.before,
        unwritten(lambda f: s_[..., -1 if f.p.flip else 0]),
    ),
    fault(
        "a window over both borders misses the last column: dilated",
        lambda f: f.W.reach > f.W.size + 1 and min(f.W.before, f.W.after) > 0 and f.dilated,
        dropped("x", lambda f: s_[..., -1]),
    ),
    fault(
        "one output column misses its last tap: NHWC, unequal strides, one channel per group",
        lambda f: (
            f.fwd
            and f.flat
            and f.nhwc
            and f.c == 1
            and f.W.outputs == 1 < f.H.outputs
            and f.W.stride > f.H.stride
        ),
        dropped("w", lambda f: s_[..., -1]),
    ),
    fault(
        "an input one row high loses its first column: padded data gradient, double",
        lambda f: f.bwd_data and f.double and f.H and f.H.size == 1 and f.H.before > 0,
        dropped("x", lambda f: s_[..., 0]),
    ),
    fault(
        "the last column repeats its neighbour: more pad after than before, bfloat16",
        lambda f: f.fwd and f.bfloat16 and f.W.after > f.W.before >= 0 and f.W.outputs > 1,
        altered("y", _repeat_last_column),
    ),
]
