"""Runs an item through the worker, and returns its rows as the report holds them."""

import dataclasses
import json
from collections.abc import Iterable

from nvlibs_test.cases.writer import case_text
from nvlibs_test.core.item import Item
from nvlibs_test.core.row import FAILURES, Row
from nvlibs_test.ops.registry import SEARCHABLE
from nvlibs_test.plugin.commands import rerun_command, shrink_command
from nvlibs_test.plugin.memory_lock import MemoryLock
from nvlibs_test.plugin.plan import Plan
from nvlibs_test.reporting.environment import environment
from nvlibs_test.reporting.known import Expectations
from nvlibs_test.reporting.report import encode
from nvlibs_test.reporting.row_fields import completed_row
from nvlibs_test.worker.client import WorkerClient


class ItemRunner:
    """`memory_lock` is given only on an xdist worker."""

    def __init__(
        self, plan: Plan, client: WorkerClient, memory_lock: MemoryLock | None = None
    ) -> None:
        self.plan, self.client, self._memory_lock = plan, client, memory_lock
        # A remote worker loads a kernel's file from a copy, which no report should name.
        named = client.settings if plan.settings.backend == "auto" else plan.settings
        self._settings = dataclasses.replace(client.settings, backend=named.backend)
        # The JSON text identifies the environment when the rows of several workers are joined.
        self.environment_json = encode(environment(self._settings, client.environment))
        self.environment = json.loads(self.environment_json)
        self._known = Expectations(plan.known.entries, self.environment, plan.known.names)
        self.unfinished: list[Row] = []  # The rows so far of the item under way.

    def run(self, item: Item) -> list[Row]:
        rows = self.unfinished = []
        case = case_text(item)
        for checked in self._check(item):
            row = completed_row(checked, item, case, self._known, updating=self.plan.updating)
            if row.case:
                row.rerun = rerun_command(item, row.algo, self._settings, self.plan.launcher)
            if row.outcome in FAILURES and item.problem.operation in SEARCHABLE:
                row.shrink = shrink_command(item, row.algo, self._settings, self.plan.launcher)
            rows.append(row)
        self.unfinished = []
        return rows

    def expect(self, item: Item) -> None:
        """The worker checks `item` while pytest reports the one before it.

        An xdist worker does not do this: it may have to wait for memory, and no core is idle.
        """
        if self.plan.runs(item) and not self._memory_lock:
            self.client.expect(item)

    def _check(self, item: Item) -> Iterable[Row]:
        if not self.plan.runs(item):
            reason = "disabled; --gtest_also_run_disabled_tests runs it"
            return [Row.of(item, None, "disabled", reason=reason)]
        if self._memory_lock:
            return self._memory_lock.check(self.client, item)
        return self.client.results(item)
