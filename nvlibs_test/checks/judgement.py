"""Decides, from the results of its passes, whether one algorithm's values are right."""

import math
from typing import Any

from nvlibs_test.checks.diagnosis import matching_mistake, narrow_accumulator
from nvlibs_test.checks.mismatch import describe_mismatch, finite
from nvlibs_test.checks.widening import Widening
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.problem import Problem
from nvlibs_test.core.row import CheckFailed
from nvlibs_test.numerics.blanks import describe_blank
from nvlibs_test.numerics.compare import ExpectedResult, Measure
from nvlibs_test.numerics.passes import Criteria, Pass

_COARSE_LEEWAY = 4  # Errors this many times a coarse bound fail, whatever the exact pass says.
# A usable result has a norm within this factor of the reference's, and this much correlation.
_USABLE_SIZE, _USABLE_CORRELATION = 2.0, 0.5
_MIN_ELEMENTS_FOR_A_NORM = 8  # Fewer could all be near zero by chance.


class Judgement:
    """`pending` holds the passes still to run, and `fields` what the row is to say of them."""

    def __init__(self, problem: Problem, criteria: Criteria) -> None:
        self.algorithm = algorithm = criteria.algorithm
        self._widening = Widening(problem, criteria)
        self._may_widen = bool(algorithm.wider) and not problem.is_empty
        self._keeps_upstreams_verdict = criteria.upstream
        self.pending = list(self._widening.kind.passes)
        self.fields: dict[str, Any] = {"numerics": algorithm.numerics.declared(), "wrong": {}}
        self._decided = False  # Whether a pass has judged the values conclusively.
        # The constant results that no conclusive pass has ruled out yet.
        self._blanks = frozenset() if problem.is_empty else problem.blank_values
        self.mismatch: CheckFailed | None = None  # The failure of the first pass that failed.
        # A large error in a pass whose bound is too coarse to fail the row at once.
        self.gross_error: CheckFailed | None = None
        # The failure of two runs that had to agree and did not.
        self.irreproducible: CheckFailed | None = None
        # The first access to a closed page, or change to the floating-point modes. It fails the row
        # only if nothing else does.
        self.trespass: CheckFailed | None = None
        self.seconds = dict.fromkeys(("data", "kernel", "reference", "comparison"), 0.0)
        self._cause: str | None = None
        self._accumulator_suspicion: str | None = None
        # A rounding failure that Winograd or FFT would explain. It stands unless the exact pass
        # shows their noise too.
        self._unconfirmed: CheckFailed | None = None
        self._bias: CheckFailed | None = None  # Errors within the bound that all fall to one side.

    def add(self, expected: ExpectedResult, current: Pass, result: Array) -> None:
        if current.special:
            self._add_special(expected, current, result)
            return
        bound = current.bound
        measure = expected.measure(result, bound, self._blanks)
        missed = not (measure.distance <= bound.tolerance or measure.overflows)
        if missed and self._may_widen and not self.mismatch:
            if current.name == "exact" and self._widen_for_integers(
                expected, current, result, measure
            ):
                return
            if current.name == "rounding" and self._widen_for_rounding(expected, current, result):
                bound = self._widening.kind.passes[0].bound
                measure, missed = expected.measure(result, bound, self._blanks), False
        if missed and bound.coarse and self._ordinary_pending:  # Leave the decision to those.
            missed = False
            if not measure.distance <= _COARSE_LEEWAY * bound.tolerance:
                self.gross_error = self._noted(
                    current.name, describe_mismatch(current, expected, result, bound)
                )
        inconclusive = bound.coarse or measure.overflows
        field = "exact" if current.name == "exact" else "rounding"
        if missed:
            failure = self._noted(current.name, describe_mismatch(current, expected, result, bound))
            if not self.mismatch:
                self.mismatch = failure
                self._diagnose(expected, current, result)
            self.fields[field] = "failed"
            return
        if self.fields.get(field) != "failed":
            self.fields[field] = "inconclusive" if inconclusive else "passed"
        if not inconclusive:
            self._decided = True
            self._blanks = frozenset(v for v in self._blanks if not expected.rejects(bound, v))
            self._check_bias(expected, current, result)
        elif current.name == "rounding" and all(p.bound.coarse for p in self._ordinary_pending):
            self.gross_error = self.gross_error or self._unusable(
                expected, current, result, measure
            )
        if current.name != "exact" or "tolerance" not in self.fields:
            distance = max(measure.distance, self.fields.get("distance") or 0)
            self.fields |= {"distance": finite(distance), "tolerance": finite(bound.tolerance)}

    @property
    def _ordinary_pending(self) -> list[Pass]:
        return [later for later in self.pending if not later.special]

    def _add_special(self, expected: ExpectedResult, current: Pass, result: Array) -> None:
        measure = expected.measure(result, current.bound)
        if measure.distance <= current.bound.tolerance or measure.overflows:
            return
        mismatch = describe_mismatch(current, expected, result, current.bound)
        self.mismatch = self.mismatch or mismatch
        self._noted(current.name, mismatch)
        self.fields["exact" if current.name == "exact" else "rounding"] = "failed"

    def _check_bias(self, expected: ExpectedResult, current: Pass, result: Array) -> None:
        """A hidden engine is spared, as it may be of a wider kind and still meet this bound."""
        if self._may_widen or not getattr(current.bound, "unbiased", False):
            return
        lean = expected.lean(result)
        if lean and lean.size > lean.threshold:
            self._bias = CheckFailed("rounding_bias", lean.describe(current.problem.result_name))

    @property
    def likely_cause(self) -> str | None:
        """What the first wrong result shows about its fault."""
        if self._accumulator_suspicion and self.fields.get("exact") == "passed":
            return self._accumulator_suspicion
        return self._cause

    def _diagnose(self, expected: ExpectedResult, current: Pass, result: Array) -> None:
        self._cause = matching_mistake(current, expected, result)
        if not self._cause:
            self._accumulator_suspicion = narrow_accumulator(current, expected, result)
            if result.dtype.itemsize > 2:  # Only a narrow sum fills it with 16-bit values.
                self._cause = self._accumulator_suspicion

    def failure(self) -> CheckFailed | None:
        """Why the values are wrong, once every pass has run."""
        if not self.mismatch and (late := self._unconfirmed or self.gross_error or self._bias):
            self.fields["rounding"] = "failed"
            return late
        return self.mismatch

    def doubt(self) -> str | None:
        """Why values that met every bound still cannot be called right."""
        if not self._decided:
            return "no fault seen, but the declared numerics are too coarse to judge the values"
        if self._blanks and self._keeps_upstreams_verdict:
            self.fields["zeros_pass"] = True
        elif self._blanks:
            return f"no fault seen, but {describe_blank(self._blanks)} would pass this case too"
        return None

    def _noted(self, name: str, failure: CheckFailed) -> CheckFailed:
        mismatch, wrong = failure.fields["mismatch"], self.fields["wrong"]
        wrong[name] = max(wrong.get(name, 0), mismatch["count"] / math.prod(mismatch["shape"]))
        return failure

    def _unusable(
        self, expected: ExpectedResult, current: Pass, result: Array, measure: Measure
    ) -> CheckFailed | None:
        """Fails a result that does not resemble the reference, whatever numerics were declared.

        It does not apply where the case's own types and data leave no precision.
        """
        plain = self._widening.undeclared().passes[0].bound
        if plain.coarse or plain.overflows(measure.peak) or result.size < _MIN_ELEMENTS_FOR_A_NORM:
            return None
        residual = expected.residual(result, current.bound)
        size, correlation = residual.norm_ratio, residual.correlation
        if measure.overflows and not math.isfinite(size):
            return None  # The declared types may overflow on this data.
        if 1 / _USABLE_SIZE <= size <= _USABLE_SIZE and correlation >= _USABLE_CORRELATION:
            return None
        failure = self._noted("rounding", describe_mismatch(current, expected, result, plain))
        return CheckFailed(
            reason=f"the result is unusable whatever was declared: its norm is {size:.3g} times the"
            f" reference's, and their correlation is {correlation:.2f}; {failure}",
            **failure.fields,
        )

    def _widen_for_rounding(self, expected: ExpectedResult, current: Pass, result: Array) -> bool:
        widening = self._widening
        if not widening.explain_rounding(expected, result):
            return False
        # Keep the current exact pass, whose errors must confirm the transform.
        if widening.kind.blurs_integers:
            self._unconfirmed = describe_mismatch(current, expected, result, current.bound)
        else:
            self.pending = widening.kind.passes[1:]
        self._note_wider_numerics()
        return True

    def _widen_for_integers(
        self, expected: ExpectedResult, current: Pass, result: Array, measure: Measure
    ) -> bool:
        """Where a transform explains the errors, its own exact passes take this one's place."""
        widening = self._widening
        if not widening.explain_integers(expected, current, result, measure):
            return False
        self._unconfirmed = None
        self.fields["exact"] = "inconclusive"
        self.pending = widening.kind.passes[1:]
        self._note_wider_numerics()
        return True

    def _note_wider_numerics(self) -> None:
        self.fields |= {"numerics": self._widening.kind.numerics.declared(), "widened": True}
