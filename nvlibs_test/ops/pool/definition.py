"""Pooling and its gradient, as plainly as they can be written."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from nvlibs_test.core.arrays import Array
from nvlibs_test.ops.pool.problem import Pooling, PoolProblem, is_maximum

# On one axis: the input positions that an output reads, and what they count for in an average.
Window: TypeAlias = tuple[Sequence[int], int]


def definition(p: PoolProblem, arrays: Mapping[str, Array]) -> Array:
    return pool_over(p, [list(windows(p, axis)) for axis in range(len(p.axes))], arrays)


def windows(p: PoolProblem, axis: int) -> Iterator[Window]:
    size, taps, stride, dilation, before, after = p.axes[axis]
    data_end = size + min(0, after)  # A negative pad crops.
    steps = (size + before + after - p.axes[axis].reach) / stride
    for output in range((math.ceil(steps) if p.ceil_mode else math.floor(steps)) + 1):
        positions = [output * stride + tap * dilation - before for tap in range(taps)]
        if p.ceil_mode and positions[0] >= data_end:
            return  # It would start in the trailing padding.
        reads = [i for i in positions if 0 <= i < data_end]
        with_padding = [i for i in positions if i < size + after]
        yield reads, len(with_padding if p.mode == "avg_include_pad" else reads)


def pool_over(p: Pooling, axes: Sequence[Sequence[Window]], arrays: Mapping[str, Array]) -> Array:
    """Where maxima tie, any one may take the gradient. Here the first does."""
    x, result = np.asarray(arrays["x"], np.float64), np.zeros(p.result.shape)
    for plane, output in itertools.product(np.ndindex(x.shape[:2]), np.ndindex(*map(len, axes))):
        reads, counts = zip(*(axis[o] for axis, o in zip(axes, output)))
        sources = [plane + position for position in itertools.product(*reads)]
        divisor = math.prod(counts)
        if is_maximum(p.mode):  # To argmax, a NaN is the greatest value.
            sources, divisor = [sources[np.argmax([x[source] for source in sources])]], 1
        if p.direction == "fwd":
            result[plane + output] = sum(x[source] for source in sources) / divisor
        else:
            for source in sources:
                result[source] += float(arrays["y"][plane + output]) / divisor
    return result
