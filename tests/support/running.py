"""Ways to drive the product from a test."""

import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

from nvlibs_test.cases.loader import load_text
from tools.in_process import check as check

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared" / "data"


def case(config, extra=""):
    return f"convolution_test {{ reference {{ {config} }} {extra} }}\n"


def items(config, extra=""):
    """The items of one case, given the inside of its base config."""
    return load_text(case(config, extra)).items


def met_every_check(row):
    """A random case may be one that zeros meet too, which no kernel can pass."""
    weak = row.outcome == "unsupported" and row.reason.endswith("would pass this case too")
    return row.outcome == "passed" or weak


@dataclasses.dataclass
class Run:
    status: int
    output: str
    report: dict | None = None

    @property
    def rows(self):
        return self.report["results"]


def run_python(folder, *arguments, env=None):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=folder,
        env={**os.environ, "COLUMNS": "200", **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    return Run(done.returncode, done.stdout)


def run_pytest(folder, *arguments, env=None):
    """Runs the plugin as a user does, from `folder`, and reads the report as strict JSON."""
    path = Path(folder) / "report.json"
    path.unlink(missing_ok=True)
    run = run_python(folder, "-m", "pytest", f"--nv_report={path}", *arguments, env=env)
    if path.exists():
        run.report = json.loads(path.read_text(), parse_constant=_refuse)
    return run


def run_command(folder, *arguments, env=None):
    return run_python(folder, "-m", "nvlibs_test", *arguments, env=env)


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")
