"""Pooling, the fused call and int8 on the `cudnn` back end, through the whole check."""

import random

import pytest

from nvlibs_test.backends.cudnn.legacy import CudnnBackend
from nvlibs_test.core.backend import Numerics
from nvlibs_test.core.element_types import HALF, INT32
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
    pooling,
)
from tests.support.running import check, items

on_standin = pytest.mark.needs("cupy", "nvidia.cudnn")
FUSED_CALL = "cudnnConvolutionBiasActivationForward"


@pytest.fixture
def backend(standin):
    return CudnnBackend(**standin)


def passed_rows(options, case):
    """Hardware may refuse what the stand-in runs."""
    rows = check(CudnnBackend(**options), case)
    allowed = {"passed"} if options else {"passed", "unsupported"}
    assert [(row.algo, row.reason) for row in rows if row.outcome not in allowed] == []
    if not (passed := [row for row in rows if row.outcome == "passed"]):
        pytest.skip(rows[0].reason)
    return passed


@pytest.mark.parametrize("direction", POOL_DIRECTIONS)
@pytest.mark.parametrize("variant", POOL_VARIANTS | COPIED_POOL_VARIANTS)
def test_pooling_passes(options, variant, direction):
    case = pooling(direction, **(POOL_VARIANTS | COPIED_POOL_VARIANTS)[variant])
    marks = {(tuple(row.emulated), row.guards) for row in passed_rows(options, case)}
    as_it_is = ("adaptive",) if case.operation == "adaptive_pool" else ()
    assert marks == {(("pads",), False) if variant in COPIED_POOL_VARIANTS else (as_it_is, True)}


@pytest.mark.parametrize("variant", FUSED_VARIANTS)
def test_the_fused_call_passes(options, variant):
    case = fused(**FUSED_VARIANTS[variant])
    rows = passed_rows(options, case)
    assert {"zero_bias" in row.emulated for row in rows} == {not case.bias}
    if case.activation == "NO_ACTIVATION":
        assert [row.algo for row in rows] == ["CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM"]


@pytest.mark.parametrize("variant", INTEGER_VARIANTS)
def test_int8_passes(options, variant):
    rows = passed_rows(options, integer(**INTEGER_VARIANTS[variant]))
    assert {row.numerics["requantization"] for row in rows} == {"once"}


@on_standin
def test_any_window_is_refused_or_right(backend):
    rng, outcomes = random.Random(0), []
    while len(outcomes) < 300:
        pads = [(rng.randint(-2, 3), rng.choice((0, 1))) for _ in range(2)]
        try:
            case = pooling(
                rng.choice(POOL_DIRECTIONS),
                x=(1, 2, rng.randint(1, 9), 3),
                window=(rng.randint(1, 4), 2),
                stride=(rng.randint(1, 4), 1),
                pad=pads[0],
                pad_after=rng.choice(pads),
                ceil_mode=rng.random() < 0.5,
                **rng.choice((INCLUDE, EXCLUDE, {}, {"non_finite": "INFINITIES"})),
            )
        except InvalidProblem:
            continue
        rows = check(backend, case, algos=("POOLING_MAX", "*AVERAGE*"), reference="cpu")
        assert rows[0].outcome != "failed", f"{case.describe()}: {rows[0].reason}"
        outcomes.append(rows[0].outcome)
    assert outcomes.count("passed") > 200


@on_standin
def test_a_maximum_has_two_modes_with_and_without_nan(backend):
    listed = backend.algorithms(pooling("bwd", dtype=HALF, non_finite="INFINITIES_AND_NAN"))
    assert {a.name: a.refusal or a.numerics for a in listed} == {
        "POOLING_MAX": "the case needs NaN to propagate",
        "POOLING_MAX_DETERMINISTIC": "the case needs NaN to propagate",
        "POOLING_MAX_PROPAGATE_NAN": Numerics(partial_sums="float16"),
        "POOLING_MAX_DETERMINISTIC_PROPAGATE_NAN": Numerics(deterministic=True),
    }
    assert [row.outcome for row in check(backend, pooling())] == ["passed"] * 4


