"""A run that is cut short keeps its results and leaves no process behind."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from nvlibs_test.core.errors import BadInput
from nvlibs_test.reporting.files import write_atomically
from tests.support.gate_kernels import ENV, FLAGS, run, write_cases

XDIST = pytest.mark.needs("xdist")


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def stop_at_the_third_case(folder, number, *flags, group=False):
    """Returns pytest's exit status, its output and the report."""
    write_cases(folder, 4)
    (folder / "conftest.py").write_text(
        "import pathlib, nvlibs_test.plugin.reporter as v\n"
        "v._SAVE_SECONDS, v._SAVE_SHARE = 0, 1e9\n"
        "def pytest_runtest_logstart(nodeid):\n"
        "    import os\n"
        "    if 'n3' in nodeid and 'PYTEST_XDIST_WORKER' not in os.environ:\n"
        "        pathlib.Path('third').touch()\n"
    )
    env = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_XDIST")}
    with subprocess.Popen(
        [sys.executable, "-m", "pytest", *FLAGS, "--nv_report=r.json", *flags],
        cwd=folder,
        env=env | ENV | {"n3": "waits"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            wait_for(lambda: (folder / "pids").exists() and (folder / "third").exists())
            (os.killpg if group else os.kill)(process.pid, number)
            output, _ = process.communicate(timeout=120)
        finally:
            process.kill()
    wait_for(lambda: not any(map(running, (folder / "pids").read_text().split())))
    return process.returncode, output, json.loads((folder / "r.json").read_text())


@pytest.mark.parametrize(
    ("number", "flags", "group"),
    [
        (signal.SIGINT, [], True),
        (signal.SIGTERM, [], False),
        pytest.param(signal.SIGINT, ["-n1"], True, marks=XDIST),
        pytest.param(signal.SIGTERM, ["-n1"], False, marks=XDIST),
    ],
)
def test_a_signal_leaves_a_report_that_says_so(tmp_path, number, flags, group):
    status, output, report = stop_at_the_third_case(tmp_path, number, *flags, group=group)
    assert (status, report["complete"]) == (2, False), output
    assert report["incomplete"] == f"interrupted by {number.name}; 2 of 4 items did not finish"
    assert f"incomplete: {report['incomplete']}" in output
    # Without workers, the finished algorithm of the third item is kept too.
    assert [row["label"] for row in report["results"]] == ["n1", "n2", "n3"][: 3 - len(flags)]


@pytest.mark.parametrize("flags", [[], pytest.param(["-n1"], marks=XDIST)])
def test_sigkill_leaves_the_last_save_and_no_worker(tmp_path, flags):
    _, _, report = stop_at_the_third_case(tmp_path, signal.SIGKILL, *flags)
    assert "killed" in report["incomplete"]
    assert [row["label"] for row in report["results"]] == ["n1", "n2"]


def test_an_earlier_report_does_not_outlive_a_run_killed_at_once(tmp_path):
    write_cases(tmp_path, 1)
    (tmp_path / "r.json").write_text('{"complete": true}')
    (tmp_path / "conftest.py").write_text(
        "import os\ndef pytest_collection(): os.kill(os.getpid(), 9)\n"
    )
    assert run(tmp_path, "--nv_report=r.json").status == -9
    assert json.loads((tmp_path / "r.json").read_text())["complete"] is False


@XDIST
def test_a_killed_pytest_worker_costs_one_item_and_is_never_a_known_failure(tmp_path):
    write_cases(tmp_path, 3)
    done = run(tmp_path, "-n1", "--nv_known=k", "--nv_update_known", n2="kills_its_pytest")
    assert done.status == 1, done.output
    assert [row["outcome"] for row in done.rows] == ["passed", "crashed", "passed"]
    assert done.report["incomplete"] == "the pytest worker gw0 died; 1 of 3 items did not finish"
    assert "known_failure" not in (tmp_path / "k").read_text()


def test_stopping_at_the_first_failure_is_incomplete_too(tmp_path):
    write_cases(tmp_path, 3)
    done = run(tmp_path, "-x", "-k", "not n3", n1="zeros")
    assert done.status == 1
    assert done.report["incomplete"] == "stopping after 1 failures; 1 of 2 items did not finish"


def test_a_full_disk_is_an_error_without_a_traceback(tmp_path):
    write_cases(tmp_path, 1)
    done = run(tmp_path, "--nv_report=/dev/full")
    assert done.status == 4
    assert "cannot write /dev/full: No space left" in done.output
    assert "Traceback" not in done.output


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full(path, text, encoding):
        path.write_bytes(text[:1].encode())
        raise OSError(28, "No space left on device")

    (tmp_path / "r").write_text("old")
    monkeypatch.setattr(Path, "write_text", full)
    with pytest.raises(BadInput):
        write_atomically(tmp_path / "r", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
