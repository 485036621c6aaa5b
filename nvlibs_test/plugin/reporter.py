"""Gathers a run's rows into its exit status, its last lines and its files."""

import contextlib
import time
from collections import Counter
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest
from pytest import ExitCode

from nvlibs_test.core.errors import BadInput
from nvlibs_test.plugin import algo_globs, shortfall
from nvlibs_test.plugin.item_rows import Examiner
from nvlibs_test.plugin.items import ENVIRONMENT, ROWS, node_id
from nvlibs_test.plugin.plan import Plan
from nvlibs_test.plugin.run_rows import RunRows
from nvlibs_test.plugin.xdist import DEATHS
from nvlibs_test.reporting.environment import describe_backend
from nvlibs_test.reporting.files import write_atomically
from nvlibs_test.reporting.report import (
    Report,
    RowDict,
    counted,
    fails_gate,
    is_internal,
    known_state,
)
from nvlibs_test.worker.client import WorkerClient
from nvlibs_test.worker.interruption import Interruption

# The report is also saved along the way, since nothing can be done after SIGKILL.
_SAVE_SECONDS = 5.0
_SAVE_SHARE = 0.01  # Of the run's time, at most.
_DISAGREEMENTS = {None: "not listed", "changed": "of a different kind", "fixed": "now passing"}
_UNDER_WAY = "the run was killed, or is still going"


