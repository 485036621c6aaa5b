"""Items as pytest sees them."""

import os
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from nvlibs_test.cases.loader import CaseFile
from nvlibs_test.core.item import Item
from nvlibs_test.core.row import Row
from nvlibs_test.plugin.keys import ENVIRONMENT, ROWS
from nvlibs_test.plugin.plan import Plan
from nvlibs_test.plugin.runner import ItemRunner
from nvlibs_test.reporting.terminal import item_result


def node_id(item: Item) -> str:
    return f"{os.path.basename(item.file)}::{item.id}"


class CaseItem(pytest.Item):
    def __init__(self, *, item: Item, runner: ItemRunner | None, **arguments: Any) -> None:
        # With an explicit node id, a label's "::" or "[" is parsed the same way as by --lf.
        super().__init__(name=item.id, nodeid=node_id(item), **arguments)
        self.item, self._runner = item, runner
        self.rows: list[Row] | None = None
        self.following: Item | None = None  # The one that pytest runs next.

    def reportinfo(self) -> tuple[Path, int, str]:
        # pytest rewrites the dots of a description that ends the node's id.
        return self.path, self.item.line - 1, f"{self.item.id} " if "." in self.name else self.name

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        # pytest would format a traceback of its own frames, which takes longer than the check did.
        if isinstance(excinfo.value, pytest.xfail.Exception):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def runtest(self) -> None:
        assert self._runner is not None  # None only under --collect-only.
        self.rows = self._runner.run(self.item)
        outcome, text = item_result(self.item, self.rows, self._runner.plan.repair)
        if self.following and outcome != "failed":  # After a failure the run may stop.
            self._runner.expect(self.following)
        if outcome == "failed":
            pytest.fail(text, pytrace=False)
        elif outcome == "known":
            pytest.xfail(text)
        elif outcome == "unchecked":
            pytest.skip(text)


class CaseCollector(pytest.Collector):
    """Not a pytest.File, which --lf would look for under the rootdir by its node id."""

    def __init__(self, *, file: CaseFile, runner: ItemRunner | None, **arguments: Any) -> None:
        path = Path(file.path).absolute()
        super().__init__(name=path.name, nodeid=path.name, path=path, **arguments)
        self._file, self._runner = file, runner

    def collect(self) -> Iterator[CaseItem]:
        for item in self._file.items:
            yield CaseItem.from_parent(self, item=item, runner=self._runner)


class CasesPlugin:
    """Adds the loaded files to pytest's session, and each item's rows to its TestReport."""

    def __init__(self, plan: Plan, runner: ItemRunner | None) -> None:
        self._plan, self._runner = plan, runner
        self._environment = runner.environment_json if runner else None

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session):
            report.result += [
                CaseCollector.from_parent(collector, file=file, runner=self._runner)
                for file in self._plan.files
            ]
        return report

    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        dropped = dict.fromkeys(
            node
            for node in items
            if isinstance(node, CaseItem) and node.item.id not in self._plan.selected
        )
        if dropped:
            items[:] = [node for node in items if node not in dropped]
            config.hook.pytest_deselected(items=list(dropped))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        if isinstance(item, CaseItem) and isinstance(nextitem, CaseItem):
            item.following = nextitem.item

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, CaseItem) and report.when == "call" and item.rows is not None:
            setattr(report, ROWS, item.rows)
            setattr(report, ENVIRONMENT, self._environment)
            item.rows = None
            if report.skipped and isinstance(report.longrepr, tuple):
                report.longrepr = (str(item.path), item.item.line, report.longrepr[2])
        return report
