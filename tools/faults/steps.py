"""Stride, dilation, the filter's size and its orientation."""

import math

import numpy as np
from numpy import s_

from tools.faults.conv import altered, as_if, dropped, fault, scaled, unwritten, with_axis


def _unused(axis):
    return axis.size + axis.before - (axis.outputs - 1) * axis.stride - axis.reach


FAULTS = [
    fault(
        "strides swapped: depthwise data gradient",
        lambda f: f.bwd_data and f.flat and f.depthwise,
        as_if(lambda f: {"stride": f.p.stride[::-1]}),
    ),
    fault(
        "the height's dilation serves both axes: NHWC filter gradient",
        lambda f: f.bwd_filter and f.flat and f.nhwc,
        as_if(lambda f: {"dilation": (f.H.dilation,) * 2}),
    ),
    fault(
        "depth dilation ignored: grouped 3-D",
        lambda f: f.D and f.g > 1 and f.D.dilation > 1,
        as_if(lambda f: {"dilation": with_axis(f.p.dilation, 0, 1)}),
    ),
    fault(
        "the stride is applied as a shift: half, stride 3",
        lambda f: f.half and f.fwd and f.W.stride == 3,
        as_if(lambda f: {"stride": with_axis(f.p.stride, -1, 2)}),
    ),
    fault(
        "the 3x3 path ignores dilation: aligned channels, stride 1",
        lambda f: f.taps == (3, 3) and f.dense and not f.strided and f.c % 8 == f.k % 8 == 0,
        as_if(lambda f: {"dilation": (1, 1)}),
    ),
    fault(
        "the 1-D path caps dilation at 2: padded",
        lambda f: f.rank == 1 and f.W.dilation > 2 and f.W.before > 0,
        as_if(lambda f: {"dilation": (2,)}),
    ),
    fault(
        "a tap is lost where stride and dilation share a factor: data gradient",
        lambda f: f.bwd_data and math.gcd(f.W.stride, f.W.dilation) > 1 and f.W.taps > 2,
        dropped("w", lambda f: s_[..., -1]),
    ),
    fault(
        "a tap is lost where stride and dilation are coprime: NCHW data gradient",
        lambda f: (
            f.bwd_data
            and f.nchw
            and f.H
            and min(f.H.stride, f.H.dilation) > 1
            and math.gcd(f.H.stride, f.H.dilation) == 1
        ),
        dropped("w", lambda f: s_[..., -1, :]),
    ),
    fault(
        "inputs between windows keep their old gradient: NHWC",
        lambda f: f.bwd_data and f.nhwc and f.W.stride > f.W.reach and f.W.before == 0,
        unwritten(lambda f: s_[..., f.W.reach :: f.W.stride]),
    ),
    fault(
        "unused trailing rows keep their old gradient: bfloat16",
        lambda f: f.bwd_data and f.bfloat16 and f.H and _unused(f.H) > 0,
        unwritten(lambda f: s_[..., -1, :]),
    ),
    fault(
        "windows are aligned to the end when input is left over: grouped filter gradient",
        lambda f: f.bwd_filter and f.g > 1 and _unused(f.W) > 1,
        as_if(lambda f: {"pad_before": with_axis(f.p.pad_before, -1, f.W.before - 1)}),
    ),
    fault(
        "only the width is flipped: 3-D",
        lambda f: f.p.flip and f.rank == 3 and f.fwd,
        altered("w", lambda w, f: np.flip(w, (2, 3))),
    ),
    fault(
        "the flip is ignored: dilated depthwise filter gradient",
        lambda f: f.p.flip and f.bwd_filter and f.depthwise and f.dilated,
        as_if(lambda f: {"flip": False}),
    ),
    fault(
        "a flipped even filter is off centre: strided data gradient",
        lambda f: f.p.flip and f.bwd_data and f.W.taps % 2 == 0 and f.W.stride > 1,
        altered("w", lambda w, f: np.roll(w, 1, -1)),
    ),
    fault(
        "the Winograd path ignores the flip: 3x3, float, 16 channels or more",
        lambda f: f.taps == (3, 3) and f.unit and f.float and f.dense and min(f.c, f.k) >= 16,
        as_if(lambda f: {"flip": False}),
    ),
    fault(
        "a square filter is transposed: 7x7, three channels, stride 2",
        lambda f: f.taps == (7, 7) and f.c == 3 and f.p.stride == (2, 2),
        altered("w", lambda w, f: w.swapaxes(-1, -2)),
    ),
    fault(
        "taps past the eighth are lost: depthwise, half",
        lambda f: f.depthwise and f.half and f.W.taps > 8,
        dropped("w", lambda f: s_[..., 8:]),
    ),
    fault(
        "the mask of valid taps has 32 bits: padded, NHWC",
        lambda f: f.flat and f.nhwc and f.padded and math.prod(f.taps) > 32,
        dropped("w", lambda f: s_[..., -1, -1]),
    ),
    fault(
        "the last tap counts twice: a filter of one row, strided",
        lambda f: f.flat and f.H.taps == 1 and f.W.taps > 3 and f.strided,
        scaled("w", lambda f: s_[..., -1], 2),
    ),
    fault(
        "the patch path drops its last window: 2x2 at stride 2, odd image",
        lambda f: f.taps == (2, 2) == f.p.stride and f.W.size % 2 and not f.padded,
        dropped("y", lambda f: s_[..., -1]),
    ),
]
