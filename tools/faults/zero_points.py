"""Faults of a filter zero point for each output channel."""

import dataclasses

import numpy as np

from tools.faults import quantization
from tools.faults.conv import tail


def fault(name, when, taken):
    """`taken` maps the zero points and the problem to those that the kernel subtracts."""

    def recentred(w, p):
        points = np.array(p.zero_points[1])
        return w + (points - taken(points.copy(), p)).reshape(-1, 1, 1, 1)

    def fires(f, p):
        return "filter_zero_points" in p.extensions and when(f, p)

    plain = quantization.fault(name, fires, w=recentred)
    return dataclasses.replace(plain, extensions=("filter_zero_points",))


def _tail_takes_the_first(points, p):
    points[tail(len(points), 8)] = points[0]
    return points


FAULTS = [
    fault(
        "the first zero point serves all channels where there is one scale: depthwise",
        lambda f, p: f.depthwise and not p.quantization.per_channel,
        lambda points, p: points[0],
    ),
    fault(
        "every group takes the first one's zero points: int32 output",
        lambda f, p: f.g > 1 and f.c > 1 and p.y.dtype == np.int32,
        lambda points, p: np.resize(points[: len(points) // p.groups], len(points)),
    ),
    fault(
        "the filter tail takes the first zero point: NHWC",
        lambda f, p: f.nhwc and f.g * f.k % 8,
        _tail_takes_the_first,
    ),
    fault(
        "the filter counts as symmetric if its first zero point is 0",
        lambda f, p: p.zero_points[1][0] == 0,
        lambda points, p: 0,
    ),
]