@on_standin
@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (pooling(dilation=(2, 1)), "no dilation"),
        (pooling(output_size=(5, 3)), "one fixed window"),
        (pooling(padding="SAME", **EXCLUDE), "this average's divisors"),
        (pooling(stride=(4, 1), ceil_mode=True, **INCLUDE), "this average's divisors"),
        (pooling("bwd", padding="SAME", non_finite="INFINITIES"), "could take the gradient"),
        (fused(activation="RELU6"), "has no RELU6"),
        (integer(alpha=1, quantization=Quantization()), "take no `quantization`"),
        (integer(layout="NCHW"), "documents no integer convolution of int8 NCHW x"),
        (integer(alpha=1, y_dtype=INT32), "int32 NHWC y"),
    ],
)
def test_what_cudnn_lacks_is_refused(backend, case, cause):
    rows = check(backend, case)
    assert {row.outcome for row in rows} == {"unsupported"}
    assert cause in rows[0].reason


@on_standin
@pytest.mark.parametrize(
    ("call", "documented", "undocumented"),
    [
        ("cudnnPoolingForward", pooling(), pooling(y_layout="NHWC")),
        ("cudnnPoolingBackward", pooling("bwd"), pooling("bwd", pad=(3, 0), **INCLUDE)),
        (FUSED_CALL, fused(), fused(dtype=HALF, compute_dtype=HALF)),
        (FUSED_CALL, integer(bias=True), integer(bias=True, dilation=(2, 1))),
        ("cudnnConvolutionForward", integer(), integer(w=(6, 8, 1, 1))),
    ],
)
def test_bad_param_refuses_only_the_undocumented(
    backend, monkeypatch, call, documented, undocumented
):
    monkeypatch.setenv("STANDIN_STATUS", f"{call} 2000")
    assert {row.outcome for row in check(backend, documented)} == {"failed"}
    assert {row.outcome for row in check(backend, undocumented)} == {"unsupported"}


@on_standin
@pytest.mark.parametrize(
    ("fault", "case", "cause"),
    [
        ("maximum_starts_at_zero", pooling(), "rounding"),
        ("drops_nan", pooling(non_finite="INFINITIES_AND_NAN"), "exact"),
        ("counts_padding", pooling(pad=(1, 0), **EXCLUDE), "rounding"),
        ("credits_every_tie", pooling("bwd"), "exact"),
        ("skips_zeros", pooling("bwd"), "unwritten"),
        ("skips_zeros", pooling("bwd", padding="SAME"), "unwritten"),
        ("wrong_output_size", pooling(), "error"),
        ("bias_after_relu", fused(), "rounding"),
        ("stray_write", fused(), "stray_write"),
        ("truncates_int8", integer(**VECTORS), "rounding"),
        ("wraps_int8", integer(alpha=0.5), "rounding"),
    ],
)
def test_a_planted_fault_is_caught(backend, monkeypatch, fault, case, cause):
    monkeypatch.setenv("STANDIN_FAULT", fault)
    assert {(row.outcome, row.check) for row in check(backend, case)} == {("failed", cause)}


@pytest.mark.needs("cupy", "nvidia.cudnn")
@pytest.mark.parametrize(
    ("fields", "refusal"),
    [
        ("residual {} one_minus_alpha: 0.5", None),
        ("residual_is_input: true", None),
        ("residual { format: TENSOR_NHWC }", "the output's strides"),
        ("residual {} residual_last: true", "ahead of the activation"),
        ("residual {} beta: 1", "adds one tensor"),
    ],
)
def test_a_residual_is_the_side_input_where_it_can_be(standin, fields, refusal):
    layer = "input { dimension: [1, 4, 5, 4] } filter { dimension: [4, 4, 1, 1] } activation: RELU"
    (item,) = items(f"{layer} {fields}")
    rows = check(CudnnBackend(**standin), item, reference="cpu")
    assert {row.outcome for row in rows} == {"unsupported" if refusal else "passed"}
    assert (refusal or "") in rows[0].reason
