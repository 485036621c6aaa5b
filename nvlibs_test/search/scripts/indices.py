"""A pooling's indices as each library counts them, which is how its maintainers expect them."""

import dataclasses
import math
from collections.abc import Iterable

import numpy as np

from nvlibs_test.backends.onnx_indices import COLUMN_MAJOR, with_plane_indices
from nvlibs_test.backends.programs import memory_order
from nvlibs_test.core.arrays import Array
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.pool_indices.problem import PoolIndicesProblem
from nvlibs_test.search.scripts.recording import Expectation, Subject


def in_onnx_terms(
    subject: Subject, result: Array, wanted: Expectation, given: Iterable[Array]
) -> tuple[Array, Expectation]:
    """Undoes the adapter's renumbering of one of the arrays that the library has `given`.

    Any other result comes back as it is.
    """
    problem = subject.one.problem
    if not isinstance(problem, PoolIndicesProblem) or not isinstance(problem.pool, PoolProblem):
        return result, wanted
    if problem.judged != "indices":
        return result, wanted
    back = np.argsort(memory_order(problem.result))
    # The adapter's own step, on an array that is passed in place of the call.
    renumbered = with_plane_indices(lambda indices: indices, problem, subject.algorithm)
    integers = (one for one in given if one.dtype.kind == "i" and one.ndim == len(back))
    for array in (one.transpose(back) for one in integers):
        if array.shape == result.shape and (renumbered(array) == result).all():
            values = _whole_tensor_indices(wanted.values, problem, subject.algorithm)
            return array, dataclasses.replace(wanted, values=values)
    return result, wanted


def _whole_tensor_indices(indices: Array, problem: PoolIndicesProblem, algorithm: str) -> Array:
    planes, sizes = problem.x.shape[:2], problem.x.shape[2:]
    area = math.prod(sizes)
    if algorithm == COLUMN_MAJOR:
        places = np.arange(area).reshape(sizes, order="F").ravel()
        indices = places.take(np.nan_to_num(indices).clip(0, area - 1).astype(int))
    starts = area * np.arange(math.prod(planes), dtype=float)
    return indices + starts.reshape(*planes, *(1 for _ in sizes))


def in_window_terms(wanted: Expectation, pool: PoolProblem) -> Expectation:
    """cuDNN's index is the row-major tap of the window."""
    sizes = pool.x.shape[2:]
    indices = np.nan_to_num(wanted.values).clip(0, math.prod(sizes) - 1).astype(int)
    outputs, taps = np.indices(indices.shape)[2:], np.zeros(indices.shape)
    for axis, position, output in zip(pool.axes, np.unravel_index(indices, sizes), outputs):
        taps = taps * axis.taps + position - (output * axis.stride - axis.before)
    return dataclasses.replace(wanted, values=taps)
