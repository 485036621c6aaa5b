"""Runs a plan on pytest-xdist's workers. They get it all by message, and read no file of ours."""

import contextlib
import ctypes
import dataclasses
import itertools
import os
import pickle
import signal
import socket
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from nvlibs_test import __version__
from nvlibs_test.checks.memory import HOST
from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.settings import Settings
from nvlibs_test.plugin.hooks import ORDERS
from nvlibs_test.plugin.item_rows import Examiner
from nvlibs_test.plugin.items import Collection
from nvlibs_test.plugin.memory_lock import MemoryLock, lock_path
from nvlibs_test.plugin.plan import Plan
from nvlibs_test.worker.client import WorkerClient
from nvlibs_test.worker.process import THREAD_VARIABLES
from nvlibs_test.worker.server import die_with

_EXIT_SECONDS = 10.0  # As long as xdist itself waits for a worker to exit.
_WORKER_BYTES = 1 << 30  # A pytest, a kernel's process with a framework loaded, and a small item.
DEATHS = "nvlibs_deaths"  # The key in a worker's output that holds its checker's `deaths`.
_REFUSAL = "nvlibs_refusal"  # The key in a worker's output that says why it could not start.
# Runs on each gateway before pytest does, and so before NumPy starts a thread for every core.
_GREETING = """
import os, socket
os.environ.update(channel.receive())
channel.send((socket.gethostname(), os.getpid()))
"""


@dataclass
class _Seat:
    host: str
    pid: int
    number: int  # Among the live workers of its host.
    is_child: bool  # Of the controller.


class Dispatch:
    """The controller's side."""

    def __init__(self, config: pytest.Config, plan: Plan) -> None:
        self._config, self._settings = config, plan.settings
        self._plan = pickle.dumps(plan)
        self._seats: dict[str, _Seat] = {}
        source = Path(plan.settings.backend.rpartition(":")[0])
        self._kernel = source.read_bytes() if source.suffix == ".py" and source.is_file() else None

    def pytest_xdist_newgateway(self, gateway: Any) -> None:
        channel = gateway.remote_exec(_GREETING)
        channel.send(dict.fromkeys(THREAD_VARIABLES, str(_threads(self._settings))))
        host, pid = channel.receive()
        channel.waitclose()
        taken = {seat.number for seat in self._seats.values() if seat.host == host}
        number = next(n for n in itertools.count() if n not in taken)
        is_child = bool(gateway.spec.popen and not gateway.spec.via and not gateway.spec.python)
        self._seats[gateway.id] = _Seat(host, pid, number, is_child)

    def pytest_configure_node(self, node: Any) -> None:
        seat = self._seats[node.gateway.id]
        node.workerinput[ORDERS] = {
            "version": __version__,
            "plan": self._plan,
            "kernel": self._kernel if is_remote(str(node.gateway.spec)) else None,
            "seat": seat.number if self._config.option.nv_cuda_device is None else None,
            "parent": os.getpid() if seat.is_child else None,
        }
        self._config.add_cleanup(
            lambda: lock_path(node.workerinput["testrunuid"]).unlink(missing_ok=True)
        )

    @pytest.hookimpl(tryfirst=True)  # Before the deaths are read.
    def pytest_testnodedown(self, node: Any) -> None:
        seat, output = self._seats.pop(node.gateway.id, None), getattr(node, "workeroutput", {})
        if refusal := output.get(_REFUSAL):
            pytest.exit(f"worker {node.gateway.id}: {refusal}", pytest.ExitCode.USAGE_ERROR)
        # Kernels ran in that pytest itself, and xdist never looks at how it exits.
        if self._settings.in_process and seat and seat.is_child and DEATHS in output:
            node.gateway.exit()
            if _exits_badly(seat.pid):
                output[DEATHS].append(f"the pytest worker {node.gateway.id} died as it exited")

    def pytest_report_header(self) -> list[str]:
        local = sum(not is_remote(spec) for spec in self._config.option.tx)
        threads, cores = _threads(self._settings), os.cpu_count() or 1
        if threads == 1 or local * threads <= cores:
            return []
        return [f"nvlibs-test: {local} workers of {threads} threads are too many for {cores} cores"]

    def pytest_keyboard_interrupt(self) -> None:
        """xdist would let its workers go on with their items for ten seconds."""
        for seat in self._seats.values():
            if seat.is_child:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(seat.pid, signal.SIGKILL)


class Refusal:
    """Takes the place of the cases on a worker that cannot start."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: Any) -> None:
        session.config.workeroutput[_REFUSAL] = self._reason
        pytest.exit(self._reason, pytest.ExitCode.USAGE_ERROR)


class Farewell:
    """Ends a worker's checker while the controller can still hear how that went."""

    def __init__(self, checker: WorkerClient) -> None:
        self._checker = checker

    def pytest_sessionfinish(self, session: Any) -> None:
        self._checker.close()
        session.config.workeroutput[DEATHS] = self._checker.deaths


def obey(config: Any) -> Collection | Refusal:
    """The worker's side. An error raised here would only make xdist start another worker."""
    orders, run = config.workerinput[ORDERS], config.workerinput["testrunuid"]
    if orders["parent"]:
        die_with(orders["parent"])
    if orders["version"] != __version__:
        return Refusal(f"it has nvlibs-test {__version__}, not {orders['version']}")
    plan: Plan = pickle.loads(orders["plan"])
    settings = plan.settings
    if orders["seat"]:
        settings = dataclasses.replace(settings, cuda_device=orders["seat"] % (gpu_count() or 1))
    source, _, name = settings.backend.rpartition(":")
    if orders["kernel"] is not None:
        folder = tempfile.TemporaryDirectory(prefix="nvlibs-test-")
        config.add_cleanup(folder.cleanup)
        copy = Path(folder.name, Path(source).name)
        copy.write_bytes(orders["kernel"])
        settings = dataclasses.replace(settings, backend=f"{copy}:{name}")
    try:
        checker = WorkerClient(settings)
    except BadInput as error:
        return Refusal(f"on {socket.gethostname()}, {error}")
    config.add_cleanup(checker.close)
    config.pluginmanager.register(Farewell(checker), "nvlibs-test-farewell")
    turns = MemoryLock(checker, run, config.workerinput["workercount"])
    config.add_cleanup(turns.close)
    return Collection(plan, Examiner(plan, checker, turns))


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
