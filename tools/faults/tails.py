"""What is left after whole vectors and tiles, and paths that only aligned sizes take."""

import numpy as np
from numpy import s_

from tools.faults.conv import altered, dropped, fault, scaled, tail, unwritten


def _without_last_row_of_gemm(array, f):
    array[(-1, slice(None), *[-1] * f.rank)] = 0
    return array


FAULTS = [
    fault(
        "the channel tail past 8 is lost: NHWC half forward",
        lambda f: f.fwd and f.nhwc and f.half and f.c > 8 and f.c % 8,
        dropped("w", lambda f: s_[:, tail(f.c, 8)]),
    ),
    fault(
        "the channel tail past 64 is lost: 1x1, bfloat16",
        lambda f: f.pointwise and f.bfloat16 and f.c > 64 and f.c % 64,
        dropped("w", lambda f: s_[:, tail(f.c, 64)]),
    ),
    fault(
        "a tail of exactly 3 channels loses one: NCHW float data gradient",
        lambda f: f.bwd_data and f.nchw and f.float and f.c > 4 and f.c % 4 == 3,
        dropped("w", lambda f: s_[:, -1]),
    ),
    fault(
        "a half tile of channels counts twice: vectors of 8 in tiles of 32",
        lambda f: f.fwd and f.nhwc and f.c > 32 and f.c % 8 == 0 and f.c % 32,
        scaled("w", lambda f: s_[:, tail(f.c, 32)], 2),
    ),
    fault(
        "the filter tail past 16 is not written: strided forward",
        lambda f: f.fwd and f.strided and f.dense and f.k > 16 and f.k % 16 == 1,
        unwritten(lambda f: s_[:, -1]),
    ),
    fault(
        "the second tile of 128 filters reads the first: filter gradient, half",
        lambda f: f.bwd_filter and f.half and f.dense and f.k > 128,
        altered("y", lambda y, f: y[:, np.arange(f.k) % 128]),
    ),
    fault(
        "the filter tail is lost when the channels have one too: dilated",
        lambda f: f.dilated and f.c > 8 and f.k > 8 and f.c % 8 and f.k % 8,
        dropped("w", lambda f: s_[-1, -1]),
    ),
    fault(
        "the corner tile is lost: over 64 channels and over 64 filters",
        lambda f: f.c > 64 and f.k > 64 and f.c % 64 and f.k % 64,
        dropped("w", lambda f: s_[-1, -1]),
    ),
    fault(
        "the batch tail past 4 is lost: 3-D filter gradient",
        lambda f: f.bwd_filter and f.rank == 3 and f.n > 4 and f.n % 4,
        dropped("y", lambda f: s_[tail(f.n, 4)]),
    ),
    fault(
        "the batch tail past 32 is lost: NHWC filter gradient, strided",
        lambda f: f.bwd_filter and f.nhwc and f.strided and f.n > 32 and f.n % 32,
        dropped("y", lambda f: s_[tail(f.n, 32)]),
    ),
    fault(
        "the batch-blocked path swaps two images: batch and channels multiples of 16",
        lambda f: f.fwd and f.n % 16 == 0 and f.c % 16 == 0,
        altered("y", lambda y, f: y[[1, 0, *range(2, f.n)]]),
    ),
    fault(
        "the path for a batch of one skips a row: depthwise, NCHW, strided",
        lambda f: f.n == 1 and f.depthwise and f.nchw and f.strided and f.flat,
        dropped("y", lambda f: s_[..., -1, :]),
    ),
    fault(
        "the column tail past 16 is not written: depthwise forward",
        lambda f: f.fwd and f.depthwise and f.W.outputs > 16 and f.W.outputs % 16,
        unwritten(lambda f: s_[..., tail(f.W.outputs, 16)]),
    ),
    fault(
        "the halo between tiles of 64 columns is lost: 3 taps, float",
        lambda f: f.float and f.W.taps == 3 and f.W.size > 64 and not f.bwd_data,
        dropped("x", lambda f: s_[..., 64]),
    ),
    fault(
        "the halo between tiles of 32 rows is lost: dilated",
        lambda f: f.H and f.H.dilation > 1 and f.H.taps > 1 and f.H.size > 32,
        dropped("x", lambda f: s_[..., 32, :]),
    ),
    fault(
        "the row tail past 8 is lost: dilated data gradient, 16-bit",
        lambda f: f.bwd_data and f.narrow and f.dilated and f.H and f.H.outputs in range(9, 16),
        dropped("y", lambda f: s_[..., 8:, :]),
    ),
    fault(
        "the depth tail past 8 is lost: NHWC",
        lambda f: f.D and f.nhwc and f.D.outputs > 8 and f.D.outputs % 8,
        dropped("y", lambda f: s_[:, :, tail(f.D.outputs, 8)]),
    ),
    fault(
        "Winograd's last partial tile is lost: 3x3, aligned channels, odd output",
        lambda f: (
            f.taps == (3, 3) and f.unit and f.dense and f.c % 8 == f.k % 8 == 0 and f.W.outputs % 2
        ),
        dropped("y", lambda f: s_[..., -1, -1]),
    ),
    fault(
        "the last row of the matrix product is lost: one past 128 rows",
        lambda f: f.fwd and f.n * f.pixels > 128 and f.n * f.pixels % 128 == 1,
        altered("y", _without_last_row_of_gemm),
    ),
    fault(
        "the last whole tile is lost: the width a multiple of 32, NCHW",
        lambda f: f.nchw and f.W.outputs % 32 == 0 and f.bwd_data,
        dropped("y", lambda f: s_[..., -32:]),
    ),
    fault(
        "the tensor-core path loses a vector: NHWC half, channels and filters multiples of 8",
        lambda f: (
            f.half and f.nhwc and f.p.math_type == "TENSOR_OP_MATH" and f.c % 8 == f.k % 8 == 0
        ),
        dropped("w", lambda f: s_[-8:, -8:]),
    ),
    fault(
        "the pipeline's last stage is lost: channels and filters multiples of 64",
        lambda f: f.c % 64 == f.k % 64 == 0 and f.narrow and f.nhwc,
        dropped("w", lambda f: s_[:, -16:]),
    ),
    fault(
        "split-k drops its remainder: filter gradient over more than 1,024 positions",
        lambda f: f.bwd_filter and f.terms > 1024 and f.terms % 4 and f.bfloat16,
        altered("y", _without_last_row_of_gemm),
    ),
]
