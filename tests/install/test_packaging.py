"""The project as users install it, outside the checkout."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support.running import ROOT

pytestmark = pytest.mark.install


def run(*command, cwd):
    done = subprocess.run([*map(str, command)], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    run("git", "clone", ROOT, folder, cwd=ROOT)
    return folder


@pytest.fixture(scope="module")
def wheel(clone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", clone, cwd=folder)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_file_of_the_package_and_the_suites(clone, wheel):
    tracked = run("git", "ls-files", "nvlibs_test", "tests_data", cwd=clone).split()
    wanted = {name if name.startswith("nvlibs_test") else f"nvlibs_test/{name}" for name in tracked}
    assert wanted - set(zipfile.ZipFile(wheel).namelist()) == set()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_smoke_suite(source, clone, wheel, tmp_path):
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    tools = tmp_path / "venv" / "bin"
    requirement = wheel if source == "wheel" else f"git+{clone.as_uri()}"
    run(tools / "pip", "install", requirement, cwd=tmp_path)
    assert " passed" in run(
        tools / "pytest", "--nv_suite=smoke", "--nv_backend=numpy", cwd=tmp_path
    )
    assert "numpy" in run(tools / "nvlibs-test", "backends", cwd=tmp_path)
    shutil.rmtree(tmp_path / "venv")


@pytest.mark.parametrize("target", ["bench", "known", "test", "test-all", "test-release"])
def test_a_first_make_installs_the_tools_that_workers_need(target, tmp_path):
    assert '".[dev]"' in run("make", "--dry-run", target, f"VENV={tmp_path}", cwd=ROOT)
