"""Decides whether a run passes, and gives its exit status. It needs no pytest."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nvlibs_test.core.row import CHECKED, Row
from nvlibs_test.reporting import shortfall
from nvlibs_test.reporting.report import Report, fails_gate, is_internal

# The exit statuses, which are pytest's.
OK, FAILED, INTERNAL_ERROR, BAD_INPUT, NOTHING_CHECKED = 0, 1, 3, 4, 5


class RunResult(NamedTuple):
    status: int
    too_little_checked: bool


def judge_run(
    report: Report,
    rows_by_item: Iterable[Sequence[Row]],
    *,
    max_unsupported: float | None = None,
    bad_flags: Sequence[str] = (),
    deaths: Sequence[str] = (),
    shard_share: float = 1.0,
    may_check_nothing: bool = False,
    runner_status: int | None = None,
) -> RunResult:
    """Adds to `report.complaints`. Any complaint fails the run, including one already there.

    `rows_by_item` has the rows of each item that ran; none if --nv_algo matched no algorithm of it.
    `bad_flags` are complaints about flags, and `deaths` are a WorkerClient's.
    `shard_share` is this shard's part of the whole run's items.
    `runner_status` is pytest's own status. Without it, a failing row gives FAILED.
    """
    checked, declined, rowless = _count_items(rows_by_item)
    status, too_little = OK, None
    if not checked and not may_check_nothing:
        status, too_little = NOTHING_CHECKED, "nothing was checked"
    elif checked and not report.incomplete:
        too_little = shortfall.complaint(checked, declined, rowless, max_unsupported, shard_share)
    if too_little:
        report.complaints.append(too_little)
    if bad_flags:
        status = status or BAD_INPUT
    report.complaints += [*bad_flags, *dict.fromkeys(deaths)]
    if internal := sum(map(is_internal, report.rows)):
        report.complaints.append(
            f"internal error in {internal} of the rows: the fault is nvlibs-test's and not"
            " the kernel's, so please report it"
        )
        return RunResult(INTERNAL_ERROR, bool(too_little))
    if report.complaints or report.incomplete:
        status = status or FAILED
    if runner_status is None:
        runner_status = FAILED if any(map(fails_gate, report.rows)) else OK
    return RunResult(runner_status or status, bool(too_little))


def _count_items(rows_by_item: Iterable[Sequence[Row]]) -> tuple[int, int, int]:
    """How many were checked, were declined, and had no row.

    An item that is disabled, or outside what the back end declares, is none of these.
    """
    checked = declined = rowless = 0
    for rows in rows_by_item:
        if not rows:
            rowless += 1
        elif any(row.outcome in CHECKED for row in rows):
            checked += 1
        elif any(row.outcome != "disabled" and not row.outside for row in rows):
            declined += 1
    return checked, declined, rowless
