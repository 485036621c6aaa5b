"""Names the common mistake that a wrong result shows, if there is one. Runs only on failure."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from nvlibs_test.core.arrays import Array, convert, to_host
from nvlibs_test.core.element_types import (
    BFLOAT16,
    DOUBLE,
    FORMATS,
    HALF,
    DType,
    is_fp8,
    is_integer,
)
from nvlibs_test.numerics.compare import ExpectedResult
from nvlibs_test.numerics.passes import Pass
from nvlibs_test.ops.registry import operation_of

_MAX_MULTIPLY_ADDS = 1 << 25  # Each mistake that is tried costs a reference.
_MIN_ELEMENTS = 4  # Fewer could match by chance.
_MIN_ELEMENTS_FOR_NOISE = 32
_MAX_BIAS_OF_NOISE = 0.5
# The errors of a narrow accumulator, in roundoffs of the typical result for each square root of
# the number of terms.
_MAX_ACCUMULATOR_ERROR = 2.0


def matching_mistake(one: Pass, expected: ExpectedResult, result: Array) -> str | None:
    """The mistake under which the result would meet the bound that it missed."""
    problem = one.problem
    too_vague = one.bound.coarse or result.size < _MIN_ELEMENTS
    if too_vague or one.name == "exact" or problem.multiply_adds > _MAX_MULTIPLY_ADDS:
        return None
    arrays = {name: to_host(array) for name, array in expected.arrays.items()}
    result = to_host(result)
    for mistake in operation_of(problem).mistakes(problem, arrays):
        mistaken = dataclasses.replace(one, problem=mistake.problem)
        if _meets(mistaken, {**arrays, **mistake.arrays}, mistake.reread(result)):
            return f"the result is what you get if {mistake.text}"
    return None


def _meets(one: Pass, arrays: Mapping[str, Array], result: Array) -> bool:
    expected = ExpectedResult(one, arrays, np.random.default_rng(0), reused=False)
    with np.errstate(all="ignore"):
        compared = expected.compared(result, one.bound)
        return all(distances.max() <= one.bound.tolerance for _, _, distances in compared)


def narrow_accumulator(one: Pass, expected: ExpectedResult, result: Array) -> str | None:
    """Says so if the errors are the noise of a sum that is kept in 16 bits.

    In a 16-bit result a dropped product can look the same, so there the caller must also know
    that the exact pass found nothing.
    """
    dtype = one.problem.result.dtype
    if is_integer(dtype) or one.name == "exact" or result.size < _MIN_ELEMENTS_FOR_NOISE:
        return None
    if is_fp8(dtype):  # Its own rounding is coarser than that noise.
        return None
    residual = expected.residual(result, one.bound)
    terms = one.problem.multiply_adds / result.size
    if terms <= 1 or not residual.bias < _MAX_BIAS_OF_NOISE:
        return None
    # Every bfloat16 of moderate size is a half too, so that result cannot show a sum in half.
    for narrow in (BFLOAT16,) if dtype == BFLOAT16 else (HALF, BFLOAT16):
        allowed = _MAX_ACCUMULATOR_ERROR * FORMATS[narrow].unit * terms**0.5
        if residual.relative_error <= allowed and _holds(narrow, result):
            return f"the errors are those of a 16-bit accumulator: the sum is kept in {narrow}"
    return None


def _holds(dtype: DType, result: Array) -> bool:
    with np.errstate(over="ignore"):
        values = convert(to_host(result), DOUBLE)
        return bool((values.astype(dtype).astype(DOUBLE) == values).all())
