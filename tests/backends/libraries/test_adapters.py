"""Each engine's adapter, run for real. Libraries load only in workers, since some clash."""

import importlib.util
import re
from pathlib import Path

import pytest

from tests.support.running import ROOT, run_command, run_pytest, run_python

HERE = Path(__file__).parent
MODULES = {
    "onnxruntime": ("onnxruntime", "onnx"),
    "openvino": ("openvino", "onnx"),
    "jax": ("jax",),
    "paddle": ("paddle",),
    "litert": ("ai_edge_litert",),
    "megengine": ("megengine",),
}
# For each back end, patterns of the items of ordinary.textproto that its library cannot state.
DECLINED = {
    "onnxruntime": "bwd$|bwd_filter|per_bin",
    "openvino": "bwd$|bwd_filter",
    "jax": "quantized|per_bin",
    "paddle": "quantized|integer_sums",
    "litert": "bwd$|bwd_filter|integer_sums|counted|ceil|per_bin",
    "megengine": "integer_sums|ceil|per_bin",
}
# The fault `odd_int8_filter`, whose verdict is compared with the library alone below.
WRONG_WITHOUT_VNNI = {("openvino", "ordinary/quantized/reference/fwd", "rounding")}
# The fault `dynamic_transposed_same`, which is compared there too.
WRONG_WHEN_DYNAMIC = {("openvino", "ordinary/conv/reference/bwd_data", "dynamic", "shape")}


def backends():
    """MegEngine needs an environment of its own, so its absence is never an error."""
    for name in MODULES:
        if name == "megengine":
            absent = not importlib.util.find_spec(name)
            yield pytest.param(name, marks=pytest.mark.skipif(absent, reason="make test-megengine"))
        else:
            yield pytest.param(name, marks=pytest.mark.needs(*MODULES[name]))


@pytest.mark.parametrize("backend", list(backends()))
def test_ordinary_cases_pass_and_only_what_the_library_lacks_is_declined(tmp_path, backend):
    run = run_pytest(tmp_path, f"--proto_path={HERE}/ordinary.textproto", f"--nv_backend={backend}")
    rows = [row for row in run.rows if row["outcome"] != "unsupported"]
    failed = {(backend, r["id"], r["algo"], r["check"]) for r in rows if r["outcome"] != "passed"}
    wrong = {(backend, name, check) for _, name, _, check in failed - WRONG_WHEN_DYNAMIC}
    assert wrong <= WRONG_WITHOUT_VNNI and run.status == bool(failed), run.output
    statable = {row["id"] for row in run.rows if not re.search(DECLINED[backend], row["id"])}
    assert {row["id"] for row in rows} == statable
    assert not any(row["guards"] for row in rows)

    def emulates(feature, label):
        return {feature in row.get("emulated", ()) for row in rows if label in row["id"]}

    assert emulates("adaptive", "fixed_window") == {backend != "megengine"}
    # Only onnxruntime refuses the rule, and only MegEngine has no name for it.
    assert emulates("padding_mode", "dilated_same") == {backend in ("onnxruntime", "megengine")}


@pytest.mark.parametrize("backend", list(backends()))
def test_verdicts_agree_with_the_library_alone(tmp_path, backend):
    """Some faults need an instruction set, so this does not require that they show."""
    flags = [f"--proto_path={HERE}/faults.textproto", f"--gtest_filter=faults/{backend}.*"]
    if backend in ("jax", "litert"):
        flags.append("--nv_timeout=3")
    rows = run_pytest(tmp_path, *flags, f"--nv_backend={backend}").rows
    assert not any("partial_sums" in row.get("numerics", ()) for row in rows)
    ours = {}
    for row in rows:
        if row["outcome"] != "unsupported":
            fault = row["label"].partition(".")[2]
            ours[fault] = ours.get(fault, True) and row["outcome"] == "passed"
    assert len(ours) == len({row["label"] for row in rows}) > 0
    assert ours == alone(backend, list(ours))


