"""Counters, indices and launch sizes that are too narrow."""

import numpy as np
from numpy import s_

from tools.faults.conv import altered, dropped, fault, unwritten


def _wrapped(period):
    def change(array, f):
        return array.ravel()[np.arange(array.size) % period].reshape(array.shape)

    return change


FAULTS = [
    fault(
        "the batch is a grid axis of at most 65,535",
        lambda f: f.n > 65535 and f.fwd,
        unwritten(lambda f: s_[65535:]),
    ),
    fault(
        "batch times channels is a grid axis: depthwise, NCHW",
        lambda f: f.depthwise and f.nchw and f.n * f.g > 65535,
        dropped("y", lambda f: s_[-1, -1]),
    ),
    fault(
        "the width is a signed 16-bit index: 1-D",
        lambda f: f.rank == 1 and f.W.size > 32767,
        dropped("x", lambda f: s_[..., 32768:]),
    ),
    fault(
        "the offset within an image has 16 bits: half, NHWC",
        lambda f: f.half and f.nhwc and f.p.x.size // f.n > 65536,
        altered("x", _wrapped(65536)),
    ),
    fault(
        "one thread per channel, at most 1,024: data gradient",
        lambda f: f.bwd_data and f.c > 1024,
        unwritten(lambda f: s_[:, 1024:]),
    ),
    fault(
        "a row buffer holds 512 columns: strided",
        lambda f: f.flat and f.W.size > 512 and f.strided,
        dropped("x", lambda f: s_[..., 512:]),
    ),
    fault(
        "the filter's index has 8 bits: bfloat16",
        lambda f: f.bfloat16 and f.k > 256 and f.fwd,
        altered("w", lambda w, f: w[np.arange(len(w)) % 256]),
    ),
    fault(
        "the table of tap offsets has 256 entries",
        lambda f: np.prod(f.taps) > 256,
        dropped("w", lambda f: (..., *[-1] * f.rank)),
    ),
    fault(
        "the pad is a 4-bit field",
        lambda f: f.W.before > 15,
        altered("y", lambda y, f: np.roll(y, 1, -1)),
    ),
    fault(
        "a dilation above 8 overruns the shared tile",
        lambda f: f.W.dilation > 8 and f.W.taps > 1,
        dropped("w", lambda f: s_[..., -1]),
    ),
    fault(
        "the threaded path loses its last chunk: over a million outputs",
        lambda f: f.p.result.size > 1 << 20,
        unwritten(lambda f: s_[-1, -1]),
    ),
    fault(
        "the blocked path for large products loses a block: over 2^24 multiply-adds, 3x3",
        lambda f: f.p.multiply_adds > 1 << 24 and f.taps == (3, 3) and f.dense,
        dropped("w", lambda f: s_[-1, -1]),
    ),
]
