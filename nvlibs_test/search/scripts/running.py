"""Runs a script as its reader would: in a process and a folder of its own."""

import importlib.util
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from nvlibs_test.search.scripts.python_script import VARIABLES
from nvlibs_test.search.scripts.recording import CannotScript

_RUN_SECONDS = 60
# These libraries otherwise report their use to their makers.
_NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}


class Run(NamedTuple):
    status: int | None  # None if it did not end in time. Negative for a signal.
    output: str


def run_python(script: str, variables: Mapping[str, str]) -> Run:
    with tempfile.TemporaryDirectory() as folder:  # A core dump goes there too.
        Path(folder, "bug.py").write_text(script, encoding="utf-8")
        # The script must set for itself what steers the library.
        inherited = {name: value for name, value in os.environ.items() if name not in VARIABLES}
        return _run([sys.executable, "bug.py"], folder, {**inherited, **_NO_TELEMETRY, **variables})


def run_c(script: str, cudnn: Path, variables: Mapping[str, str]) -> Run:
    """Links with the library at `cudnn`. Raises CannotScript if the program does not compile."""
    environment = {**os.environ, **variables}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "bug.c").write_text(script, encoding="utf-8")
        compiler = [*shlex.split(os.environ.get("CC", "cc")), "bug.c", *_c_flags(cudnn.resolve())]
        built = _run(compiler, folder, environment)
        if built.status != 0:
            raise CannotScript(
                "it did not compile. That takes a C compiler and CUDA's headers, from CUDA_HOME or"
                f" from `pip install nvidia-cuda-runtime nvidia-cuda-crt`:\n{built.output}"
            )
        return _run(["./a.out"], folder, environment)


def _c_flags(cudnn: Path) -> list[str]:
    """Looks beside the library, in NVIDIA's wheels and in the CUDA toolkit."""
    wheels = importlib.util.find_spec("nvidia")
    roots = [cudnn.parent.parent]
    for folder in (wheels.submodule_search_locations or ()) if wheels else ():
        roots += sorted(Path(folder).iterdir())
    roots.append(Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")))
    runtimes = [path for root in roots for path in sorted(root.glob("lib*/libcudart.so*"))]
    flags = [f"-I{root / 'include'}" for root in roots if (root / "include").is_dir()]
    for library in (cudnn, *runtimes[:1]):
        flags += [str(library), f"-Wl,-rpath,{library.parent}"]
    return [*flags, *([] if runtimes else ["-lcudart"]), "-lm"]


def _run(command: list[str], folder: str, environment: Mapping[str, str]) -> Run:
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=_RUN_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return Run(None, f"no end within {_RUN_SECONDS} seconds")
    except OSError as error:
        return Run(127, f"{command[0]}: {error.strerror}")
    if done.returncode < 0:
        return Run(done.returncode, f"{done.stdout}died of signal {-done.returncode}")
    return Run(done.returncode, done.stdout.rstrip())
