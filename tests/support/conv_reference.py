"""The fast convolution reference as one array."""

import numpy as np

from nvlibs_test.ops.conv.reference import convolve


def reference(problem, arrays, tiling=None):
    result, written = np.zeros(problem.result.shape), np.zeros(problem.result.shape, int)
    for box, values in convolve(problem, arrays, tiling=tiling):
        assert values.shape == result[box].shape
        result[box] = values
        written[box] += 1
    assert (written == 1).all()
    return result