class Reporter:
    """`checker` and `examiner` are None if all the workers are remote.

    Raises BadInput if the report cannot be saved.
    """

    def __init__(
        self,
        config: pytest.Config,
        plan: Plan,
        checker: WorkerClient | None,
        examiner: Examiner | None,
    ) -> None:
        self._checker = checker
        self._option, self._plan, self._examiner = config.option, plan, examiner
        self._report_path, self._known_path = (
            Path(name).absolute() if name else None
            for name in (config.option.nv_report, config.option.nv_known)
        )
        self._ledger = RunRows(plan, examiner.environment if examiner else None)
        self._interruption = Interruption()
        config.add_cleanup(self._interruption.close)
        self._cause = "the run stopped early"
        self._next_save = 0.0
        self._lines: list[tuple[str, bool]] = []  # Each with whether it is bad news.
        self._ran: set[str] = set()  # Node ids.
        self._rowless = 0  # Items that --nv_algo left with no row.
        self._unmatched: list[str] = []  # Values of --nv_algo that match nothing in any item.
        self._thin = False  # Whether too little was checked.
        self._deaths: list[str] = []  # Those that belong to no row.
        self._save_progress()

    def pytest_report_header(self) -> list[str]:
        lines = [describe_backend(self._examiner.environment)] if self._examiner else []
        if shard := self._plan.shard:
            lines.append(
                f"shard {shard.index} (of 0 to {shard.total - 1}):"
                f" {len(self._plan.selected)} of {shard.items} items"
            )
        return [f"nvlibs-test: {line}" for line in lines]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._ledger.expect(item.nodeid for item in session.items)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._ledger.expect(ids)

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, report: Any) -> None:
        self._cause = f"the pytest worker {report.node.gateway.id} died"
        self._ledger.add_lost(crashitem, self._cause)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        self._deaths += getattr(node, "workeroutput", {}).get(DEATHS, [])
        if error and not hasattr(node, "workeroutput"):  # Between items, xdist takes no offence.
            self._deaths.append(f"the pytest worker {node.gateway.id} died")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not hasattr(report, ROWS):
            return
        # pytest keeps every TestReport to the end.
        rows = vars(report).pop(ROWS)
        self._ran.add(report.nodeid)
        self._rowless += rows == "[]"
        self._ledger.add(report.nodeid, rows, vars(report).pop(ENVIRONMENT))
        with contextlib.suppress(BadInput):  # The last save will say so.
            self._save_progress()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        """What is left for the back end is done here, where Ctrl-C can still end it."""
        result = yield
        if globs := self._plan.settings.algos:
            seen = {row["algo"] for row in self._ledger.report("").rows}
            self._unmatched = algo_globs.unmatched(globs, seen)
            # The shard, the filter or pytest's own selection may have left the matches out.
            items = filter(self._plan.runs, self._plan.items)
            others = [item for item in items if node_id(item) not in self._ran]
            if self._checker:
                self._unmatched = algo_globs.unoffered(self._unmatched, others, self._checker)
            elif others:
                self._unmatched = []
        if self._checker:
            self._checker.close()
        return result

    @pytest.hookimpl(tryfirst=True)  # Before xdist waits for its workers.
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        with self._interruption.ignored():
            if self._interruption.signal_name:
                self._cause = f"interrupted by {self._interruption.signal_name}"
            elif session.shouldfail:
                self._cause = str(session.shouldfail)
                session.exitstatus = ExitCode.TESTS_FAILED  # xdist makes it INTERRUPTED.
            if self._examiner:
                self._ledger.add_unfinished(self._examiner.unfinished)
            report = self._ledger.report(self._cause)
            session.exitstatus = self._status(report, session.exitstatus)
            self._summarize(report)
            for save in (self._save_report, self._save_known):
                try:
                    save(report)
                except BadInput as error:
                    self._lines.append((str(error), True))
                    session.exitstatus = ExitCode.USAGE_ERROR

    @pytest.hookimpl(tryfirst=True, wrapper=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Any:
        result = yield
        for line, bad in self._lines:
            terminalreporter.write_line(f"nvlibs-test: {line}", red=bad)
        return result

    def _status(self, report: Report, status: int) -> int:
        """Adds to the report's complaints. Any complaint fails the run, whoever made it."""
        checked, unchecked = self._ledger.coverage()
        limit, complaints = self._option.nv_max_unsupported, report.complaints
        if status == ExitCode.NO_TESTS_COLLECTED and self._ledger.idle:
            status = ExitCode.OK
        ours = ExitCode.OK
        if not checked and not self._ledger.idle and not self._matches_are_elsewhere(report):
            ours, self._thin = ExitCode.NO_TESTS_COLLECTED, True
            complaints.append("nothing was checked")
        elif checked and not report.incomplete:
            shard = self._plan.shard
            share = len(self._plan.selected) / shard.items if shard else 1.0
            if too_few := shortfall.complaint(checked, unchecked, self._rowless, limit, share):
                self._thin = True
                complaints.append(too_few)
        if unmatched := algo_globs.left_to_this_run(self._unmatched):
            ours = ours or ExitCode.USAGE_ERROR
            complaints += [algo_globs.complaint("--nv_algo", glob) for glob in unmatched]
        complaints += dict.fromkeys(self._deaths + (self._checker.deaths if self._checker else []))
        if internal := sum(map(is_internal, report.rows)):
            complaints.append(
                f"internal error in {internal} of the rows: the fault is nvlibs-test's and not"
                " the kernel's, so please report it"
            )
            return ExitCode.INTERNAL_ERROR
        if complaints or report.incomplete:
            ours = ours or ExitCode.TESTS_FAILED
        return status or ours

    def _matches_are_elsewhere(self, report: Report) -> bool:
        """Whether this is a shard with nothing that --nv_algo matches, in a run that has some."""
        globs, shard = self._plan.settings.algos, self._plan.shard
        if not (globs and shard and self._ran and not self._unmatched):
            return False
        return len(algo_globs.unmatched(globs, {row["algo"] for row in report.rows})) == len(globs)

    def _summarize(self, report: Report) -> None:
        for other in [{}, *report.other_environments] if "seed" in report.environment else []:
            self._lines.append((describe_backend(report.environment | other), False))
        self._lines = list(dict.fromkeys(self._lines))
        self._lines.append((f"rows (item and algorithm): {counted(report.rows)}", False))
        self._lines += [(line, False) for line in _weak_rows(report.rows)]
        bad = [*report.complaints, *[f"incomplete: {report.incomplete}"] * bool(report.incomplete)]
        if self._thin:
            bad += shortfall.commonest_reasons(report.rows)
        states = Counter(map(known_state, filter(fails_gate, report.rows)))
        if states and self._plan.repair and not self._plan.updating:
            counts = ", ".join(f"{n} {_DISAGREEMENTS[state]}" for state, n in states.items())
            bad.append(f"rows that disagree with {self._option.nv_known}: {counts}")
            bad.append(f"to accept them: {self._plan.repair}")
        self._lines += [(line, True) for line in bad]

    def _save_progress(self) -> None:
        path, start = self._report_path, time.monotonic()
        if path and start >= self._next_save and (path.is_file() or not path.exists()):
            so_far = self._ledger.report(_UNDER_WAY)
            so_far.incomplete = so_far.incomplete or _UNDER_WAY  # Complaints come at the end.
            try:
                write_atomically(path, so_far.to_json())
            finally:
                spent = time.monotonic() - start
                self._next_save = start + max(_SAVE_SECONDS, spent / _SAVE_SHARE)

    def _save_report(self, report: Report) -> None:
        if self._report_path:
            write_atomically(self._report_path, report.to_json())

    def _save_known(self, report: Report) -> None:
        if self._known_path and self._plan.updating:
            changed = self._ledger.update_known(self._known_path)
            news = "updated; review it and write the reasons" if changed else "is up to date"
            self._lines.append((f"{self._option.nv_known} {news}", False))


def _weak_rows(rows: Sequence[RowDict]) -> list[str]:
    """Counts the rows whose verdict says less than it seems to."""
    counts = {
        "whose rounding check was inconclusive": sum(
            row.get("rounding") == "inconclusive" for row in rows
        ),
        "judged under wider numerics": sum(bool(row.get("widened")) for row in rows),
        "that a result of zeros would pass": sum(bool(row.get("zeros_pass")) for row in rows),
    }
    return [f"rows {words}: {count:,}" for words, count in counts.items() if count]
