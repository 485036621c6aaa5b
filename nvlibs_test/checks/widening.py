"""Which of an algorithm's possible numerics its results call for. docs/numerics.md gives the rule.

A kind must explain the very result that failed. Merely running the kernel anew under a wider bound
would excuse any fault that comes and goes.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from nvlibs_test.core.arrays import Array, convert, module_of
from nvlibs_test.core.backend import Numerics
from nvlibs_test.core.element_types import FLOAT
from nvlibs_test.core.problem import Problem
from nvlibs_test.numerics.bounds import COARSE
from nvlibs_test.numerics.compare import ExpectedResult, Measure
from nvlibs_test.numerics.empty import empty_pass
from nvlibs_test.numerics.passes import Criteria, Pass
from nvlibs_test.numerics.residual import Residual
from nvlibs_test.ops.registry import operation_of

# The most noise allowed to a kind that has no exact pass, as a share of the largest result.
_UNCHECKED = 0.01
_FAINT = 0.05  # Noise this small is rounded away in most elements of a 16-bit result.
_MIN_SHARE = 0.1  # Any larger noise must change at least this share of the elements.
_MAX_BIAS, _MIN_ELEMENTS_FOR_BIAS = 0.9, 32


class Kind(NamedTuple):
    """One of the numerics that an algorithm may have, and the passes that judge it."""

    numerics: Numerics
    passes: list[Pass]

    @property
    def blurs_integers(self) -> bool:
        """Whether it errs on small integers. A 4x4 Winograd tile does not, as it only halves."""
        return self.numerics.transform not in (None, "winograd_4x4")


class Widening:
    """`kind` starts as the algorithm's own numerics, and only ever moves along its `wider` ones."""

    def __init__(self, problem: Problem, criteria: Criteria) -> None:
        self._problem, self._criteria, self._algorithm = problem, criteria, criteria.algorithm
        self.kind = self._kind_of(self._algorithm.numerics)

    def explain_rounding(self, expected: ExpectedResult, result: Array) -> bool:
        """Moves to the first kind whose bound a result of the first pass meets, if there is one."""
        # On data with no mean, honest rounding has no bias. On other data a narrow sum can stall.
        zero_mean = self._criteria.data.bounds is None
        if zero_mean and _biased(expected.residual(result, self.kind.passes[0].bound)):
            return False
        for kind in self._remaining_kinds():
            bound = kind.passes[0].bound
            measure = expected.measure(result, bound)
            if measure.distance <= bound.tolerance or measure.overflows:
                self.kind = kind
                return True
        return False

    def explain_integers(
        self, expected: ExpectedResult, failed: Pass, result: Array, measure: Measure
    ) -> bool:
        """Moves to the first transform whose noise the errors of an exact pass may be, if any."""
        if not _looks_like_noise(expected, failed, result, measure):
            return False
        for kind in self._remaining_kinds():
            rounding, *exact = (one for one in kind.passes if not one.special)
            noise = min(rounding.bound.tolerance, COARSE if exact else _UNCHECKED) * measure.peak
            if kind.numerics.transform and failed not in kind.passes and measure.distance < noise:
                self.kind = kind
                return True
        return False

    def undeclared(self) -> Kind:
        """The kind of a direct sum in the case's own types, with nothing declared."""
        return self._kind_of(Numerics())

    def _remaining_kinds(self) -> Iterator[Kind]:
        order = (self._algorithm.numerics, *self._algorithm.wider)
        return map(self._kind_of, order[order.index(self.kind.numerics) :])

    def _kind_of(self, numerics: Numerics) -> Kind:
        if self._problem.is_empty:
            return Kind(numerics, [empty_pass(self._problem)])
        algorithm = dataclasses.replace(self._algorithm, numerics=numerics)
        criteria = dataclasses.replace(self._criteria, algorithm=algorithm)
        return Kind(numerics, operation_of(self._problem).passes(self._problem, criteria))


def _looks_like_noise(
    expected: ExpectedResult, failed: Pass, result: Array, measure: Measure
) -> bool:
    """A transform's errors have fractions, touch many elements, and follow no pattern."""
    values = convert(result, FLOAT)
    if bool((values == module_of(values).rint(values)).all()):
        return False  # A dropped or misplaced product leaves whole numbers.
    residual = expected.residual(result, failed.bound)
    spread = measure.distance <= _FAINT or residual.share_differing >= _MIN_SHARE
    return spread and not _biased(residual)


def _biased(residual: Residual) -> bool:
    return residual.count >= _MIN_ELEMENTS_FOR_BIAS and residual.bias > _MAX_BIAS
