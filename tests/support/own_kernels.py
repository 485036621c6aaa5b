"""Functions with torch's conventions, to put `@nvlibs_test.kernel` on."""

import numpy as np


def correlate(x, w, stride=None, padding=None, dilation=None, groups=1, bias=None):
    """In float64, at any rank."""
    rank = x.ndim - 2
    stride, dilation = stride or (1,) * rank, dilation or (1,) * rank
    pads = [(0, 0), (0, 0), *((pad, pad) for pad in padding or (0,) * rank)]
    reach = [(taps - 1) * d + 1 for taps, d in zip(w.shape[2:], dilation)]
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x.astype(np.float64), pads), reach, range(2, x.ndim)
    )
    windows = windows[(..., *(slice(None, None, step) for step in (*stride, *dilation)))]
    summed = ([1, *range(x.ndim, x.ndim + rank)], range(1, x.ndim))
    parts = zip(np.split(windows, groups, 1), np.split(w.astype(np.float64), groups))
    y = np.concatenate([np.tensordot(part, filters, summed) for part, filters in parts], -1)
    return np.moveaxis(y if bias is None else y + bias.astype(np.float64), -1, 1)


def narrow(x, w, stride, padding):
    return correlate(x, w, stride, padding).astype(x.dtype)


def broad(x, w, bias, stride, padding, dilation, groups):
    return correlate(x, w, stride, padding, dilation, groups, bias).astype(x.dtype)


def layer(x="2, 3, 7, 9", w="4, 3, 3, 2", geometry="", more="", layout="NCHW", dtype="FLOAT"):
    """The text of a forward case. It is a cross-correlation unless `geometry` has a mode."""
    mode = "" if "mode:" in geometry else "mode: CROSS_CORRELATION"
    direction = "" if "all_algos" in more else "all_algos: CONVOLUTION_FWD"
    return (
        "convolution_test { reference {"
        f" input {{ dimension: [{x}] format: TENSOR_{layout} data_type: DATA_{dtype} }}"
        f" filter {{ dimension: [{w}] }} convolution {{ {geometry} {mode} }}"
        f" {direction} {more} }} }}\n"
    )
