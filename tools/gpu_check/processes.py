"""Runs one part of gpu-check as a process, until it ends or the time is up."""

import contextlib
import importlib.util
import os
import shlex
import shutil
import signal
import subprocess
import threading
import time

from tools.gpu_check.stages import ROOT

_GRACE_SECONDS = 8  # For an interrupted pytest to write its report.
_POLL_SECONDS = 0.1
interrupted = threading.Event()  # Once set, the time is up.


def time_is_up(deadline):
    return interrupted.is_set() or time.monotonic() >= deadline


def missing_modules(names):
    def found(name):
        with contextlib.suppress(ImportError):
            return importlib.util.find_spec(name)

    return [name for name in names if not found(name)]


def lacking(part):
    """The optional packages and programs that `part` needs and the host does not have."""
    return missing_modules(part.modules) + [p for p in part.programs if not shutil.which(p)]


def run(part, folder, deadline):
    """Returns the exit status, or None if `deadline`, on the monotonic clock, came first."""
    paths = [str(ROOT), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    environment = {
        **os.environ,
        **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),  # Parts share the cores.
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, paths)),
        "PYTHONUNBUFFERED": "1",
        "PYTEST_ADDOPTS": "",  # A filter there would let a part pass on a few of its cases.
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # The host's other plugins cost time, or clash.
        **part.variables,
    }
    with open(folder / "output.log", "w") as output:
        settings = (f"{name}={value}" for name, value in part.variables.items())
        print(shlex.join([*settings, *part.command]), file=output, flush=True)
        process = subprocess.Popen(
            part.command,
            cwd=folder,
            env=environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        while not time_is_up(deadline):
            with contextlib.suppress(subprocess.TimeoutExpired):
                return process.wait(_POLL_SECONDS)
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):  # Its worker may still hold the GPU.
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
