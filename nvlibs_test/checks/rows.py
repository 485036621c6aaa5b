"""Makes an algorithm's row from its judgement."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from nvlibs_test.checks.errors import explain_error
from nvlibs_test.checks.judgement import Judgement
from nvlibs_test.core.item import Item
from nvlibs_test.core.row import FAILURES, Outcome, Row
from nvlibs_test.ops.registry import operation_of


def finished_row(item: Item, judgement: Judgement) -> Row:
    """The row of an algorithm that has no pass left."""
    irreproducible, trespass = judgement.irreproducible, judgement.trespass
    if failure := judgement.failure() or irreproducible or trespass:
        outcome, fields = explain_error(failure)
        if irreproducible not in (None, failure):
            fields["reason"] += f"; also, it is {irreproducible}"
        if trespass not in (None, failure):
            fields["reason"] += f"; also, {trespass}"
        return _row(item, judgement, outcome, fields)
    if doubt := judgement.doubt():
        return _row(item, judgement, "unsupported", {"reason": doubt})
    return _row(item, judgement, "passed", {})


def row_after_error(item: Item, judgement: Judgement, error: Exception) -> Row:
    """The row of an algorithm whose call raised.

    After an earlier failure, a refusal leaves that failure as the outcome. Any other error becomes
    the outcome, and mentions the earlier failure.
    """
    outcome, fields = explain_error(error)
    earlier = judgement.mismatch or judgement.gross_error or judgement.irreproducible
    if not earlier and fields.get("check") not in ("stray_write", "operand_changed"):
        earlier = judgement.trespass  # Those two have described it already.
    if earlier:
        if outcome == "unsupported":
            return finished_row(item, judgement)
        fields["reason"] += f"; before that, {earlier}"
    return _row(item, judgement, outcome, fields)


def row_after_twin(item: Item, twin_rows: Iterator[Row], own_rows: Iterator[Row]) -> Row:
    """Runs one algorithm on an item's twin, if it takes that, and then on the item itself.

    A kept plan may spoil either, so the row fails if either does. Its own failure comes first.
    """
    twin = next((row for row in list(twin_rows) if row.outcome in FAILURES), None)
    if twin is None:
        (own,) = own_rows
        return own
    # After these two the worker's memory cannot be trusted.
    if twin.outcome != "crashed" and twin.check != "stray_write":
        (own,) = own_rows
        if own.outcome in FAILURES:
            return own
    reason = f"in its twin: {twin.reason}"
    return dataclasses.replace(twin, direction=item.problem.direction, reason=reason)


def _row(item: Item, judgement: Judgement, outcome: Outcome, fields: dict[str, Any]) -> Row:
    algorithm = judgement.algorithm
    if notes := operation_of(item.problem).failure_notes(item.problem, fields.get("check")):
        lines = [fields.get("details"), *(f"note: {note}" for note in notes)]
        fields = {**fields, "details": "\n".join(filter(None, lines))}
    if judgement.likely_cause and "mismatch" in fields:
        fields["mismatch"]["likely_cause"] = judgement.likely_cause
    if algorithm.contradiction:
        outcome, fields = _with_contradiction(outcome, fields, algorithm.contradiction)
    return Row.of(
        item,
        algorithm.name,
        outcome,
        guards=algorithm.guarded,
        emulated=algorithm.emulated,
        notes=algorithm.notes,
        workspace_bytes=algorithm.workspace_bytes,
        seconds={name: round(value, 6) for name, value in judgement.seconds.items()},
        **judgement.fields | fields,
    )


def _with_contradiction(
    outcome: Outcome, fields: dict[str, Any], contradiction: str
) -> tuple[Outcome, dict[str, Any]]:
    """A contradiction fails the row, which still says how the kernel itself did."""
    reason = fields.get("reason", "")
    if outcome in FAILURES:
        return outcome, {**fields, "reason": f"{reason}; also, {contradiction}"}
    if outcome == "passed":
        contradiction += "; its results are right"
    elif reason not in contradiction:
        contradiction += f"; {reason}"
    return "failed", {"check": "consistency", "reason": contradiction}
