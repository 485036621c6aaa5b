"""Validates a run's inputs and sets up the plugins that carry it out."""

import gc
import sys

import pytest

from nvlibs_test.plugin.hooks import ORDERS
from nvlibs_test.plugin.item_rows import Examiner
from nvlibs_test.plugin.items import Collection
from nvlibs_test.plugin.plan import Plan
from nvlibs_test.plugin.reporter import Reporter
from nvlibs_test.plugin.xdist import Dispatch, is_remote, obey
from nvlibs_test.reporting.streams import GuardedStream
from nvlibs_test.worker.client import WorkerClient
from nvlibs_test.worker.process import WorkerProcess


def start_session(config: pytest.Config, worker: WorkerProcess | None = None) -> None:
    """Raises BadInput for a bad file, flag or back end."""
    if config.args_source != pytest.Config.ArgsSource.ARGS:
        config.args = []  # No Python tests, unless some are named.
    register = config.pluginmanager.register
    if ORDERS in getattr(config, "workerinput", ()):
        register(obey(config), "nvlibs-test-collection")
        return
    plan = Plan.of(config)
    register(Terminal(config), "nvlibs-test-terminal")
    gc.freeze()  # The cases stay to the end, so no collection need visit them.
    if config.option.collectonly:
        register(Collection(plan, None), "nvlibs-test-collection")
        return

    workers = config.getoption("tx", []) if config.getoption("dist", "no") != "no" else []
    checker = examiner = None
    # A machine that only directs remote workers needs neither the library nor a GPU.
    if not workers or not all(map(is_remote, workers)):
        checker = WorkerClient(plan.settings, worker)
        config.add_cleanup(checker.close)
        examiner = Examiner(plan, checker)
        if workers:
            checker.close()
    register(Reporter(config, plan, checker, examiner), "nvlibs-test-verdict")
    register(Dispatch(config, plan) if workers else Collection(plan, examiner), "nvlibs-test-items")


class Terminal:
    """Lets a run whose standard output is full finish and save its files, and then exit 4."""

    def __init__(self, config: pytest.Config) -> None:
        self._session: pytest.Session | None = None
        self._stdout = sys.stdout = GuardedStream(sys.stdout)  # Before pytest's terminal takes it.
        config.add_cleanup(self._close)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session

    def _close(self) -> None:
        if sys.stdout is self._stdout:
            sys.stdout = self._stdout.stream
        if failure := self._stdout.failure():
            print(f"nvlibs-test: {failure}", file=GuardedStream(sys.stderr), flush=True)
            if self._session:
                self._session.exitstatus = pytest.ExitCode.USAGE_ERROR
