"""The rows of a run so far, from whichever process checked them."""

import dataclasses
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from nvlibs_test.core.row import Row
from nvlibs_test.plugin.items import node_id
from nvlibs_test.plugin.plan import Plan
from nvlibs_test.reporting.coverage import Loss, RunCoverage, describe_losses
from nvlibs_test.reporting.environment import STEERING_VARIABLES
from nvlibs_test.reporting.files import write_atomically
from nvlibs_test.reporting.known_file import KnownFile, with_current_version
from nvlibs_test.reporting.known_update import updated_text
from nvlibs_test.reporting.report import LOST_COVERAGE, Report, case_hash
from nvlibs_test.reporting.row_fields import add_features


class RunRows:
    def __init__(self, plan: Plan, environment: dict[str, Any] | None) -> None:
        self._plan = plan
        self._items = {node_id(item): item for item in plan.items}
        self._planned = {key for key, item in self._items.items() if item.id in plan.selected}
        self._fallback = environment or {"backend": plan.settings.backend}
        # By environment, in JSON, and then by node.
        self._finished: dict[str, dict[str, list[Row]]] = {}
        self._cut_short: dict[str, list[Row]] = {}

    def expect(self, nodes: Iterable[str]) -> None:
        """Narrows the plan to what pytest's own selection leaves."""
        self._planned.intersection_update(nodes)

    def add(self, node: str, rows: list[Row], environment: str) -> None:
        """`environment` is JSON text."""
        self._finished.setdefault(environment, {})[node] = rows

    def add_unfinished(self, rows: list[Row]) -> None:
        for node, item in self._items.items():
            if rows and item.id == rows[0].id:
                self._cut_short[node] = rows

    def add_lost(self, node: str, reason: str) -> None:
        if item := self._items.get(node):
            row = Row.of(item, None, "crashed", reason=reason, check="worker_lost")
            add_features(row, item.problem)
            self._cut_short[node] = [row]

    @property
    def idle(self) -> bool:
        """Whether this shard has nothing to check because the other shards got all the items."""
        shard, plan = self._plan.shard, self._plan
        mine = (item for item in self._items.values() if item.id in plan.selected)
        return bool(shard and shard.index and shard.items) and not any(map(plan.runs, mine))

    def report(self, cause: str) -> Report:
        """`cause` says what stopped the run, should results be missing."""
        environments = [json.loads(text) for text in sorted(self._finished)] or [self._fallback]
        report = Report(environments[0], [row for rows in self.by_item() for row in rows])
        for facts in environments:
            report.note_environment(facts)
        if self._plan.shard:
            report.shard = dataclasses.asdict(self._plan.shard) | {"flags": self._flags()}
        if losses := self._losses():
            report.complaints.append(
                f"{LOST_COVERAGE}{len(losses):,} of the items that the known-failure file records"
                f" as checked: {describe_losses(losses)}. To accept this: {self._plan.repair}"
            )
        if missing := len(self._planned.difference(*self._finished.values())):
            report.incomplete = f"{cause}; {missing} of {len(self._planned)} items did not finish"
        return report

    def update_known(self, path: Path) -> bool:
        """Returns whether the file changed. It is read anew, in case it was edited meanwhile."""
        file = before = KnownFile.read(path, missing_ok=True)
        ids, names = [item.id for item in self._items.values()], self._plan.known.names
        for environment, by_node in sorted(self._finished.items()):
            rows = [row for node in self._items for row in by_node.get(node, ())]
            text = updated_text(
                file,
                json.loads(environment),
                rows,
                ids,
                every_algorithm=not self._plan.settings.algos,
                names=names,
            )
            file = KnownFile.parse(text, str(path))
            records = self._run_coverage(environment).updated(file.coverage)
            file = KnownFile.parse(file.with_coverage(records), str(path))
        changed = file.text != before.text or not path.exists()
        if changed:
            write_atomically(path, with_current_version(file.text))
        return changed

    def _losses(self) -> list[Loss]:
        """None if the run updates the file, since it then records what it checked."""
        records = self._plan.known.coverage
        if self._plan.updating or not records:
            return []
        found = (self._run_coverage(one).losses(records) for one in sorted(self._finished))
        return list(dict.fromkeys(loss for losses in found for loss in losses))

    def _run_coverage(self, environment: str) -> RunCoverage:
        plan, by_node = self._plan, self._finished[environment]
        rows = {item.id: by_node[node] for node, item in self._items.items() if node in by_node}
        in_all_shards = plan.shard.items if plan.shard else len(plan.selected)
        unfiltered = len(self._planned) == len(plan.selected) and in_all_shards == len(self._items)
        all_ids = [item.id for item in self._items.values()] if unfiltered else None
        facts = json.loads(environment)
        return RunCoverage(facts, plan.known.names, rows, all_ids, plan.settings.algos)

    def _flags(self) -> dict[str, Any]:
        """What else the shards of one run must share. Each may have a GPU of its own."""
        plan = self._plan
        flags = dataclasses.asdict(plan.settings)
        for name in ("cuda_device", "pickled_backend", "backend", "options", "tolerance", "seed"):
            del flags[name]  # The last four are in the environment.
        steering = (name for name in STEERING_VARIABLES if name != "CUDA_VISIBLE_DEVICES")
        # Shards that update the file run one after another, so each reads a different text.
        known = "updating" if plan.updating else plan.known.text and case_hash(plan.known.text)
        return flags | {
            "algos": sorted(set(plan.settings.algos)),
            "run_disabled": plan.run_disabled,
            "known": known,
            "variables": {name: os.environ[name] for name in steering if name in os.environ},
        }

    def by_item(self) -> Iterator[list[Row]]:
        """The rows of each item that ran, in the order of the case files."""
        for node in self._items:
            found = [by_node[node] for by_node in self._finished.values() if node in by_node]
            if found:
                yield from found
            elif node in self._cut_short:
                yield self._cut_short[node]
