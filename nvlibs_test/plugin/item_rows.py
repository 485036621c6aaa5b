"""Turns an item into rows of the report."""

import dataclasses
import json
from collections.abc import Iterator

from nvlibs_test.cases.writer import case_text
from nvlibs_test.core.item import Item
from nvlibs_test.core.row import FAILURES, Row
from nvlibs_test.plugin.failure import rerun_command
from nvlibs_test.plugin.memory_lock import MemoryLock
from nvlibs_test.plugin.plan import Plan
from nvlibs_test.reporting.environment import environment
from nvlibs_test.reporting.features import features
from nvlibs_test.reporting.known import Expectations
from nvlibs_test.reporting.markup import encodable
from nvlibs_test.reporting.report import RowDict, case_hash, encode, known_state, lean
from nvlibs_test.worker.client import WorkerClient


class Examiner:
    def __init__(self, plan: Plan, checker: WorkerClient, turns: MemoryLock | None = None) -> None:
        self.plan, self._checker, self._turns = plan, checker, turns
        # A remote worker loads a kernel's file from a copy, which no report should name.
        named = checker.settings if plan.settings.backend == "auto" else plan.settings
        self.settings = dataclasses.replace(checker.settings, backend=named.backend)
        self.environment = json.loads(encode(environment(self.settings, checker.environment)))
        self._expectations = Expectations(plan.known.entries, self.environment, plan.known.names)
        self.unfinished: list[RowDict] = []  # What the item under way has so far.

    def rows(self, item: Item) -> list[RowDict]:
        rows = self.unfinished = []
        case = case_text(item)
        for result in self._results(item):
            rows.append(self._row(item, case, result))
        self.unfinished = []
        return rows

    def _results(self, item: Item) -> Iterator[Row]:
        if not self.plan.runs(item):
            reason = "disabled; --gtest_also_run_disabled_tests runs it"
            yield Row.of(item, None, "disabled", reason=reason)
        elif self._turns:
            yield from self._turns.check(item)
        else:
            yield from self._checker.results(item)

    def _row(self, item: Item, case: str, result: Row) -> RowDict:
        row = {**vars(result), **features(item.problem), "case_hash": case_hash(case)}
        for name in ("algo", "reason", "details"):  # A kernel's words, bound for files and xdist.
            row[name] = encodable(row[name])
        self._expectations.mark(row, updating=self.plan.updating)
        if result.outcome in FAILURES or known_state(row):
            row |= {"file": item.file, "line": item.line, "case": case}
            row["rerun"] = rerun_command(item, row["algo"], self.settings, self.plan.launcher)
        return lean(row)
