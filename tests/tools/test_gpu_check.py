"""gpu-check's own logic, with no GPU."""

import io
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from nvlibs_test.backends.registry import has_nvidia_gpu
from nvlibs_test.cases.loader import load_file, suite_path
from tests.support import standins
from tests.support.running import run_python
from tools.gpu_check import check, engines, processes
from tools.gpu_check.logs import Logs
from tools.gpu_check.replay import failures_in, load_recordings
from tools.gpu_check.stages import ROOT, Part, Stage, stages
from tools.gpu_check.tally import tally


def gpu_check(logs, *flags, python=(), env=None):
    command = [sys.executable, *python, "-m", "tools.gpu_check.check", f"--logs={logs}", *flags]
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)


def script(name, text, **needs):
    return Part(name, (sys.executable, "-c", text), **needs)


def call(folder, chosen, seconds=300, fingerprint="same"):
    lines = []
    logs = Logs(folder, fingerprint)
    return check.check(chosen, logs, time.monotonic() + seconds, 2, lines.append), lines


def test_missing_packages_are_named_before_anything_runs(tmp_path):
    done = gpu_check(tmp_path, python=["-S", "-E"])
    assert (done.returncode, done.stderr) == (4, "")
    assert "lacks numpy, ml_dtypes, protobuf, pytest, cupy-cuda13x" in done.stdout
    assert (tmp_path / "summary.txt").read_text() == done.stdout


@pytest.mark.needs("cupy", "nvidia.cudnn")
@pytest.mark.skipif(has_nvidia_gpu(), reason="needs a machine with no GPU")
def test_with_no_gpu_it_fails_and_says_so(tmp_path):
    done = gpu_check(tmp_path)
    assert done.returncode == 4
    assert "no usable NVIDIA GPU" in done.stdout
    assert done.stdout.endswith("Nothing was checked.\n")


@pytest.mark.needs("cupy", "nvidia.cudnn")
def test_the_smoke_stage_on_host_memory_leaves_its_summary_and_fixtures(tmp_path):
    folder, library = tmp_path / "logs", standins.build_cudnn(tmp_path)
    flags = (f"--library={library}", "--stage=smoke")
    done = gpu_check(folder, *flags, env=standins.environment(STANDIN_FAULT="tf32 0"))
    assert done.returncode == 1, done.stdout + done.stderr
    assert "no GPU" in done.stdout.splitlines()[0]
    assert "smoke: failed in smoke.cudnn" in done.stdout
    assert "smoke.cupy" not in done.stdout
    assert done.stdout.count("worst error over allowed") == 3
    assert sorted(path.name for path in folder.iterdir()) == ["results.zip", "summary.txt"]

    logs = Logs(folder, Logs.fingerprint_in(folder))
    assert json.loads(logs.read("smoke", "fixture.json")["engines"])["problems"]
    recordings = load_recordings(io.BytesIO(logs.read("smoke", "fixture.npz")["fixtures"]))
    assert {recording.facts["backend"] for recording in recordings} >= {"cudnn", "cudnn-graph"}
    assert failures_in(recordings) == []
    narrowed = [r for r in recordings if r.facts["numerics"].get("inputs") == "tf32"]
    undeclared = [r._replace(facts=r.facts | {"numerics": {}}) for r in narrowed]
    assert len(failures_in(undeclared)) == len(undeclared) > 0


def test_a_later_call_runs_only_what_the_last_one_did_not_finish(tmp_path):
    ran, released = tmp_path / "ran", tmp_path / "released"
    quick = script("quick", f"open({str(ran)!r}, 'a').write('x')")
    waits = f"import os, time; os.path.exists({str(released)!r}) or time.sleep(600)"
    chosen = [Stage("first", [quick]), Stage("second", [script("waits", waits)])]
    assert call(tmp_path, chosen[:1])[0] == check.PASSED
    status, lines = call(tmp_path, chosen, seconds=0.5)
    assert (status, lines[1]) == (check.UNFINISHED, "second: unfinished, with 1 of 1 parts left")
    released.touch()
    assert (call(tmp_path, chosen)[0], ran.read_text()) == (check.PASSED, "x")
    assert (call(tmp_path, chosen, fingerprint="other")[0], ran.read_text()) == (check.PASSED, "xx")


