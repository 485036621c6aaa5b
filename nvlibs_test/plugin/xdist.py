"""Runs a plan on pytest-xdist's workers. They receive it by message, and read no case file."""

import contextlib
import ctypes
import dataclasses
import itertools
import json
import os
import pickle
import signal
import socket
import tempfile
import time
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from nvlibs_test import __version__
from nvlibs_test.checks.memory import HOST
from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.row import Row
from nvlibs_test.core.settings import Settings
from nvlibs_test.plugin.items import CasesPlugin
from nvlibs_test.plugin.keys import DEATHS, ROWS, START_ERROR, WORKER_SETUP
from nvlibs_test.plugin.memory_lock import MemoryLock, lock_path
from nvlibs_test.plugin.plan import Plan
from nvlibs_test.plugin.runner import ItemRunner
from nvlibs_test.reporting.report import encode
from nvlibs_test.worker.client import WorkerClient
from nvlibs_test.worker.process import THREAD_VARIABLES
from nvlibs_test.worker.server import die_with

_EXIT_SECONDS = 10.0  # As long as xdist itself waits for a worker to exit.
_WORKER_BYTES = 1 << 30  # A pytest, a kernel's process with a framework loaded, and a small item.
# Runs on each gateway before pytest does, and so before NumPy starts a thread for every core.
_SETUP_SCRIPT = """
import os, socket
os.environ.update(channel.receive())
channel.send((socket.gethostname(), os.getpid()))
"""


@dataclass
class _WorkerInfo:
    host: str
    pid: int
    number: int  # Among the live workers of its host.
    is_child: bool  # Whether the controller started it directly.


class XdistController:
    """The plugin in the pytest that directs xdist's workers."""

    def __init__(self, config: pytest.Config, plan: Plan) -> None:
        self._config, self._settings = config, plan.settings
        self._plan = pickle.dumps(plan)
        self._workers: dict[str, _WorkerInfo] = {}
        source = Path(plan.settings.backend.rpartition(":")[0])
        self._kernel = source.read_bytes() if source.suffix == ".py" and source.is_file() else None

    def pytest_xdist_newgateway(self, gateway: Any) -> None:
        channel = gateway.remote_exec(_SETUP_SCRIPT)
        channel.send(dict.fromkeys(THREAD_VARIABLES, str(_threads(self._settings))))
        host, pid = channel.receive()
        channel.waitclose()
        taken = {worker.number for worker in self._workers.values() if worker.host == host}
        number = next(n for n in itertools.count() if n not in taken)
        is_child = bool(gateway.spec.popen and not gateway.spec.via and not gateway.spec.python)
        self._workers[gateway.id] = _WorkerInfo(host, pid, number, is_child)

    def pytest_configure_node(self, node: Any) -> None:
        worker = self._workers[node.gateway.id]
        node.workerinput[WORKER_SETUP] = {
            "version": __version__,
            "plan": self._plan,
            "kernel": self._kernel if is_remote(str(node.gateway.spec)) else None,
            "number": worker.number if self._config.option.nv_cuda_device is None else None,
            "parent": os.getpid() if worker.is_child else None,
        }
        self._config.add_cleanup(
            lambda: lock_path(node.workerinput["testrunuid"]).unlink(missing_ok=True)
        )

    @pytest.hookimpl(tryfirst=True)  # Before the Reporter reads the deaths.
    def pytest_testnodedown(self, node: Any) -> None:
        worker, output = self._workers.pop(node.gateway.id, None), getattr(node, "workeroutput", {})
        if error := output.get(START_ERROR):
            pytest.exit(f"worker {node.gateway.id}: {error}", pytest.ExitCode.USAGE_ERROR)
        # Kernels ran in that pytest itself, and xdist never looks at how it exits.
        if self._settings.in_process and worker and worker.is_child and DEATHS in output:
            node.gateway.exit()
            if _exits_badly(worker.pid):
                output[DEATHS].append(f"the pytest worker {node.gateway.id} died as it exited")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        """Turns a worker's JSON back into rows, before the Reporter sees them."""
        if hasattr(report, ROWS):
            setattr(report, ROWS, list(map(Row.from_json, json.loads(getattr(report, ROWS)))))
        yield

    def pytest_report_header(self) -> list[str]:
        local = sum(not is_remote(spec) for spec in self._config.option.tx)
        threads, cores = _threads(self._settings), os.cpu_count() or 1
        if threads == 1 or local * threads <= cores:
            return []
        return [f"nvlibs-test: {local} workers of {threads} threads are too many for {cores} cores"]

    def pytest_keyboard_interrupt(self) -> None:
        """xdist would let its workers go on with their items for ten seconds."""
        for worker in self._workers.values():
            if worker.is_child:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(worker.pid, signal.SIGKILL)


