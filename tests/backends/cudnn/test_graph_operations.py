"""Fused convolutions, int8 and pooling on the `cudnn-graph` back end, through the whole check."""

import random

import pytest

from nvlibs_test.backends.cudnn.graph import CudnnGraphBackend
from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.ops.pool.problem import POOL_DIRECTIONS
from nvlibs_test.ops.quantized_conv.problem import Quantization
from tests.support.cudnn_problems import (
    COPIED_POOL_VARIANTS,
    EXCLUDE,
    FUSED_VARIANTS,
    INCLUDE,
    INTEGER_VARIANTS,
    POOL_VARIANTS,
    VECTORS,
    fused,
    integer,
    named,
    pooling,
    problem,
)
from tests.support.running import check, items, met_every_check

pytestmark = pytest.mark.needs("nvidia.cudnn")
GRAPH_FUSED_VARIANTS = FUSED_VARIANTS | {
    "RELU6": {"activation": "RELU6"},
    "alpha alone": {"alpha": -3},
    "a residual alone": {"beta": 1, "activation": "NO_ACTIVATION"},
    "crop": {"pad": (-1, 1), "beta": 0.5},
}


@pytest.fixture
def backend(standin):
    return CudnnGraphBackend(**standin, heuristics=False)


def passed_rows(backend, case):
    rows = check(backend, case)
    assert [(row.algo, row.reason) for row in rows if row.outcome != "passed"] == []
    return rows


@pytest.mark.parametrize("variant", GRAPH_FUSED_VARIANTS)
def test_a_fused_convolution_passes_and_names_the_zeros_that_it_was_given(backend, variant):
    case = fused(**GRAPH_FUSED_VARIANTS[variant])
    rows = passed_rows(backend, case)
    assert {"zero_bias" in row.emulated for row in rows} == {not case.bias}
    assert {"zero_residual" in row.emulated for row in rows} == {variant == "alpha alone"}


@pytest.mark.parametrize(
    "fields",
    [
        "activation: LEAKY_RELU activation_slope: 0.2 residual_is_input: true",
        "activation: SIGMOID bias: true residual { format: TENSOR_NHWC } residual_last: true",
        "activation: TANH residual {} beta: 0.5",
        "activation: GELU residual {} one_minus_alpha: 0.5",
        "activation: GELU gelu_tanh: true",
        "activation: HARD_SWISH bias: true",
        "activation: HARD_SWISH residual {} beta: 0.5 input { data_type: DATA_HALF }",
        "activation: HARD_SWISH residual_is_input: true residual_last: true",
        "activation: SILU convolution { transposed: true }",
    ],
)
def test_activations_and_residuals_pass_and_the_real_library_plans_them(backend, fields):
    base = (
        "input { dimension: [1, 8, 5, 4] format: TENSOR_NHWC } filter { dimension: [8, 8, 1, 1] }"
    )
    item = items(f"{base} all_algos: CONVOLUTION_FWD", f"test {{ {fields} }}")[1]
    (row,) = check(backend, item, algos=("eng0",), reference="cpu")
    assert row.outcome == "passed", row.reason
    planned = check(CudnnGraphBackend(target="h100", heuristics=False), item)
    assert {row.outcome for row in planned} == {"unsupported"}  # A bad graph would fail.


@pytest.mark.parametrize("variant", INTEGER_VARIANTS)
def test_int8_passes(backend, variant):
    rows = passed_rows(backend, integer(**INTEGER_VARIANTS[variant]))
    assert {row.numerics["requantization"] for row in rows} == {"once"}


@pytest.mark.parametrize("direction", POOL_DIRECTIONS)
@pytest.mark.parametrize("variant", POOL_VARIANTS | COPIED_POOL_VARIANTS)
def test_pooling_passes_and_only_a_crop_needs_a_copy(backend, variant, direction):
    case = pooling(direction, **(POOL_VARIANTS | COPIED_POOL_VARIANTS)[variant])
    marks = {(tuple(row.emulated), row.guards) for row in passed_rows(backend, case)}
    as_it_is = ("adaptive",) if case.operation == "adaptive_pool" else ()
    assert marks == {(("pads",), False) if "crop" in variant else (as_it_is, True)}


