"""The known-failure gate, through pytest."""

import os
import shlex
import subprocess

import pytest

from tests.support.gate_kernels import ENV, run, write_cases
from tests.support.running import run_pytest, run_python

KNOWN = "--nv_known=my known.textproto"


def test_from_the_first_failure_to_its_fix(tmp_path):
    write_cases(tmp_path, 4)
    path = tmp_path / "my known.textproto"
    assert run(tmp_path, KNOWN, "--nv_update_known", n1="zeros", n2="zeros").status == 0
    path.write_text(path.read_text().replace("not yet explained", "bug 12"))

    same = run(tmp_path, KNOWN, "-rx", n1="zeros", n2="zeros")
    assert same.status == 0, same.output
    assert [row["outcome"] for row in same.rows] == ["known", "known", "passed", "passed"]
    assert "bug 12" in same.output

    upgrade = {"n2": "segfaults", "n3": "zeros"}
    red = run(tmp_path, KNOWN, **upgrade)
    assert red.status == 1
    assert "1 now passing, 1 of a different kind, 1 not listed" in red.output
    assert "now passes, but is listed at my known.textproto:4 as [rounding] bug 12" in red.output
    words = shlex.split(red.output.partition("to accept them: ")[2].splitlines()[0])
    repair = run_pytest(tmp_path, *words[words.index("pytest") + 1 :], env=ENV | upgrade)
    assert repair.status == 0, repair.output
    assert run(tmp_path, KNOWN, **upgrade).status == 0
    assert "bug 12" in path.read_text()
    assert "cases/n1" not in path.read_text()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--nv_update_known"], "needs --nv_known"),
        (["--nv_known=gone"], "gone: No such file; add --nv_update_known"),
        (["--nv_known=cases.textproto", "--nv_update_known"], "this is a case file"),
        (["--nv_known=cases.textproto/k", "--nv_update_known"], "cannot write"),
        (["--nv_report=cases.textproto"], "it is an input of this run"),
    ],
)
def test_a_bad_path_is_refused_and_nothing_is_overwritten(tmp_path, flags, words):
    write_cases(tmp_path, 1)
    before = (tmp_path / "cases.textproto").read_text()
    done = run(tmp_path, *flags)
    assert (done.status, done.report) == (4, None)
    assert words in done.output
    assert (tmp_path / "cases.textproto").read_text() == before


@pytest.mark.parametrize(
    "words",
    [
        "pytest --nv_suite=smoke --nv_backend=k.py:f --nv_report=k.py",
        "nvlibs_test fuzz --backend=k.py:f --output=k.py",
        "nvlibs_test shrink cases.textproto --backend=k.py:f --output=k.py",
        "nvlibs_test bench --suite=resnet50 --backend=k.py:f --output=k.py",
    ],
)
def test_no_output_replaces_the_kernel(tmp_path, words):
    write_cases(tmp_path, 1)
    (tmp_path / "k.py").write_text("def f(call): pass")
    done = run_python(tmp_path, "-m", *words.split())
    assert (done.status, (tmp_path / "k.py").read_text()) == (4, "def f(call): pass")
    assert "k.py: it is an input of this run" in done.output


def test_the_rerun_command_works_where_pytest_is_not_on_the_path(tmp_path):
    write_cases(tmp_path, 1)
    env = {"PATH": str(tmp_path), "n1": "zeros"}
    command = run(tmp_path, env=env).rows[0]["rerun"]
    again = subprocess.run(
        command, shell=True, cwd=tmp_path, env=os.environ | ENV | env, capture_output=True
    )
    assert (again.returncode, b"1 failed" in again.stdout) == (1, True)
