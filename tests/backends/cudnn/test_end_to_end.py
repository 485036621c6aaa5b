"""Whole checks, on the cuDNN stand-in and the host CuPy."""

import pytest

from nvlibs_test.cases.loader import load_file, load_text, suite_path
from nvlibs_test.checks.engine import CheckEngine
from nvlibs_test.core.settings import Settings
from tests.support import host_cupy
from tests.support.running import run_command

pytestmark = pytest.mark.needs("cupy", "nvidia.cudnn")
# Each back end's call, and what it names the stand-in's algorithm 4.
BACKENDS = {
    "cudnn": ("cudnnConvolutionForward", "CONVOLUTION_FWD_ALGO_FFT"),
    "cudnn-graph": ("cudnnBackendExecute", "eng4"),
}
CASE = """convolution_test { reference {
  input { dimension: [2, 4, 7, 6] } filter { dimension: [6, 4, 3, 3] } %s
} }"""
FORWARD = CASE % "all_algos: CONVOLUTION_FWD"


@pytest.mark.parametrize("backend", BACKENDS)
def test_smoke_passes(run_cases, backend):
    status, rows, output = run_cases(backend, "--nv_suite=smoke")
    assert status == 0, output
    assert host_cupy.DEVICE_NAME in output
    passed = [row for row in rows if row["outcome"] == "passed"]
    directions = {"fwd", "bwd_data", "bwd_filter", "bwd"}
    if backend == "cudnn":  # The graph API has no bias gradient.
        directions.add("bwd_bias")
    assert {row["direction"] for row in passed} == directions
    items = load_file(suite_path("smoke")).items
    plain = {item.id for item in items if item.problem.operation == "conv"}
    assert len(plain - {row["id"] for row in passed}) <= 0.1 * len(plain)
    assert any(row.get("emulated") and not row["guards"] for row in passed)


@pytest.mark.parametrize("backend", BACKENDS)
def test_engines_that_promise_nothing_about_nan_must_lose_none(run_cases, backend):
    filters = "*/non_finite.1x1.nhwc/*/fwd:*/clamped.1x1.bias_relu.float.nhwc/*"
    status, rows, output = run_cases(backend, "--nv_suite=special", f"--gtest_filter={filters}")
    assert status == 0, output
    passed = [row for row in rows if row["outcome"] == "passed"]
    assert len({row["id"] for row in passed}) == 2
    assert all(row["numerics"]["spreads_nan"] for row in passed)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("fault", "status", "outcome", "check"),
    [
        ("stray_write", 0, "failed", "stray_write"),
        ("overruns_workspace", 0, "failed", "stray_write"),
        ("assumes_zeroed_workspace", 0, "failed", "stray_read"),
        ("skips_an_element", 0, "failed", "unwritten"),
        ("tf32", 0, "failed", "rounding"),
        ("illegal_address", 0, "crashed", "crash"),
        ("none", 3000, "unsupported", None),
        ("none", 4000, "failed", "error"),
        ("none", 5000, "crashed", "crash"),
    ],
)
def test_a_fault_gets_its_cause(standin, monkeypatch, backend, fault, status, outcome, check):
    call, victim = BACKENDS[backend]
    monkeypatch.setenv("STANDIN_FAULT", f"{fault} 4")
    if status:
        monkeypatch.setenv("STANDIN_STATUS", f"{call} {status} 4")
    harness = CheckEngine(Settings(backend=backend, options=standin))
    rows = list(harness.check(load_text(FORWARD).items[0]))
    found = [(row.algo, row.outcome, row.check) for row in rows if row.outcome != "passed"]
    assert found == [(victim, outcome, check)]


@pytest.mark.parametrize("backend", BACKENDS)
def test_faults_show_through_a_padded_copy(standin, monkeypatch, backend):
    monkeypatch.setenv("STANDIN_FAULT", "skips_an_element")
    case = CASE % "all_algos: CONVOLUTION_BWD_DATA convolution { pad: [-1, 0] }"
    rows = CheckEngine(Settings(backend=backend, options=standin)).check(load_text(case).items[0])
    assert {(row.outcome, row.check, row.guards) for row in rows} == {
        ("failed", "unwritten", False)
    }


@pytest.mark.parametrize(("backend", "fault"), list(zip(BACKENDS, ["illegal_address", "segfault"])))
def test_a_new_worker_carries_on_after_a_crash(run_cases, backend, fault):
    status, rows, output = run_cases(backend, cases=FORWARD, STANDIN_FAULT=f"{fault} 1")
    crashed = [row["algo"] for row in rows if row["outcome"] == "crashed"]
    assert crashed, output
    assert all(name.startswith("eng1") or "PRECOMP" in name for name in crashed)
    assert [row["outcome"] for row in rows if row["algo"] not in crashed] == ["passed"] * 2
    assert status == 1


def test_limits_refusals_and_contradictions_reach_the_report(run_cases):
    cases = (
        CASE % "label: 'limit' all_algos: CONVOLUTION_FWD workspace_limit: 0"
        + CASE % "label: 'refused' fwd_algo: CONVOLUTION_FWD_ALGO_DIRECT"
        + CASE % "label: 'unlisted' bwd_data_algo: CONVOLUTION_BWD_DATA_ALGO_FFT"
    )
    status, rows, output = run_cases("cudnn", cases=cases, STANDIN_FAULT="unlisted 2")
    assert [(r["algo"].partition("ALGO_")[2], r["outcome"], r.get("check")) for r in rows] == [
        ("IMPLICIT_GEMM", "passed", None),
        ("DIRECT", "unsupported", None),
        ("FFT", "failed", "consistency"),
    ], output
    assert status == 1


def test_a_config_with_knobs_can_be_picked_by_name(run_cases):
    status, rows, output = run_cases("cudnn-graph", "--nv_algo=eng1_k2=-1", cases=FORWARD)
    assert (status, [row["algo"] for row in rows]) == (0, ["eng1_k2=-1"]), output


@pytest.mark.parametrize(
    ("name", "status", "printed"),
    [
        ("eng1_k2=6", 0, "eng1_k2=6  workspace="),
        ("eng1_k2=3", 5, "eng1_k2=3  unsupported: "),
        ("fft", 5, "no algorithm matches --algo=fft"),
    ],
)
def test_algos_exits_5_unless_it_lists_something_to_run(
    standin_path, tmp_path, name, status, printed
):
    (tmp_path / "a.textproto").write_text(FORWARD)
    options = (f"--option=library={standin_path}", "--option=target=h100", f"--algo={name}")
    run = run_command(tmp_path, "algos", "a.textproto", "--backend=cudnn-graph", *options)
    assert (run.status, printed in run.output) == (status, True), run.output
