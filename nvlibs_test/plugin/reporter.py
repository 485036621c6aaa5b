"""Gathers a run's rows into its exit status, its last lines and its files."""

import contextlib
import time
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest
from pytest import ExitCode

from nvlibs_test.core.errors import BadInput
from nvlibs_test.plugin import algo_globs
from nvlibs_test.plugin.items import node_id
from nvlibs_test.plugin.keys import DEATHS, ENVIRONMENT, ROWS
from nvlibs_test.plugin.plan import Plan
from nvlibs_test.plugin.run_rows import RunRows
from nvlibs_test.plugin.runner import ItemRunner
from nvlibs_test.reporting.environment import describe_backend
from nvlibs_test.reporting.files import write_atomically
from nvlibs_test.reporting.gate import RunResult, judge_run
from nvlibs_test.reporting.report import (
    Report,
)
from nvlibs_test.reporting.terminal import (
    Line,
    common_trait_lines,
    disagreement_lines,
    summary_lines,
)
from nvlibs_test.worker.interruption import Interruption

# The report is also saved along the way, since nothing can be done after SIGKILL.
_SAVE_SECONDS = 5.0
_SAVE_SHARE = 0.01  # Of the run's time, at most.
_UNDER_WAY = "the run was killed, or is still going"


class Reporter:
    """`runner` is None if all the workers are remote.

    Raises BadInput if the report cannot be saved.
    """

    def __init__(self, config: pytest.Config, plan: Plan, runner: ItemRunner | None) -> None:
        self._option, self._plan, self._runner = config.option, plan, runner
        self._report_path, self._known_path = (
            Path(name).absolute() if name else None
            for name in (config.option.nv_report, config.option.nv_known)
        )
        self._rows = RunRows(plan, runner.environment if runner else None)
        self._interruption = Interruption()
        config.add_cleanup(self._interruption.close)
        self._cause = "the run stopped early"
        self._next_save = 0.0
        self._lines: list[Line] = []
        self._ran: set[str] = set()  # Node ids.
        self._unmatched: list[str] = []  # Values of --nv_algo that match nothing in any item.
        self._deaths: list[str] = []  # Deaths of workers that belong to no row.
        self._save_progress()

    def pytest_report_header(self) -> list[str]:
        lines = [describe_backend(self._runner.environment)] if self._runner else []
        if shard := self._plan.shard:
            lines.append(
                f"shard {shard.index} (of 0 to {shard.total - 1}):"
                f" {len(self._plan.selected)} of {shard.items} items"
            )
        return [f"nvlibs-test: {line}" for line in lines]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._rows.expect(item.nodeid for item in session.items)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._rows.expect(ids)

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, report: Any) -> None:
        self._cause = f"the pytest worker {report.node.gateway.id} died"
        self._rows.add_lost(crashitem, self._cause)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        self._deaths += getattr(node, "workeroutput", {}).get(DEATHS, [])
        if error and not hasattr(node, "workeroutput"):  # xdist ignores a death between items.
            self._deaths.append(f"the pytest worker {node.gateway.id} died")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not hasattr(report, ROWS):
            return
        # Removed from the TestReport, which other plugins may go on to serialize.
        rows = vars(report).pop(ROWS)
        self._ran.add(report.nodeid)
        self._rows.add(report.nodeid, rows, vars(report).pop(ENVIRONMENT))
        with contextlib.suppress(BadInput):  # The final save reports the error.
            self._save_progress()

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        """An item that the back end does not take prints no `s`. The summary counts it."""
        is_ours = report.when == "call" and report.nodeid in self._ran
        if is_ours and report.skipped and not hasattr(report, "wasxfail"):
            return "skipped", "", "SKIPPED"
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        """Makes the last calls to the back end here, where Ctrl-C can still interrupt them."""
        result = yield
        if globs := self._plan.settings.algos:
            seen = {row.algo for row in self._rows.report("").rows}
            self._unmatched = algo_globs.unmatched(globs, seen)
            # The shard, the filter or pytest's own selection may have left the matches out.
            items = filter(self._plan.runs, self._plan.items)
            others = [item for item in items if node_id(item) not in self._ran]
            if self._runner:
                self._unmatched = algo_globs.unoffered(self._unmatched, others, self._runner.client)
            elif others:
                self._unmatched = []
        if self._runner:
            self._runner.client.close()
        return result

    @pytest.hookimpl(tryfirst=True)  # Before xdist waits for its workers.
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        with self._interruption.ignored():
            if self._interruption.signal_name:
                self._cause = f"interrupted by {self._interruption.signal_name}"
            elif session.shouldfail:
                self._cause = str(session.shouldfail)
                session.exitstatus = ExitCode.TESTS_FAILED  # xdist makes it INTERRUPTED.
            if self._runner:
                self._rows.add_unfinished(self._runner.unfinished)
            report = self._rows.report(self._cause)
            result = self._judge(report, session.exitstatus)
            session.exitstatus = result.status
            self._lines = summary_lines(report, too_little_checked=result.too_little_checked)
            self._lines += common_trait_lines(self._plan.items, report.rows)
            if (repair := self._plan.repair) and not self._plan.updating:
                self._lines += disagreement_lines(report.rows, self._option.nv_known, repair)
            for save in (self._save_report, self._save_known):
                try:
                    save(report)
                except BadInput as error:
                    self._lines.append(Line(str(error), bad=True))
                    session.exitstatus = ExitCode.USAGE_ERROR

    @pytest.hookimpl(tryfirst=True, wrapper=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Any:
        result = yield
        for line, bad in self._lines:
            terminalreporter.write_line(f"nvlibs-test: {line}", red=bad)
        return result

    def _judge(self, report: Report, pytest_status: int) -> RunResult:
        if pytest_status == ExitCode.NO_TESTS_COLLECTED and self._rows.idle:
            pytest_status = ExitCode.OK
        shard, unmatched = self._plan.shard, algo_globs.left_to_this_run(self._unmatched)
        return judge_run(
            report,
            self._rows.by_item(),
            max_unsupported=self._option.nv_max_unsupported,
            bad_flags=[algo_globs.complaint("--nv_algo", glob) for glob in unmatched],
            deaths=self._deaths + (self._runner.client.deaths if self._runner else []),
            shard_share=len(self._plan.selected) / shard.items if shard and shard.items else 1.0,
            may_check_nothing=self._rows.idle or self._matches_are_elsewhere(report),
            runner_status=pytest_status,
        )

    def _matches_are_elsewhere(self, report: Report) -> bool:
        """Whether this is a shard with nothing that --nv_algo matches, in a run that has some."""
        globs, shard = self._plan.settings.algos, self._plan.shard
        if not (globs and shard and self._ran and not self._unmatched):
            return False
        return len(algo_globs.unmatched(globs, {row.algo for row in report.rows})) == len(globs)

    def _save_progress(self) -> None:
        path, start = self._report_path, time.monotonic()
        if path and start >= self._next_save and (path.is_file() or not path.exists()):
            so_far = self._rows.report(_UNDER_WAY)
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
            changed = self._rows.update_known(self._known_path)
            news = "updated; review it and write the reasons" if changed else "is up to date"
            self._lines.append(Line(f"{self._option.nv_known} {news}"))
