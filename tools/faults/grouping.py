"""Which channels belong to which group."""

import numpy as np
from numpy import s_

from tools.faults.conv import altered, dropped, fault, tail, unwritten


def _interleaved(y, f):
    return y.reshape(f.n, f.g, f.k, -1).swapaxes(1, 2).reshape(y.shape)


def _last_group_reads_first(x, f):
    x[:, -f.c :] = x[:, : f.c]
    return x


FAULTS = [
    fault(
        "a depth multiplier's outputs are interleaved: NHWC, strided",
        lambda f: f.depthwise and f.k > 1 and f.nhwc and f.strided,
        altered("y", _interleaved),
    ),
    fault(
        "a multiplier of 3 loses its last filter: data gradient, half",
        lambda f: f.depthwise and f.k == 3 and f.bwd_data and f.half,
        dropped("w", lambda f: s_[2::3]),
    ),
    fault(
        "a multiplier above 4 is capped",
        lambda f: f.depthwise and f.k > 4 and f.fwd and f.nhwc,
        dropped("w", lambda f: s_[4 :: f.k]),
    ),
    fault(
        "the last of an odd count of groups reads the first: 1-D",
        lambda f: f.rank == 1 and f.g > 1 and f.g % 2 and f.c > 1,
        altered("x", _last_group_reads_first),
    ),
    fault(
        "the group offset uses the filter count: 1x1 filter gradient",
        lambda f: f.bwd_filter and f.pointwise and f.g > 1 and f.c > f.k > 1,
        altered("x", lambda x, f: x[:, [g * f.k + c for g in range(f.g) for c in range(f.c)]]),
    ),
    fault(
        "one filter per group is taken for depthwise: dilated",
        lambda f: f.g > 1 and f.k == 1 and f.c > 1 and f.dilated,
        dropped("w", lambda f: s_[:, 1:]),
    ),
    fault(
        "depthwise channels past a multiple of 16 are not written: bfloat16, NHWC",
        lambda f: f.depthwise and f.k == 1 and f.bfloat16 and f.nhwc and f.g > 16 and f.g % 16,
        unwritten(lambda f: s_[tail(f.g, 16)] if f.bwd_filter else s_[:, tail(f.g, 16)]),
    ),
    fault(
        "groups past 32 wrap around: several channels each",
        lambda f: f.g > 32 and f.c > 1 and f.fwd,
        altered("x", lambda x, f: x[:, np.arange(f.g * f.c) % (32 * f.c)]),
    ),
    fault(
        "merged groups leak into each other: 4 channels and 4 filters each",
        lambda f: f.g > 1 and f.c == f.k == 4 and f.nhwc,
        altered("x", lambda x, f: x + np.roll(x, 4, 1)),
    ),
    fault(
        "later groups miss the trailing pad: 3-D, double",
        lambda f: f.g > 1 and f.rank == 3 and f.double and f.D.after > 0,
        dropped("y", lambda f: s_[:, f.k :, -1]),
    ),
]