def test_an_interruption_stops_the_running_parts_and_keeps_the_finished_ones(tmp_path):
    interrupts = script("interrupts", "import os, time; os.kill(os.getppid(), 10); time.sleep(600)")
    chosen = [Stage("first", [script("works", "")]), Stage("second", [interrupts])]
    before = signal.signal(signal.SIGUSR1, lambda *_: processes.interrupted.set())
    try:
        status, lines = call(tmp_path, chosen)
    finally:
        signal.signal(signal.SIGUSR1, before)
        processes.interrupted.clear()
    assert (status, lines[0][:13]) == (check.UNFINISHED, "first: passed")


def test_a_failure_stays_a_failure_in_later_calls_and_the_next_stage_still_runs(tmp_path):
    chosen = [Stage("bad", [script("exits", "exit(5)")]), Stage("good", [script("works", "")])]
    for _ in range(2):
        status, lines = call(tmp_path, chosen)
        assert status == check.FAILED
        verdicts = [line.split(";")[0] for line in lines[:2]]
        assert verdicts == [
            "bad: failed in exits",
            "good: passed",
        ]


def test_a_missing_optional_package_is_named_and_is_no_failure(tmp_path):
    lacks = script("lacks", "exit(1)", modules=("no_such.module",), programs=("no-such-program",))
    status, lines = call(tmp_path, [Stage("lacks", [lacks]), Stage("good", [script("works", "")])])
    assert status == check.PASSED
    assert "no-such-program, no_such.module, which this host lacks" in lines[0]
    assert call(tmp_path, [Stage("lacks", [lacks])])[0] == check.NOTHING_CHECKED


def test_every_part_has_its_own_name_and_cases_that_load():
    paths = set()
    for stage in stages():
        assert len({part.name for part in stage.parts}) == len(stage.parts)
        for name, _, value in (w.partition("=") for part in stage.parts for w in part.command):
            if name in ("--nv_suite", "--proto_path"):
                paths.add(suite_path(value) if name == "--nv_suite" and value else Path(value))
    assert len(paths) >= 5
    assert all(load_file(path).items for path in paths)


def test_engine_lists_are_compared_by_name_and_by_facts():
    live, planned = {"eng0": 0, "eng1": 8, "eng4": 0}, {"eng0": 0, "eng1": 16, "eng2": 0}
    assert engines.compare(live, planned) == {
        "only_live": ["eng4"],
        "only_deviceless": ["eng2"],
        "different": {"eng1": 16},
        "live": live,
    }


def test_the_tally_gives_each_class_its_worst_row():
    def row(algo, distance, **numerics):
        return {
            **{"id": "case", "algo": algo, "outcome": "passed", "numerics": numerics},
            **{"rounding": "passed", "exact": "passed", "distance": distance, "tolerance": 2},
            "seconds": {"kernel": 1, "reference": 3},
        }

    rows = [row("a", 1), row("b", 1.5, deterministic=True), row("c", None, inputs="tf32")]
    assert [line.strip() for line in tally(rows)] == [
        "rows: 3 passed",
        "of 12.0 s in checks: kernel 25%, reference 75%",
        "worst error over allowed, by declared numerics:",
        "0.75  direct (2 rows): case b",
        "inf  inputs=tf32 (1 rows): case c",
    ]


def test_the_tests_stage_runs_every_gpu_test_once_and_has_no_empty_part():
    listing = run_python(ROOT, "-m", "pytest", "--collect-only", "-q", "-m", "gpu", "tests")
    assert listing.status == 0, listing.output
    files = {ROOT / line.split("::")[0] for line in listing.output.splitlines() if "::" in line}
    (stage,) = (stage for stage in stages() if stage.name == "tests")
    paths = [Path(part.command[-1]) for part in stage.parts if part.name.startswith("tests.")]
    assert [f for f in files if sum(f.is_relative_to(path) for path in paths) != 1] == []
    # pytest fails a run that selects nothing.
    assert [path for path in paths if not any(f.is_relative_to(path) for f in files)] == []