@pytest.mark.needs(*MODULES["onnxruntime"])
def test_an_empty_batch_has_empty_indices(tmp_path):
    (tmp_path / "empty.textproto").write_text(
        "pooling_test { reference { input { dimension: [0, 2, 4] } direction: POOLING_FWD"
        " pooling { window: 2 indices: true } } }"
    )
    run = run_pytest(tmp_path, "--proto_path=empty.textproto", "--nv_backend=onnxruntime")
    assert {row["outcome"] for row in run.rows} == {"passed"}


def alone(backend, faults):
    """Whether the library gets each right. One that ends the process is wrong."""
    if not faults:
        return {}
    run = run_python(ROOT, "-m", "tests.backends.libraries.alone", backend, *faults)
    assert run.status <= 0, run.output
    lines = re.findall(r"^(\w+) is (right|wrong):", run.output, re.MULTILINE)
    verdicts = {fault: verdict == "right" for fault, verdict in lines}
    if run.status < 0:
        fatal, *rest = faults[len(verdicts) :]
        verdicts |= {fatal: False, **alone(backend, rest)}
    return verdicts


@pytest.mark.parametrize(
    ("backend", "option", "cause"),
    [
        pytest.param(backend, option, cause, marks=pytest.mark.needs(*MODULES[backend]))
        for backend, option, cause in [
            ("onnxruntime", "provider=tensorrt", "has no TensorrtExecutionProvider"),
            ("onnxruntime", "provider=gpu", "provider must be one of cpu, cuda, tensorrt"),
            ("openvino", "device=abacus", "has no device abacus; it finds CPU"),
            ("jax", "device=cuda", "finds no such device"),
        ]
    ],
)
def test_a_missing_device_is_an_error(tmp_path, backend, option, cause):
    flags = ["--nv_suite=smoke", f"--nv_backend={backend}", f"--nv_option={option}"]
    run = run_pytest(tmp_path, *flags, env={"CUDA_VISIBLE_DEVICES": ""})
    assert run.status == 4
    assert cause in run.output


@pytest.mark.needs(*MODULES["onnxruntime"])
def test_a_provider_that_is_listed_but_does_not_load_is_an_error(tmp_path):
    """As with onnxruntime-gpu where the CUDA libraries are missing."""
    (tmp_path / "listed.py").write_text(
        "from nvlibs_test.backends.onnxruntime import OnnxRuntimeBackend, ort\n"
        "ort.get_available_providers = lambda: ['CUDAExecutionProvider']\n"
    )
    flags = ["--nv_backend=listed.py:OnnxRuntimeBackend", "--nv_option=provider=cuda"]
    run = run_pytest(tmp_path, "--nv_suite=smoke", *flags, env={"CUDA_VISIBLE_DEVICES": ""})
    assert run.status == 4
    assert re.search("fallback to CPU|fell back to CPU|CPU EP", run.output), run.output


@pytest.mark.parametrize(
    ("library", "variable"),
    [
        ("onnxruntime", "ORT_DISABLE_TELEMETRY"),
        ("openvino", "OPENVINO_TELEMETRY_OPTOUT"),
    ],
)
def test_telemetry_is_off_before_the_library_loads(tmp_path, library, variable):
    (tmp_path / f"{library}.py").write_text(f"import os; exit('is ' + os.environ['{variable}'])")
    run = run_python(tmp_path, "-c", f"import nvlibs_test.backends.{library}", env={variable: "0"})
    assert run.output == "is 1\n"


def test_backends_lists_the_named_ones(tmp_path):
    run = run_command(tmp_path, "backends", "numpy")
    assert run.status == 0
    assert re.fullmatch(r"numpy  [\d.]+ on cpu: conv, fused_conv, .*\n", run.output)
    run = run_command(tmp_path, "backends", "onxruntime")
    assert run.status == 4
    assert "onnxruntime" in run.output
