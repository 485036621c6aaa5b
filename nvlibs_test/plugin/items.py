"""Items as pytest sees them."""

import os
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from nvlibs_test.cases.loader import CaseFile
from nvlibs_test.core.item import Item
from nvlibs_test.core.row import CHECKED
from nvlibs_test.plugin.failure import failure_text
from nvlibs_test.plugin.item_rows import Examiner
from nvlibs_test.plugin.plan import Plan
from nvlibs_test.reporting.report import RowDict, encode, fails_gate

# Attributes of a TestReport, in JSON, since xdist sends only plain types.
ROWS = "nvlibs_rows"
ENVIRONMENT = "nvlibs_environment"


def node_id(item: Item) -> str:
    return f"{os.path.basename(item.file)}::{item.id}"


class CaseItem(pytest.Item):
    def __init__(self, *, item: Item, examiner: Examiner | None, **arguments: Any) -> None:
        # Given as text, a label's "::" or "[" is parsed just as --lf will parse it.
        super().__init__(name=item.id, nodeid=node_id(item), **arguments)
        self.item, self._examiner = item, examiner
        self.rows: list[RowDict] | None = None

    def reportinfo(self) -> tuple[Path, int, str]:
        # pytest rewrites the dots of a description that ends the node's id.
        return self.path, self.item.line - 1, f"{self.item.id} " if "." in self.name else self.name

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        # pytest would format a traceback of its own frames, which takes longer than the check did.
        if isinstance(excinfo.value, pytest.xfail.Exception):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def runtest(self) -> None:
        assert self._examiner is not None  # None only under --collect-only.
        rows = self.rows = self._examiner.rows(self.item)
        if failures := list(filter(fails_gate, rows)):
            text = failure_text(self.item, failures, self._examiner.plan.repair)
            pytest.fail(text, pytrace=False)
        if known := [row.get("known", row) for row in rows if row["outcome"] == "known"]:
            pytest.xfail("; ".join(dict.fromkeys(one["reason"] for one in known)))
        if not any(row["outcome"] in CHECKED for row in rows):
            reasons = dict.fromkeys(row["reason"] for row in rows)
            pytest.skip("; ".join(reasons) or "no algorithm matches --nv_algo")


class CaseCollector(pytest.Collector):
    """Not a pytest.File, which --lf would look for under the rootdir by its node id."""

    def __init__(self, *, file: CaseFile, examiner: Examiner | None, **arguments: Any) -> None:
        path = Path(file.path).absolute()
        super().__init__(name=path.name, nodeid=path.name, path=path, **arguments)
        self._file, self._examiner = file, examiner

    def collect(self) -> Iterator[CaseItem]:
        for item in self._file.items:
            yield CaseItem.from_parent(self, item=item, examiner=self._examiner)


class Collection:
    """The plugin that adds the loaded files to pytest's session."""

    def __init__(self, plan: Plan, examiner: Examiner | None) -> None:
        self._plan, self._examiner = plan, examiner
        self._environment = examiner and encode(examiner.environment)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session):
            report.result += [
                CaseCollector.from_parent(collector, file=file, examiner=self._examiner)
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

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, CaseItem) and report.when == "call" and item.rows is not None:
            setattr(report, ROWS, encode(item.rows))
            setattr(report, ENVIRONMENT, self._environment)
            item.rows = None
            if report.skipped and isinstance(report.longrepr, tuple):
                report.longrepr = (str(item.path), item.item.line, report.longrepr[2])
        return report
