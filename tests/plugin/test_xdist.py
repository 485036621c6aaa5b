"""Workers and shards give the results of one process."""

import dataclasses
import os
import subprocess
import sys

import pytest

from nvlibs_test.cases.loader import load_file, suite_path
from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.item import cost
from nvlibs_test.core.settings import Settings
from nvlibs_test.plugin import xdist
from nvlibs_test.plugin.shards import Shard
from tests.support.gate_kernels import ENV, run, write_cases
from tests.support.running import ROOT, run_command, run_pytest

XDIST = pytest.mark.needs("xdist")


def comparable(done):
    return [{k: v for k, v in row.items() if k not in ("seconds", "details")} for row in done.rows]


@XDIST
def test_workers_give_the_same_report_and_the_same_known_failures(tmp_path):
    write_cases(tmp_path, 6)
    script = {"n2": "zeros", "n5": "segfaults"}
    alone = run(tmp_path, "--nv_known=one", "--nv_update_known", **script)
    shared = run(tmp_path, "--nv_known=two", "--nv_update_known", "-n2", **script)
    assert (shared.status, shared.report["complete"]) == (0, True), shared.output
    assert comparable(shared) == comparable(alone)
    assert shared.report["environment"] == alone.report["environment"]
    assert (tmp_path / "two").read_text() == (tmp_path / "one").read_text()


@XDIST
def test_workers_take_a_gpu_each_and_one_thread(tmp_path):
    write_cases(tmp_path, 4)
    env = {"CUDA_VISIBLE_DEVICES": "3,5", "OMP_NUM_THREADS": "64"}
    done = run(tmp_path, "-n2", "--nv_in_process", env=env)
    assert done.status == 0, done.output
    facts = done.report["environment"]
    assert (facts["device"], facts["omp"]) == ("device 0", "1")
    assert done.report["other_environments"] == [{"device": "device 1"}]


@XDIST
def test_large_items_run_one_at_a_time(tmp_path):
    write_cases(tmp_path, 6)
    (tmp_path / "kernel.py").write_text(
        "import os, time\n"
        "from nvlibs_test.checks import memory\n"
        "from tests.support.faulty_kernels import honest\n"
        "memory.HOST.free_bytes = lambda: 1000\n"
        "def alone(call):\n"
        "    os.mkdir('busy'); time.sleep(0.2); os.rmdir('busy')\n"
        "    honest(call)\n"
    )
    done = run(tmp_path, "-n2", "--nv_backend=kernel.py:alone", "--nv_in_process")
    assert (done.status, done.report["summary"]["passed"]) == (0, 6), done.output


@XDIST
@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--proto_path=gone", "gone: No such file"),
        ("--nv_backend=nunpy", "did you mean numpy?"),
        ("--nv_backend=picky.py:f", "cannot start: RuntimeError: not here"),
    ],
)
def test_bad_input_exits_4_with_workers_too(tmp_path, flag, words):
    write_cases(tmp_path, 1)
    (tmp_path / "picky.py").write_text(
        "import os\nf = print\nif os.path.exists('once'): raise RuntimeError('not here')\n"
        "open('once', 'w')"
    )
    done = run(tmp_path, "-n1", flag)
    assert done.status == 4, done.output
    assert words in done.output
    assert "Traceback" not in done.output


