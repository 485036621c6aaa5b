"""Turns any pass's bound into plain numbers: a value and an allowed error for each element.

It asks the bound about made-up results, and so needs to know nothing of its formula.
"""

import numpy as np

from nvlibs_test.core.arrays import Array
from nvlibs_test.core.element_types import DOUBLE
from nvlibs_test.numerics.compare import ExpectedResult
from nvlibs_test.numerics.passes import Bound
from nvlibs_test.search.scripts.recording import SHOWN_ELEMENTS, Expectation

_HUGE = 1e37  # Finite in float32, in which some references work.
_RANDOM_PROBES = 16
_INSIDE = 0.382  # How far along an element's range it is probed. Small integers never land there.
_EXPONENTS = (-1080.0, 1000.0)  # Of the errors that the bisection tries.
_BISECTIONS = 20
_COARSE_LEEWAY = 4  # A coarse bound proves an error only if it is missed by this factor.


def expectation(expected: ExpectedResult, bound: Bound, found: Array) -> Expectation:
    """`found` is the library's result, in float64."""
    probe = _Probe(expected, bound)
    with np.errstate(all="ignore"):
        _, distances = probe(found)
        is_wrong = ~(distances <= probe.tolerance)
        order = np.argsort(-np.nan_to_num(distances, nan=np.inf), axis=None, kind="stable")
        least, greatest, is_fixed = _right_values(probe, found, order[:SHOWN_ELEMENTS])
        if not is_fixed.all():  # Only the worst elements were probed enough to rule out a tie.
            is_fixed.flat[order[SHOWN_ELEMENTS:]] = False
        values = np.where(least < greatest, least / 2 + greatest / 2, least)
        allowed = np.fmax(
            _furthest(probe, greatest, 1) - values, values - _furthest(probe, least, -1)
        )
        allowed[~np.isfinite(values)] = 0
    worst = order[is_fixed.ravel()[order]][:SHOWN_ELEMENTS]
    return Expectation(values, allowed, is_fixed, worst, bool((is_wrong & is_fixed).any()))


class _Probe:
    def __init__(self, expected: ExpectedResult, bound: Bound) -> None:
        self._expected, self._bound = expected, bound
        self.tolerance = bound.tolerance * (_COARSE_LEEWAY if bound.coarse else 1)
        self.dtype = DOUBLE  # In which the last comparison was made.

    def __call__(self, result: Array) -> tuple[Array, Array]:
        """The right result that is nearest to `result`, and each element's distance from it."""
        nearest, distances = np.empty(result.shape), np.empty(result.shape)
        for box, values, part in self._expected.compared(result, self._bound):
            nearest[box], distances[box], self.dtype = values, part, values.dtype
        return nearest, distances


def _right_values(probe: _Probe, found: Array, suspects: Array) -> tuple[Array, Array, Array]:
    """Each element's least and greatest right value, and whether all between them are right."""
    rng = np.random.default_rng(0)
    probes = [found, np.full(found.shape, _HUGE), np.full(found.shape, -_HUGE)]
    probes += [rng.uniform(-_HUGE, _HUGE, found.shape) for _ in range(_RANDOM_PROBES)]
    for index in suspects:
        spike = np.zeros(found.shape)
        spike.flat[index] = _HUGE
        probes += [spike, -spike]
    right = np.stack([probe(result)[0] for result in probes])
    least, greatest = right.min(axis=0), right.max(axis=0)
    is_single = (least == greatest) | np.isnan(right).all(axis=0)
    inside = least + _INSIDE * (greatest - least)
    is_range = np.isclose(probe(inside)[0], inside, rtol=0, atol=1e-3 * (greatest - least))
    return least, greatest, is_single | (is_range & (abs(right) < _HUGE / 2).all(axis=0))


def _furthest(probe: _Probe, start: Array, sign: int) -> Array:
    """The last value that meets the bound, going up or down from `start`."""
    passing, failing = (np.full(start.shape, exponent) for exponent in _EXPONENTS)
    for _ in range(_BISECTIONS):
        middle = (passing + failing) / 2
        passes = probe(start + sign * 2**middle)[1] <= probe.tolerance
        passing, failing = np.where(passes, middle, passing), np.where(passes, failing, middle)
    # An error that the comparison's own type cannot hold is no allowance.
    return (start + sign * 2**passing).astype(probe.dtype).astype(np.float64)