def test_any_window_is_refused_or_right(backend):
    rng, outcomes = random.Random(0), []
    while len(outcomes) < 150:
        try:
            case = pooling(
                rng.choice(POOL_DIRECTIONS),
                x=(1, 2, rng.randint(1, 9), 3),
                window=(rng.randint(1, 4), 2),
                stride=(rng.randint(1, 4), 1),
                pad=(rng.randint(-1, 3), 0),
                pad_after=(rng.randint(-1, 4), 1),
                ceil_mode=rng.random() < 0.6,
                **rng.choice((INCLUDE, EXCLUDE, {})),
            )
        except InvalidProblem:
            continue
        (row,) = check(backend, case, algos=("eng0",), reference="cpu")
        assert row.outcome != "failed", f"{case.describe()}: {row.reason}"
        outcomes.append(met_every_check(row))
    assert sum(outcomes) > 120


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (pooling(dilation=(2, 1)), "no dilation"),
        (pooling(output_size=(5, 3)), "one fixed window"),
        (pooling(stride=(4, 1), ceil_mode=True, **INCLUDE), "this average's divisors"),
        (integer(alpha=1, quantization=Quantization()), "take no `quantization`"),
    ],
)
def test_what_cudnn_lacks_is_refused(backend, case, cause):
    (row,) = check(backend, case)
    assert (row.outcome, cause in row.reason) == ("unsupported", True)


@pytest.mark.parametrize(
    ("fault", "case", "cause"),
    [
        ("no_upper_clip", fused(activation="RELU6", alpha=8), "rounding"),
        ("maximum_starts_at_zero", pooling(), "rounding"),
        ("credits_every_tie", pooling("bwd", layout="NHWC"), "exact"),
        ("counts_padding", pooling(padding="SAME", **EXCLUDE), "rounding"),
        ("truncates_int8", integer(bias=True, **VECTORS), "rounding"),
    ],
)
def test_a_planted_fault_is_caught(backend, monkeypatch, fault, case, cause):
    monkeypatch.setenv("STANDIN_FAULT", fault)
    assert {(row.outcome, row.check) for row in check(backend, case)} == {("failed", cause)}


@pytest.mark.parametrize(("status", "outcome"), [(4001, "failed"), (3000, "unsupported")])
def test_an_engine_is_compiled_when_it_is_run_and_not_when_it_is_listed(
    backend, monkeypatch, status, outcome
):
    built_in = named(backend.algorithms(problem()), "eng4")
    monkeypatch.setenv("STANDIN_FAULT", "compiles_at_run_time 4")
    monkeypatch.setenv("STANDIN_STATUS", f"plan {status} 4")
    listed = named(backend.algorithms(problem()), "eng4")
    assert (listed.contradiction, listed.workspace_bytes) == (None, built_in.workspace_bytes)
    rows = {row.algo: row for row in check(backend, problem())}
    assert (rows["eng0"].outcome, rows["eng4"].outcome) == ("passed", outcome)
    assert f"({status})" in rows["eng4"].reason


def test_a_note_that_we_do_not_know_is_on_the_row(backend, monkeypatch):
    monkeypatch.setenv("STANDIN_FAULT", "unknown_note 0")
    (row,) = check(backend, problem(), algos=("eng0",))
    assert (row.outcome, row.notes) == ("passed", ("NUMERICAL_NOTE_99",))


@pytest.mark.parametrize("shape", [(2, 8, 9, 8), (2, 1, 9, 8), (2, 8, 1, 1)])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_the_real_library_survives_planning_the_gradient_of_a_maximum(layout, shape):
    """With no index tensor, cuDNN 9.19 crashes on any of these that is packed channels last."""
    case = pooling("bwd", x=shape, window=(1, 1), layout=layout)
    rows = check(CudnnGraphBackend(target="h100"), case)
    assert {row.outcome for row in rows} == {"unsupported"}
