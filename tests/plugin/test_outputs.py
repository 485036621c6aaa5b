"""No output replaces an input, passes for a later run's, or is lost in silence."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.row import Row
from nvlibs_test.reporting.files import mark_as_earlier, require_writable
from nvlibs_test.reporting.report import Report
from tests.support.gate_kernels import ENV, FLAGS, run, write_cases
from tests.support.running import run_command

EARLIER = Report({"backend": "old"}, [Row("a", "a", "fwd", "b", "passed")]).to_json()


def contents(folder):
    return {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize(
    "flags",
    [
        "--nv_backend=k:honest --nv_report=k.py",
        "--nv_known=known --junitxml=known",
        "--log-file=hard_link",
        "--debug=cases.textproto",
        "--proto_path=more --basetemp=more",
        "--nv_option=library=known --nv_report=known",
        "--nv_report=pytest.ini",
        "--nv_report=out --junitxml=out",
    ],
)
def test_pytest_writes_over_no_input(tmp_path, flags):
    write_cases(tmp_path, 1)
    (tmp_path / "k.py").write_text("from tests.support.faulty_kernels import honest")
    (tmp_path / "known").write_text("format_version: 1")
    (tmp_path / "pytest.ini").write_text("[pytest]")
    os.link(tmp_path / "cases.textproto", tmp_path / "hard_link")
    (tmp_path / "more").mkdir()
    write_cases(tmp_path / "more", 1)
    before = contents(tmp_path)
    done = run(tmp_path, *flags.split())
    assert (done.status, contents(tmp_path)) == (4, before), done.output
    assert "Traceback" not in done.output


def test_only_code_may_replace_code(tmp_path):
    (tmp_path / "libmine.so.9").touch()
    (tmp_path / "link").symlink_to("libmine.so.9")
    with pytest.raises(BadInput, match="it is code"):
        require_writable(tmp_path / "link")
    (tmp_path / "bug.py").touch()
    require_writable(tmp_path / "bug.py", is_code=True)


def test_bench_spares_a_file_that_its_filter_left_out(tmp_path):
    text = (
        "convolution_benchmark { input { dimension: [1, 1, 4] } filter { dimension: [1, 1, 3] } }"
    )
    for name in "ab":
        (tmp_path / f"{name}.textproto").write_text(text)
    flags = ["--proto_path=.", "--benchmark_filter=^a/", "--output=b.textproto"]
    done = run_command(tmp_path, "bench", *flags)
    assert (done.status, (tmp_path / "b.textproto").read_text()) == (4, text)


@pytest.mark.parametrize(
    ("conftest", "flags", "status"),
    [
        ("import os; os.kill(os.getpid(), 15)", [], -signal.SIGTERM),
        ("", ["--nv_backend=gone.py:f"], 4),
    ],
)
def test_an_earlier_report_is_marked_before_anything_can_go_wrong(
    tmp_path, conftest, flags, status
):
    write_cases(tmp_path, 1)
    (tmp_path / "r.json").write_text(EARLIER)
    (tmp_path / "conftest.py").write_text(conftest)
    assert run(tmp_path, "--nv_report=r.json", *flags).status == status
    report = json.loads((tmp_path / "r.json").read_text())
    assert "earlier run" in report.pop("incomplete")
    assert report == json.loads(EARLIER) | {"complete": False}


def test_it_is_marked_even_on_a_full_disk(tmp_path, monkeypatch):
    def full(*arguments, **keywords):
        raise OSError(28, "No space left on device")

    (tmp_path / "r").write_text(EARLIER)
    monkeypatch.setattr(Path, "write_text", full)
    mark_as_earlier(tmp_path / "r")
    assert json.loads((tmp_path / "r").read_text()) == json.loads(EARLIER) | {"complete": False}


def run_into(stdout, folder, *arguments):
    command = [sys.executable, "-m", *arguments]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | ENV, stdout=stdout, stderr=subprocess.PIPE, text=True
    )
    return done.returncode, done.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["nvlibs_test", "diff", "old.json", "old.json", "--output=saved"],
        ["pytest", *FLAGS, "--nv_report=saved"],
    ],
)
def test_a_full_standard_output_exits_4_and_the_files_are_saved(tmp_path, arguments):
    write_cases(tmp_path, 1)
    (tmp_path / "old.json").write_text(EARLIER)
    with open("/dev/full", "w") as full:
        assert run_into(full, tmp_path, *arguments) == (
            4,
            "nvlibs-test: cannot write standard output: No space left on device\n",
        )
    saved = (tmp_path / "saved").read_text()
    assert "No regression" in saved or json.loads(saved)["complete"]


def test_a_reader_that_left_is_no_regression(tmp_path):
    (tmp_path / "r.json").write_text(EARLIER)
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        assert run_into(pipe, tmp_path, "nvlibs_test", "diff", "r.json", "r.json") == (141, "")
