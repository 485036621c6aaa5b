"""What `nvlibs_test.check` returns."""

from collections.abc import Sequence

from nvlibs_test.core.item import Item
from nvlibs_test.core.row import Row
from nvlibs_test.reporting import gate, terminal
from nvlibs_test.reporting.report import Report

_FAILURES_SHOWN = 3
# The result that was last found to be false, for the report of the pytest test that asserted it.
_last_failed: list["CheckResult"] = []


class CheckResult:
    """True if the run passes. It prints as the terminal report."""

    def __init__(
        self, checked: Sequence[tuple[Item, list[Row]]], report: Report, run: gate.RunResult
    ) -> None:
        self._ok = run.status == gate.OK
        #: One for each item and algorithm. Their attributes are the fields of docs/report.md.
        self.rows = report.rows
        self._lines = _report_lines(checked, report, run)

    @property
    def ok(self) -> bool:
        """Whether enough items were checked, and none failed."""
        if not self._ok:
            _last_failed[:] = [self]
        return self._ok

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return "\n".join(self._lines)

    __repr__ = __str__  # What a notebook shows.


def take_failed_results() -> list[CheckResult]:
    taken, _last_failed[:] = list(_last_failed), []
    return taken


def _report_lines(
    checked: Sequence[tuple[Item, list[Row]]], report: Report, run: gate.RunResult
) -> list[str]:
    results = [(item, terminal.item_result(item, rows)) for item, rows in checked]
    failures = [(item, text) for item, (outcome, text) in results if outcome == "failed"]
    failures.sort(key=lambda failure: failure[0].problem.multiply_adds)
    lines = [f"{item.id}\n{text}\n" for item, text in failures[:_FAILURES_SHOWN]]
    if len(failures) > _FAILURES_SHOWN:
        lines.append(
            f"These are the {_FAILURES_SHOWN} smallest of {len(failures)} failing items.\n"
        )
    summary = terminal.summary_lines(report, too_little_checked=run.too_little_checked)
    summary += terminal.common_trait_lines((item for item, _ in checked), report.rows)
    lines += (f"nvlibs-test: {line.text}" for line in summary)
    return [*lines, f"nvlibs-test: {'passed' if run.status == gate.OK else 'FAILED'}"]
