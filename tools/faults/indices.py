"""Faults in the indices of max pooling, and in the maxima of a kernel that also gives indices."""

import math

import numpy as np

from nvlibs_test.core.element_types import DOUBLE
from nvlibs_test.ops.pool.reference import max_positions, pool
from tools.faults.planting import Fault
from tools.faults.pool import facts


def _right(call, x=None):
    p = call.problem.pool
    x = call.x if x is None else x
    return max_positions(p, x, np.full(p.y.shape, -1.0)).astype(np.int64)


def honest(call):
    call.y[...] = pool(call.problem.pool, call.x)
    call.indices[...] = _right(call)


def fault(name, when, change):
    """The indices are `change(right ones, call)`."""

    def kernel(call):
        honest(call)
        call.indices[...] = change(_right(call), call)

    return Fault(name, "pool_indices", lambda p: bool(when(facts(p.pool))), kernel, honest)


def _from_coordinates(combine):
    """`combine(coordinates, problem)` gives the index."""

    def change(indices, call):
        return combine(np.unravel_index(indices, call.x.shape[2:]), call.problem.pool)

    return change


def _in_padded_image(at, p):
    sizes = [axis.before + axis.size + axis.after for axis in p.axes]
    return np.ravel_multi_index([i + a.before for i, a in zip(at, p.axes)], sizes, mode="clip")


def _ignoring_dilation(indices, call):
    axis = call.problem.pool.axes[-1]
    start = np.arange(indices.shape[-1]) * axis.stride - axis.before
    tap = (indices % axis.size - start) // axis.dilation
    return indices - tap * (axis.dilation - 1)


def _with_channel(indices, call):
    channels = np.arange(indices.shape[1]).reshape(-1, *[1] * (indices.ndim - 2))
    return indices + channels * math.prod(call.x.shape[2:])


def _summing_ties(indices, call):
    """Adds up the indices of the first and the last maximum, where they differ."""
    positions = np.arange(math.prod(call.x.shape[2:])).reshape(call.x.shape[2:])
    last = _right(call, call.x.astype(DOUBLE) + positions * 1e-13)
    return np.where(last == indices, indices, last + indices)


def _maxima_start_at_zero(call):
    honest(call)
    call.y[...] = np.maximum(call.y.astype(DOUBLE), 0)


def _is_sliding(f):
    return f.p.operation == "pool"


def _has_more_positions_than(count):
    return lambda f: math.prod(f.p.x.shape[2:]) > count


FAULTS = [
    fault(
        "indices are column-major: 3-D",
        lambda f: f.rank == 3,
        _from_coordinates(lambda at, p: np.ravel_multi_index(at, p.x.shape[2:], order="F")),
    ),
    fault(
        "indices count the padding",
        lambda f: _is_sliding(f) and min(f.p.pad_before + f.p.pad_after) >= 0 and f.padded,
        _from_coordinates(_in_padded_image),
    ),
    fault("indices ignore dilation", lambda f: _is_sliding(f) and f.dilated, _ignoring_dilation),
    fault(
        "indices count earlier channels: adaptive, NHWC",
        lambda f: f.nhwc and not _is_sliding(f),
        _with_channel,
    ),
    fault(
        "indices have 16 bits",
        _has_more_positions_than(1 << 16),
        lambda indices, call: indices % (1 << 16),
    ),
    fault(
        "indices pass through the data's type: half",
        lambda f: f.half and _has_more_positions_than(1 << 11)(f),
        lambda indices, call: np.minimum(indices, 60000).astype(np.float16),
    ),
    fault("the indices of tied maxima are added up: float", lambda f: f.float, _summing_ties),
    fault(
        "indices are those of the largest magnitude",
        lambda f: f.nchw,
        lambda indices, call: _right(call, abs(call.x.astype(DOUBLE))),
    ),
    Fault(
        "the maxima start at 0 in the kernel that gives indices",
        "pool_indices",
        lambda p: True,
        _maxima_start_at_zero,
        honest,
    ),
]
