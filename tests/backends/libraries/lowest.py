"""Runs each adapter on the lowest versions that its extra allows. Exits 1 if one does not work.

python -m tests.backends.libraries.lowest [--folder=DIR] [BACKEND...]

An old library may have faults of its own, so wrong results are only counted. An adapter does not
work if it cannot start, raises an exception of its own, or passes under half of what it checks.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import tomllib

from nvlibs_test.core.row import FAILURES
from tests.support.running import ROOT, run_pytest

BACKENDS = ("jax", "litert", "onnxruntime", "opencl", "openvino", "paddle", "torch")
CASES = (f"--proto_path={Path(__file__).with_name('ordinary.textproto')}", "--nv_suite=smoke")
OPENCL_CASES = ("--nv_suite=depthwise", "--gtest_filter=*.channels1of4.*")  # It has no other kind.


def lowest_versions(extra: str) -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    return [wanted.replace(">=", "==") for wanted in project["optional-dependencies"][extra]]


def works(backend: str, folder: Path) -> bool:
    pins = lowest_versions(backend)
    packages = folder / "+".join(pins)
    if not packages.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile"]
        subprocess.run([*pip, f"--target={packages}", *pins], check=True)
    path = os.pathsep.join(map(str, (packages, ROOT)))
    cases = OPENCL_CASES if backend == "opencl" else CASES
    with tempfile.TemporaryDirectory() as scratch:
        run = run_pytest(scratch, *cases, f"--nv_backend={backend}", env={"PYTHONPATH": path})
    if run.status not in (0, 1):
        print(run.output)
        return False
    passed = [row for row in run.rows if row["outcome"] == "passed"]
    failed = [row for row in run.rows if row["outcome"] in FAILURES]
    # An error that the library reported has no traceback.
    raised = [row for row in failed if row["check"] == "error" and row.get("details")]
    version = run.report["environment"].get("version")
    print(f"{backend} {version}: {len(passed)} rows passed, {len(failed)} failed", flush=True)
    for row in failed:
        print(f"  {row['id']} {row['algo']}: {row['reason'][:200]}")
    return not raised and len(passed) > len(failed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", default=BACKENDS, metavar="BACKEND")
    parser.add_argument("--folder", type=Path, default=ROOT / ".venv-lowest", help="for packages")
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.backends) - set(BACKENDS)):
        parser.error(f"no back end {unknown[0]}; choose from {', '.join(BACKENDS)}")
    broken = [name for name in arguments.backends if not works(name, arguments.folder.resolve())]
    if broken:
        print(f"These do not work at their lowest versions: {', '.join(broken)}")
    return int(bool(broken))


if __name__ == "__main__":
    sys.exit(main())