class XdistWorker:
    """The plugin on each of xdist's workers."""

    def __init__(self, config: Any) -> None:
        self._client: WorkerClient | None = None
        self._start_error = ""
        try:
            runner = _start_runner(config)
        except BadInput as error:  # Raising it here would only make xdist start another worker.
            self._start_error = str(error)
        else:
            self._client = runner.client
            config.pluginmanager.register(CasesPlugin(runner.plan, runner), "nvlibs-test-cases")

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: Any) -> None:
        if self._start_error:
            session.config.workeroutput[START_ERROR] = self._start_error
            pytest.exit(self._start_error, pytest.ExitCode.USAGE_ERROR)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        """Turns the rows into JSON, since xdist sends only plain types."""
        if hasattr(report, ROWS):
            setattr(report, ROWS, encode([row.to_json() for row in getattr(report, ROWS)]))
        yield

    def pytest_sessionfinish(self, session: Any) -> None:
        """Ends the kernel's process now, so that a crash at its exit reaches the controller."""
        if self._client:
            self._client.close()
            session.config.workeroutput[DEATHS] = self._client.deaths


def _start_runner(config: Any) -> ItemRunner:
    """Raises BadInput if this xdist worker cannot run the plan."""
    setup = config.workerinput[WORKER_SETUP]
    if setup["parent"]:
        die_with(setup["parent"])
    if setup["version"] != __version__:
        raise BadInput(f"it has nvlibs-test {__version__}, not {setup['version']}")
    plan: Plan = pickle.loads(setup["plan"])
    settings = plan.settings
    if setup["number"]:
        settings = dataclasses.replace(settings, cuda_device=setup["number"] % (gpu_count() or 1))
    source, _, name = settings.backend.rpartition(":")
    if setup["kernel"] is not None:
        folder = tempfile.TemporaryDirectory(prefix="nvlibs-test-")
        config.add_cleanup(folder.cleanup)
        copy = Path(folder.name, Path(source).name)
        copy.write_bytes(setup["kernel"])
        settings = dataclasses.replace(settings, backend=f"{copy}:{name}")
    try:
        client = WorkerClient(settings)
    except BadInput as error:
        raise BadInput(f"on {socket.gethostname()}, {error}") from None
    config.add_cleanup(client.close)
    lock = MemoryLock(client, config.workerinput["testrunuid"], config.workerinput["workercount"])
    config.add_cleanup(lock.close)
    return ItemRunner(plan, client, lock)


def is_remote(spec: str) -> bool:
    """Whether an execnet specification, such as `2*ssh=host`, may lead to another machine."""
    keys = {part.partition("=")[0].rpartition("*")[2] for part in spec.split("//")}
    return "popen" not in keys or not keys.isdisjoint({"via", "chdir"})


def affordable_workers(cores: int, settings: Settings) -> int:
    """For `-n auto`."""
    return max(1, min(cores // _threads(settings), HOST.free_bytes() // _WORKER_BYTES))


def gpu_count() -> int:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        # CUDA stops at the first invalid entry, such as -1.
        names = visible.replace(" ", "").split(",")
        return len(list(itertools.takewhile(lambda name: name[:1].isalnum(), names)))
    count = ctypes.c_int(0)
    with contextlib.suppress(OSError):
        driver = ctypes.CDLL("libcuda.so.1")
        driver.cuInit(0)
        driver.cuDeviceGetCount(ctypes.byref(count))
    return count.value


def _exits_badly(child: int) -> bool:
    """Leaves the child for its owner to reap."""
    deadline = time.monotonic() + _EXIT_SECONDS
    with contextlib.suppress(ChildProcessError):
        while hasattr(os, "waitid") and time.monotonic() < deadline:
            if ending := os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                return bool(ending.si_status)
            time.sleep(0.01)
    return False


def _threads(settings: Settings) -> int:
    return int(settings.options.get("threads", 1))
