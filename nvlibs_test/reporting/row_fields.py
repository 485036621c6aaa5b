"""Fills in the fields of a row that describe its item, which the worker leaves empty."""

import dataclasses

from nvlibs_test.core.item import Item
from nvlibs_test.core.problem import Problem
from nvlibs_test.core.row import FAILURES, Row
from nvlibs_test.reporting.known import Expectations
from nvlibs_test.reporting.markup import encodable
from nvlibs_test.reporting.report import case_hash


def completed_row(
    row: Row, item: Item, case: str, known: Expectations | None = None, *, updating: bool = False
) -> Row:
    """A copy of `row` with all its fields but `rerun`. `case` is `case_text(item)`.

    Only a row that fails, or that the known-failure file lists, keeps its case and its place.
    """
    # The engine and the client still read the original, whose outcome must not become "known".
    row = dataclasses.replace(row, case_hash=case_hash(case))
    add_features(row, item.problem)
    # These come from the kernel, and may hold characters that UTF-8 cannot encode.
    row.algo, row.reason, row.details = map(encodable, (row.algo, row.reason, row.details))
    failed = row.outcome in FAILURES
    if known:
        known.mark(row, updating=updating)
    if failed or row.known:
        row.file, row.line, row.case = item.file, item.line, case
    return row


def add_features(row: Row, problem: Problem) -> None:
    """The type and the layout are those of `x`, or of the first operand where there is no `x`."""
    tensors = problem.tensors
    main = tensors.get("x") or next(iter(tensors.values()))
    row.operation, row.traits = problem.operation, tuple(problem.traits)
    row.dtype, row.layout, row.rank = main.dtype.type.__name__, main.layout, len(main.shape) - 2