@XDIST
def test_a_remote_worker_needs_none_of_our_files(tmp_path):
    here, there = tmp_path / "here", tmp_path / "there"
    here.mkdir(), there.mkdir()
    write_cases(here, 3)
    (here / "known").write_text('known_failure { id: "*n2*" kind: "*" reason: "mine" }')
    (here / "kernel.py").write_text(
        "import os\nfrom tests.support import faulty_kernels\n"
        "assert os.environ['SIDE'] == 'there' and not os.path.exists('cases.textproto')\n"
        "def f(call): (faulty_kernels.zeros if len(call.x) == 2 else faulty_kernels.honest)(call)"
    )
    serve = (
        "from execnet.script import socketserver as s; import execnet.gateway_base as b;"
        "s.execmodel = b.get_execmodel('thread'); s.debug = 0;"
        "k = s.bind_and_listen(('127.0.0.1', 0), s.execmodel);"
        "print(k.getsockname()[1], flush=True); s.startserver(k, loop=False)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", serve],
        cwd=there,
        env={**os.environ, "PYTHONPATH": str(ROOT), "SIDE": "there"},
        stdout=subprocess.PIPE,
    ) as server:
        try:
            gateway = f"socket=127.0.0.1:{int(server.stdout.readline())}"
            flags = "--proto_path=cases.textproto --nv_known=known --nv_backend=kernel.py:f"
            done = run_pytest(here, "-d", f"--tx={gateway}", env=ENV | {"PYTEST_ADDOPTS": flags})
        finally:
            server.kill()
    assert done.status == 0, done.output
    assert [row["outcome"] for row in done.rows] == ["passed", "known", "passed"]
    assert done.report["environment"]["backend"] == "kernel.py:f"
    assert "--nv_backend=kernel.py:f" in done.rows[1]["rerun"]


@pytest.mark.parametrize(("visible", "count"), [("", 0), ("0,2", 2), ("GPU-1a, MIG-2b,-1,3", 2)])
def test_gpu_count(monkeypatch, visible, count):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert xdist.gpu_count() == count


def test_automatic_workers_fit_the_cores_and_the_memory(monkeypatch):
    monkeypatch.setattr(xdist.HOST, "free_bytes", lambda: 6 << 30)
    assert xdist.affordable_workers(16, Settings(options={"threads": "4"})) == 4
    assert xdist.affordable_workers(16, Settings()) == 6


def test_shards_partition_the_items_evenly_by_cost():
    items = load_file(suite_path("smoke")).items + load_file(suite_path("regressions")).items
    shard = Shard.from_variables({"TEST_TOTAL_SHARDS": "4", "TEST_SHARD_INDEX": "0"}, items)
    shares = [dataclasses.replace(shard, index=n).share(items, lambda _: True) for n in range(4)]
    assert sorted(name for share in shares for name in share) == sorted(item.id for item in items)
    loads = [sum(cost(item) for item in items if item.id in share) for share in shares]
    assert max(loads) - min(loads) <= max(map(cost, items))
    assert shard.share(items[::-1], lambda _: True) == shares[0]


@pytest.mark.parametrize(("index", "total"), [("2", "2"), ("", "2"), ("0", ""), ("-1", "2")])
def test_bad_shard_variables(index, total):
    with pytest.raises(BadInput, match="GTEST_SHARD_INDEX is"):
        Shard.from_variables({"GTEST_SHARD_INDEX": index, "GTEST_TOTAL_SHARDS": total}, [])


def test_shards_add_up_to_the_whole_and_a_missing_one_is_noticed(tmp_path):
    write_cases(tmp_path, 2)
    (tmp_path / "shards").mkdir()
    run(tmp_path, "--nv_report=whole.json", "--nv_in_process")
    for index in "012":  # The last has no item.
        env = {"TEST_TOTAL_SHARDS": "3", "TEST_SHARD_INDEX": index, "TEST_SHARD_STATUS_FILE": "ok"}
        done = run(tmp_path, f"--nv_report=shards/{index}.json", "--nv_in_process", env=env)
        assert done.status == 0, done.output
    assert (tmp_path / "ok").exists()
    same = run_command(tmp_path, "diff", "whole.json", "shards")
    assert (same.status, same.output) == (
        0,
        "No regression. Unchanged rows: 2 passing, 0 failing.\n",
    )
    short = run_command(tmp_path, "diff", "whole.json", "shards/0.json", "shards/1.json")
    assert short.status == 1
    assert "missing shard 2 (of 0 to 2)" in short.output
