"""Adaptive pooling, as plainly as it can be written. Only its windows are its own."""

import math
from collections.abc import Iterator, Mapping
from fractions import Fraction

from nvlibs_test.core.arrays import Array
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.pool.definition import Window, pool_over


def definition(p: AdaptivePoolProblem, arrays: Mapping[str, Array]) -> Array:
    return pool_over(p, [list(windows(p, axis)) for axis in range(len(p.output_size))], arrays)


def windows(p: AdaptivePoolProblem, axis: int) -> Iterator[Window]:
    size, outputs = p.x.shape[2 + axis], p.output_size[axis]
    for output in range(outputs):
        if p.rule == "PER_BIN":
            start = math.floor(Fraction(output * size, outputs))
            stop = math.ceil(Fraction((output + 1) * size, outputs))
        else:
            stride = size // outputs
            start = output * stride
            stop = start + size - (outputs - 1) * stride
        yield range(start, stop), stop - start
