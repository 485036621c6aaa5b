"""A mock GPU host: a driver, and a Python environment with no NVIDIA package but those added."""

import json
import os
import subprocess
import sysconfig
import venv
from pathlib import Path

from tests.support.running import ROOT, Run

_HERE = Path(__file__).parent
_LEFT_OUT = ("cuda", "cupy", "nvidia", "pip", "torch")
# Takes the place of pip or pytest. It exits with the status that STATUSES gives its last back end.
_RECORDER = """
import json, os, sys
with open(os.environ["CALLS"], "a") as calls:
    print(json.dumps([{name!r}, *sys.argv[1:]]), file=calls)
backends = [word.partition("=")[2] for word in sys.argv if word.startswith("--nv_backend=")]
sys.exit(json.loads(os.environ.get("STATUSES", "{{}}")).get(backends[-1], 0) if backends else 0)
"""


def compile_library(source, output, **macros):
    output.parent.mkdir(parents=True, exist_ok=True)
    flags = [f"-D{name}={value}" for name, value in macros.items()]
    subprocess.run(["cc", "-shared", "-fPIC", *flags, _HERE / source, "-o", output], check=True)
    return output


class Host:
    def __init__(self, folder):
        self.folder = folder
        self.system = folder / "system"  # On LD_LIBRARY_PATH.
        self.venv = folder / "venv"
        venv.create(self.venv, symlinks=True)
        (self.site,) = self.venv.glob("lib/*/site-packages")
        for entry in Path(sysconfig.get_path("purelib")).iterdir():
            if not entry.name.startswith(_LEFT_OUT):
                (self.site / entry.name).symlink_to(entry)
        (self.venv / ".core").touch()

    def add_driver(self, cuda, capability, init_status=0):
        macros = {"DRIVER_CUDA": cuda, "CAPABILITY": capability, "INIT_STATUS": init_status}
        compile_library("mock_driver.c", self.system / "libcuda.so.1", **macros)

    def add_cudnn(self, version, cuda, folder=None):
        """As a wheel, unless `folder` is given. Returns its path."""
        folder = folder or self.site / "nvidia/cudnn/lib"
        name = f"libcudnn.so.{9 if version >= 90000 else 8}"
        return compile_library("mock_cudnn.c", folder / name, VERSION=version, CUDA=cuda * 1000)

    def add_cublas(self, cuda):
        compile_library("mock_cudnn.c", self.system / f"libcublasLt.so.{cuda}", VERSION=0, CUDA=0)

    def add_cupy(self, cuda):
        """Only its record as an installed package."""
        record = self.site / f"cupy_cuda{cuda}x-14.0.dist-info"
        record.mkdir()
        (record / "METADATA").write_text(f"Name: cupy-cuda{cuda}x\nVersion: 14.0\n")

    def pytest(self, *arguments):
        python = self.venv / "bin/python"
        return self._run([python, "-m", "pytest", "--nv_suite=smoke", *arguments], self.folder)

    def make(self, target="conformance", args="", statuses=None, **variables):
        """pip and pytest only record their arguments, which `calls` returns."""
        recorders = self.folder / "recorders"
        recorders.mkdir(exist_ok=True)
        for name in ("pip", "pytest"):
            (recorders / f"{name}.py").write_text(_RECORDER.format(name=name))
        (self.folder / "calls").write_text("")
        return self._run(
            ["make", target, f"VENV={self.venv}", f"ARGS={args}"],
            ROOT,
            PYTHONPATH=str(recorders),
            CALLS=str(self.folder / "calls"),
            STATUSES=json.dumps(statuses or {}),
            **variables,
        )

    def calls(self, program):
        calls = map(json.loads, (self.folder / "calls").read_text().splitlines())
        return [arguments for name, *arguments in calls if name == program]

    def installed_extras(self):
        return [call[-1].removeprefix(".[").removesuffix("]") for call in self.calls("pip")]

    def _run(self, command, folder, **variables):
        defaults = {"PYTHONPATH": str(ROOT), "LD_LIBRARY_PATH": str(self.system), "MAKEFLAGS": ""}
        done = subprocess.run(
            command,
            cwd=folder,
            env=os.environ | defaults | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        return Run(done.returncode, done.stdout)
