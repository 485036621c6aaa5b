"""Confirms a convolution of whole numbers without computing it, by Freivalds' check.

Convolution is linear, so a weighted sum of the result's channels is the result of the same sum of
an operand's. Both sides are exact in float64. However the other weights fall, at most one value of
a wrong element's weight hides it, so each set of b-bit weights misses with a chance of 2^-b.
"""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from nvlibs_test.core.arrays import Array, assign, boxes, convert, module_of
from nvlibs_test.core.element_types import DOUBLE, FLOAT
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.conv.reference import convolve
from nvlibs_test.ops.conv.transposed import exchanged

_CERTAINTY_BITS = 31  # A wrong result is confirmed with a chance of at most 2^-31.
_EXACT_BITS = 52  # Sums stay within this many bits, so that the difference of two is exact as well.
_MIN_MULTIPLY_ADDS = 1 << 24  # Below this the reference itself is as quick.
_MIN_CHANNELS_PER_SET = 32  # Then a tensor's sums take at most an eighth of its bytes.
_CHECKED_AT_ONCE, _SUMMED_AT_ONCE = 1 << 16, 1 << 19  # Elements.
# The two tensors that share a channel axis, and where each has it.
_INPUTS, _FILTERS = {"x": 1, "w": 1}, {"y": 1, "w": 0}
_SUMMABLE = {"fwd": [_FILTERS], "bwd_data": [_INPUTS], "bwd_filter": [_INPUTS, _FILTERS]}


def confirms(
    problem: ConvProblem,
    arrays: Mapping[str, Array],
    result: Array,
    rng: np.random.Generator,
    largest: float,
) -> bool:
    """True if the result is right. False if it is wrong, or if this check would save nothing.

    `largest` bounds the sum of the magnitudes of any element's terms.
    """
    if problem.transposed:
        problem, arrays = problem.ordinary, exchanged(arrays)
    on_host = module_of(result) is np
    if not on_host or problem.groups > 1 or problem.multiply_adds < _MIN_MULTIPLY_ADDS:
        return False
    for axes in _SUMMABLE[problem.direction]:
        channels = problem.w.shape[axes["w"]]
        bits = _EXACT_BITS - math.ceil(math.log2(channels * largest))
        if bits > 0 and channels >= _MIN_CHANNELS_PER_SET * (sets := -(-_CERTAINTY_BITS // bits)):
            weights = rng.integers(0, 1 << bits, (sets, channels)).astype(DOUBLE)
            # A fraction could be rounded away in a sum, and a huge error could round others away.
            return _whole_within(result, largest) and _agree(problem, arrays, result, axes, weights)
    return False


def _whole_within(array: Array, largest: float) -> bool:
    for box in boxes(array.shape, _CHECKED_AT_ONCE):
        block = array[box] if array.dtype == DOUBLE else convert(array[box], FLOAT)
        within = -largest <= float(block.min()) and float(block.max()) <= largest
        if not within or (np.rint(block) != block).any():
            return False
    return True


def _agree(
    p: ConvProblem,
    arrays: Mapping[str, Array],
    result: Array,
    axes: Mapping[str, int],
    weights: Array,
) -> bool:
    name = p.result_name
    (operand,) = set(axes) - {name}
    summed = _summed(arrays[operand], axes[operand], weights)
    found = _summed(result, axes[name], weights)
    if p.beta:
        found -= p.beta * _summed(arrays[name], axes[name], weights)
    narrow = {
        key: dataclasses.replace(getattr(p, key), shape=array.shape)
        for key, array in ((operand, summed), (name, found))
    }
    blocks = convolve(dataclasses.replace(p, **narrow), {**arrays, operand: summed})
    return all(np.array_equal(found[box], p.alpha * values) for box, values in blocks)


def _summed(array: Array, axis: int, weights: Array) -> Array:
    """Replaces `axis`, which is 0 or 1, by one weighted sum over it for each row of `weights`."""
    rows = array if axis else array[None]
    sums = np.empty((len(rows), len(weights), *rows.shape[2:]))
    for n, *rest in boxes((len(rows), *rows.shape[2:]), _SUMMED_AT_ONCE // rows.shape[1]):
        box = (n, slice(None), *rest)
        block = assign(np.empty(rows[box].shape), rows[box])
        product = weights @ block.reshape(*block.shape[:2], -1)
        sums[box] = product.reshape(sums[box].shape)
    return sums if axis else sums[0]
