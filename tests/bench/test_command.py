import json

import pytest

from tests.support.benchmark_files import benchmark
from tests.support.running import ROOT, SHARED, run_command

QUICK = ("--benchmark_min_time=0s", "--benchmark_repetitions=2")
SCRIPTED = f"--backend={ROOT}/tests/bench/kernels.py:Scripted"


@pytest.fixture
def bench(tmp_path):
    def bench(*flags, text=None, env=None):
        (tmp_path / "f.textproto").write_text(text or benchmark("all_algos: CONVOLUTION_FWD"))
        arguments = ("--proto_path=f.textproto", "--backend=numpy", "--output=out.json", *QUICK)
        run = run_command(tmp_path, "bench", *arguments, *flags, env=env)
        assert "Traceback" not in run.output
        if (tmp_path / "out.json").exists():
            run.report = json.loads((tmp_path / "out.json").read_text())
        return run

    return bench


def outcomes(run):
    return {entry["algo"]: entry["outcome"] for entry in run.report["benchmarks"]}


@pytest.mark.parametrize(
    "backend", ["numpy", pytest.param("torch", marks=pytest.mark.needs("torch"))]
)
def test_a_table_and_json(bench, backend):
    run = bench(f"--backend={backend}", text=benchmark("find_algo: 0"))
    assert run.status == 0, run.output
    assert "kernel-duration by host-clock" in run.output and "3 checked and timed" in run.output
    assert run.report["context"]["backend"] == backend
    medians = [e for e in run.report["benchmarks"] if e.get("aggregate_name") == "median"]
    names = [f"f/b/{direction}/fastest" for direction in ("fwd", "bwd_data", "bwd_filter")]
    assert [entry["run_name"] for entry in medians] == names
    assert all(
        e["real_time"] > 0 and f"{e['run_name']} = {e['algo']}" in run.output for e in medians
    )


def test_a_crash_or_a_hang_while_timing_costs_one_row(bench):
    run = bench(SCRIPTED, "--option=algos=late_crash,late_hang,late_error,right", "--timeout=2")
    assert run.status == 1
    assert outcomes(run) == {
        "late_crash": "crashed",
        "late_hang": "timeout",
        "late_error": "failed",
        "right": "passed",
    }
    first = run.report["benchmarks"][0]
    assert first["error_occurred"] and "SIGABRT" in first["error_message"]


def test_nothing_timed_is_not_success(bench):
    run = bench(SCRIPTED, "--device_memory_limit_mb=0")
    assert (run.status, outcomes(run)) == (5, {"right": "unsupported"})
    assert run.report["benchmarks"][0]["skipped"]
    assert bench("--benchmark_filter=nowhere").status == 5


def test_a_benchmark_that_algo_leaves_empty_is_a_skipped_row(bench):
    run = bench("--algo=eng7")
    assert (run.status, outcomes(run)) == (5, {"*": "unsupported"})
    assert "f/b/fwd/*: no algorithm matches --algo=eng7" in run.output
    assert run.report["benchmarks"][0]["skipped"]


@pytest.mark.parametrize(("pattern", "ids"), [("b.*_d", ["f/b/bwd_data"]), ("-bwd", ["f/b/fwd"])])
def test_the_filter(bench, pattern, ids):
    run = bench(f"--benchmark_filter={pattern}", "--benchmark_list_tests", text=benchmark())
    assert (run.status, run.output.split()) == (0, ids)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--timing=kernel-cycles", "which CUDA 13 removed"),
        ("--benchmark_filter=(", "is no regular expression"),
        ("--benchmark_repetitions=0", "at least 1"),
        ("--suite=resnet_50", "did you mean resnet50?"),
        ("--output=.", "it is a folder"),
    ],
)
def test_bad_flags(bench, flag, message):
    run = bench(flag)
    assert run.status == 4 and message in run.output


@pytest.mark.shared
def test_upstreams_file_runs(bench):
    path = SHARED / "nvidia_libs_test/cudnn_benchmarks.textproto"
    run = bench(f"--proto_path={path}", "--benchmark_filter=NHWC_BWD_DATA_128_8_32_32_40")
    assert (run.status, outcomes(run)) == (0, {"implicit_gemm": "passed"})
