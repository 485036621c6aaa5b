"""Judges an FP8 result by the value that it was rounded from. docs/bounds.md gives the rule.

One FP8 step is up to a quarter of a value, so a bound that allowed for it would hide most faults.
Instead each element stands for the whole interval that rounds to it.
"""

import functools

import numpy as np

from nvlibs_test.core import fp8
from nvlibs_test.core.arrays import Array, bits, convert, module_of
from nvlibs_test.core.element_types import ELEMENT_TYPES, FLOAT, FORMATS, HALF, DType, Format

# What is assumed of a result just before it becomes FP8. Many kernels convert by way of half.
BEFORE_ROUNDING = Format(FORMATS[HALF].unit, FORMATS[HALF].tiny, FORMATS[FLOAT].largest)


def unrounded(found: Array, expected: Array, dtype: DType) -> Array:
    """Of the numbers that may be stored as `found`, the nearest to `expected`."""
    xp, codes = module_of(found), bits(convert(found, dtype))
    least, greatest = (xp.asarray(ends.astype(found.dtype))[codes] for ends in _intervals(dtype))
    nearest = xp.minimum(xp.maximum(expected, least), greatest)
    nearest = xp.where(xp.isnan(expected), found, nearest)  # No number is near to NaN.
    if ELEMENT_TYPES[dtype].has_infinity:
        return nearest
    # Here an overflow gives NaN, of either sign.
    past_the_range = xp.copysign(xp.maximum(abs(expected), _overflow_threshold(dtype)), expected)
    return xp.where(xp.isnan(found), past_the_range, nearest)


def _overflow_threshold(dtype: DType) -> float:
    """Half a step above the largest finite value."""
    below, largest = fp8.values(dtype)[: fp8.overflow_code(dtype)][-2:]
    return float(largest + (largest - below) / 2)


@functools.cache
def _intervals(dtype: DType) -> tuple[Array, Array]:
    """For each byte, the least and the greatest number that it may stand for."""
    overflow = fp8.overflow_code(dtype)
    finite = fp8.values(dtype)[:overflow].astype(np.float64)
    halfway = (finite[:-1] + finite[1:]) / 2
    least, greatest = np.full((2, fp8.SIGN_BIT), np.nan)
    least[:overflow] = [-halfway[0], *halfway]
    greatest[:overflow] = [*halfway, np.inf]  # A kernel may saturate.
    if ELEMENT_TYPES[dtype].has_infinity:
        least[overflow], greatest[overflow] = _overflow_threshold(dtype), np.inf
    return np.concatenate([least, -greatest]), np.concatenate([greatest, -least])
