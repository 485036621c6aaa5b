"""From the indices of ONNX's MaxPool to those of a case."""

import math
from typing import Any

import numpy as np

from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import Kernel, check_shape
from nvlibs_test.ops.pool_indices.problem import PoolIndicesProblem

COLUMN_MAJOR = "column_major"  # The name of the algorithm that runs with `storage_order=1`.


def with_plane_indices(kernel: Kernel, problem: PoolIndicesProblem, algorithm: str) -> Kernel:
    """ONNX counts through the whole tensor. An index into another plane stays out of range."""
    if problem.judged != "indices":
        return kernel
    planes, sizes = problem.x.shape[:2], problem.x.shape[2:]
    area = math.prod(sizes)
    starts = area * np.arange(math.prod(planes)).reshape(*planes, *(1 for _ in sizes))

    def run(call: Any) -> Array:
        indices: Array = kernel(call)
        check_shape(indices, problem.y.shape)
        indices = indices - starts
        if algorithm != COLUMN_MAJOR:
            return indices
        row_major = np.arange(area).reshape(sizes).ravel("F").take(indices, mode="clip")
        return np.where((indices >= 0) & (indices < area), row_major, indices)

    return run
