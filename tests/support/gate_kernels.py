"""A kernel whose behaviour a test sets by the batch size of the case."""

import atexit
import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from nvlibs_test import Algorithm, Backend, Unsupported
from tests.support import faulty_kernels
from tests.support.running import ROOT, case, run_pytest

ENV = {"PYTHONPATH": str(ROOT)}
FLAGS = ("--proto_path=cases.textproto", "--nv_backend=tests.support.gate_kernels:Scripted")


def write_cases(folder, count):
    """Forward cases `n1`, `n2` and so on, with that batch size."""
    shapes = "input {{ dimension: [{0}, 2, 5, 5] }} filter {{ dimension: [2, 2, 3, 3] }}"
    config = shapes + ' all_algos: CONVOLUTION_FWD label: "n{0}"'
    text = "".join(case(config.format(n)) for n in range(1, count + 1))
    (folder / "cases.textproto").write_text(text)


def run(folder, *flags, env=(), **script):
    """`n2="zeros"` runs that planted kernel on case n2. The others are honest."""
    return run_pytest(folder, *FLAGS, *flags, env=ENV | script | dict(env))


class Scripted(Backend):
    def __init__(self, cuda_device=0):
        self._device = cuda_device

    def environment(self):
        return {"device": f"device {self._device}", "omp": os.environ.get("OMP_NUM_THREADS")}

    def algorithms(self, problem):
        name = os.environ.get(f"n{problem.x.shape[0]}")
        refused = [Algorithm("first", refusal="no", contradiction="planted")] * (name == "waits")
        return [*refused, Algorithm("rare" if name == "rare" else "default")]

    def run(self, call, algorithm):
        name = os.environ.get(f"n{call.x.shape[0]}", "honest")
        (globals().get(name) or getattr(faulty_kernels, name))(call)


def waits(call):
    child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"])
    Path("pids.tmp").write_text(f"{os.getpid()} {os.getppid()} {child.pid}")
    Path("pids.tmp").rename("pids")
    time.sleep(600)


rare = faulty_kernels.honest  # Under an algorithm's name that no other case has.


def declines(call):
    raise Unsupported(f"no batch of {len(call.x)}")


def aborts_at_exit(call):
    faulty_kernels.honest(call)
    atexit.register(os.abort)


def segfaults_later(call):
    """Its thread crashes once the worker has nothing left to do, however slow the machine."""

    def crash():
        main = threading.main_thread().ident
        while (frame := sys._current_frames().get(main)) and frame.f_code.co_name != "linger":
            time.sleep(0.001)
        ctypes.string_at(0)

    faulty_kernels.honest(call)
    threading.Thread(target=crash, daemon=True).start()


def leaves_a_thread(call):
    faulty_kernels.honest(call)
    threading.Thread(target=threading.Event().wait).start()


def calls_c_exit(call):
    ctypes.CDLL(None).exit(0)


def forks(call):
    if not (child := os.fork()):
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    faulty_kernels.honest(call)


def kills_its_pytest(call):
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(600)
