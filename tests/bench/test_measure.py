"""The arithmetic of timing, on a clock that only the back end advances."""

import json
import types

import pytest

from nvlibs_test.bench import table, timers, timing
from nvlibs_test.bench.google_json import to_json
from nvlibs_test.bench.measure import BenchmarkRow, measure
from nvlibs_test.bench.timing import Sample, Timing, TimingPlan
from nvlibs_test.cases.benchmarks import load_benchmark_text
from nvlibs_test.core.row import Row
from nvlibs_test.core.settings import Settings
from nvlibs_test.worker.client import WorkerClient
from tests.bench.kernels import CHECK_CALLS
from tests.support.benchmark_files import benchmark

FORWARD, FIND = "all_algos: CONVOLUTION_FWD", "find_algo: CONVOLUTION_FWD"


@pytest.fixture
def run(monkeypatch):
    def run(algos, config=FORWARD, label="b"):
        (item,) = load_benchmark_text(benchmark(config, label)).items
        settings = Settings("tests.bench.kernels:Scripted", {"algos": algos}, in_process=True)
        with WorkerClient(settings) as client:
            (backend,) = client.run(lambda engine: [engine.backend])
            clock = types.SimpleNamespace(perf_counter=lambda: backend.clock, process_time=float)
            monkeypatch.setattr(timers, "time", clock)
            monkeypatch.setattr(timing, "time", clock)
            rows = measure(client, item, TimingPlan(repetitions=4, min_seconds=0.01))
            return {row.name.removeprefix(f"{item.id}/"): row.timing for row in rows}, backend

    return run


@pytest.mark.parametrize("beta", [0, 2])
def test_a_time_holds_neither_set_up_nor_warm_up(run, beta):
    rows, backend = run("ms2,ms30", f"{FORWARD} beta: {beta}")
    for name, seconds in (("ms2", 0.002), ("ms30", 0.03)):
        assert [sample.seconds for sample in rows[name].samples] == pytest.approx([seconds] * 4)
        assert 0.01 <= rows[name].iterations * seconds <= max(0.02, seconds)
    assert backend.largest_old_result <= 2  # Beta never compounds.


def test_a_wrong_result_is_never_timed(run):
    rows, backend = run("wrong,ms3")
    assert (rows["wrong"].outcome, rows["wrong"].samples) == ("failed", ())
    assert backend.calls["wrong"] <= CHECK_CALLS
    assert rows["ms3"].median == pytest.approx(0.003)


def test_find_algo_gives_the_fastest_right_one_and_shows_the_wrong_ones(run):
    rows, _ = run("ms5,wrong,ms3,late_error,ms4", FIND)
    outcomes = {name: (row.algo, row.outcome) for name, row in rows.items()}
    assert outcomes == {
        "wrong": ("wrong", "failed"),
        "late_error": ("late_error", "failed"),
        "fastest": ("ms3", "passed"),
    }
    assert len(rows["fastest"].samples) == 4


def test_find_algo_keeps_to_the_workspace_limit(run):
    rows, _ = run("ms3", f"{FIND} workspace_limit: 100")
    assert [(row.outcome, row.samples) for row in rows.values()] == [("unsupported", ())]


def test_memory_is_checked_again_after_the_timing(run):
    rows, _ = run("late_write,ms3")
    assert rows["late_write"].outcome == "failed"
    assert "changed 288 elements of its operand x" in rows["late_write"].reason
    assert rows["ms3"].outcome == "passed"


@pytest.mark.parametrize("beta", [0, 2])
@pytest.mark.parametrize("algo", ["late_wrong", "late_idle"])
def test_the_result_of_the_last_timed_call_is_judged(run, algo, beta):
    rows, _ = run(f"{algo},ms3", f"{FORWARD} beta: {beta}")
    assert (rows[algo].outcome, rows[algo].samples) == ("failed", ())
    assert rows[algo].reason.startswith("while being timed: ")
    assert rows["ms3"].outcome == "passed"


def test_every_timed_call_gets_the_same_buffers(run):
    """A back end may bind them to its plan, and would do so again within the time."""
    _, backend = run("ms3", f"{FORWARD} beta: 2")
    assert len(backend.workspaces) == CHECK_CALLS + 1 < backend.calls["ms3"]


def test_a_disabled_benchmark_does_not_run(run):
    rows, backend = run("ms3", label="DISABLED_b")
    assert [row.outcome for row in rows.values()] == ["disabled"]
    assert backend.calls == {"ms3": 0}


def _row(*microseconds, **check):
    (item,) = load_benchmark_text(benchmark(FIND)).items
    samples = tuple(Sample(value * 1e-6, 0) for value in microseconds)
    result = Row.of(item, "a", "passed", workspace_bytes=3 << 19, **check)
    return BenchmarkRow("n/fastest", item, result, Timing("a", iterations=7, samples=samples))


def test_the_table():
    # 2 * 3 * 4 * 4 outputs of 36 products are 6,912 operations; the tensors hold 1,968 bytes.
    line = table.line(_row(1, 2, 6, emulated=("flip",), guards=False))
    assert " ".join(line.split()) == (
        "2 us 88.2% 0.00346 0.984 1.5 MiB n/fastest = a (includes emulated flip, copies)"
    )


def test_the_json_has_each_repetition_and_the_aggregates():
    entries = json.loads(to_json({}, [_row(1, 2, 6)]))["benchmarks"]
    names = ["n/fastest"] * 3 + [f"n/fastest_{kind}" for kind in ("mean", "median", "stddev", "cv")]
    assert [entry["name"] for entry in entries] == names
    times = [1000, 2000, 6000, 3000, 2000, 1000 * 7**0.5, 7**0.5 / 3]
    assert [entry["real_time"] for entry in entries] == pytest.approx(times)
    assert [entry["run_type"] for entry in entries] == ["iteration"] * 3 + ["aggregate"] * 4
    assert entries[0]["tflops"] == pytest.approx(6912 / 1e6)


def test_one_repetition_claims_no_spread():
    assert len(json.loads(to_json({}, [_row(5)]))["benchmarks"]) == 1
    assert table.line(_row(5)).split()[2] == "-"
