"""Validates a run's inputs and sets up the plugins that carry it out."""

import functools
import sys

import pytest

from nvlibs_test.core.flags import settings_from
from nvlibs_test.core.garbage_collection import exempt_live_objects
from nvlibs_test.plugin.items import CasesPlugin
from nvlibs_test.plugin.keys import WORKER_SETUP
from nvlibs_test.plugin.plan import Plan
from nvlibs_test.plugin.reporter import Reporter
from nvlibs_test.plugin.runner import ItemRunner
from nvlibs_test.plugin.xdist import XdistController, XdistWorker, is_remote
from nvlibs_test.reporting.streams import GuardedStream
from nvlibs_test.worker.client import WorkerClient
from nvlibs_test.worker.process import WorkerProcess


def start_session(config: pytest.Config, worker: WorkerProcess | None = None) -> None:
    """Raises BadInput for a bad file, flag or back end."""
    if config.args_source != pytest.Config.ArgsSource.ARGS:
        config.args = []  # No Python tests, unless some are named.
    register = config.pluginmanager.register
    if WORKER_SETUP in getattr(config, "workerinput", ()):
        register(XdistWorker(config), "nvlibs-test-xdist")
        return

    @functools.cache
    def client() -> WorkerClient:
        started = WorkerClient(settings_from(config.option), worker)
        config.add_cleanup(started.close)
        return started

    plan = Plan.of(config, client)
    register(StdoutGuard(config), "nvlibs-test-stdout")
    exempt_live_objects()  # The cases stay to the end of the run.
    if config.option.collectonly:
        register(CasesPlugin(plan, None), "nvlibs-test-cases")
        return

    workers = config.getoption("tx", []) if config.getoption("dist", "no") != "no" else []
    runner = None
    # A machine that only directs remote workers needs neither the library nor a GPU.
    if not workers or not all(map(is_remote, workers)):
        runner = ItemRunner(plan, client())
        if workers:
            client().close()
    register(Reporter(config, plan, runner), "nvlibs-test-reporter")
    if workers:
        register(XdistController(config, plan), "nvlibs-test-xdist")
        if any(map(is_remote, workers)):
            from nvlibs_test.plugin.lost_hosts import LostHosts  # It needs xdist's execnet.

            register(LostHosts(config), "nvlibs-test-lost-hosts")
    else:
        register(CasesPlugin(plan, runner), "nvlibs-test-cases")


class StdoutGuard:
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
