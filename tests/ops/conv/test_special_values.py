import dataclasses
import random

import numpy as np
import pytest

from nvlibs_test import BadInput, Numerics
from nvlibs_test.backends.cudnn import notes
from nvlibs_test.backends.hidden_engine import cudnn_algorithm
from nvlibs_test.backends.numpy.backend import NumpyBackend
from nvlibs_test.backends.registry import start_backend
from nvlibs_test.cases.loader import load_text
from nvlibs_test.cases.writer import case_text
from nvlibs_test.checks.call_buffers import CallBuffers
from nvlibs_test.checks.memory import HOST
from nvlibs_test.core.backend import Algorithm
from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.numerics.passes import Criteria
from nvlibs_test.ops.conv import search
from nvlibs_test.ops.conv.special_passes import NonFiniteResult
from nvlibs_test.ops.registry import operation_of
from nvlibs_test.search import candidates
from tests.support.running import check, items
from tools.faults import activations, fp8
from tools.faults.conv import altered, fault, honest
from tools.faults.planting import Planted, cheapest_first, first_catch
from tools.faults.values import POLICIES

NAN = "non_finite: INFINITIES_AND_NAN"
SMALL = "input { dimension: [2, 4, 5, 6] } filter { dimension: [6, 2, 3, 2] }"
GEOMETRIES = (
    "convolution { group_count: 2 pad: [2, 1] filter_stride: [2, 1] dilation: [1, 2] }",
    "convolution { group_count: 2 pad: [-1, 3] } one_minus_alpha: 3 beta: 1",
    "convolution { group_count: 2 } one_minus_alpha: 1",
    "convolution { group_count: 2 pad: [1, 1] } bias: true activation: RELU6",
    "convolution { group_count: 2 } all_algos: CONVOLUTION_BWD_BIAS beta: 1",
)
TRANSPOSED = """input { dimension: [2, 4, 3, 4] } filter { dimension: [4, 3, 3, 2] }
    convolution { transposed: true group_count: 2 filter_stride: [2, 3] output_padding: [1, 0] }"""
CONFIGS = [*(f"{SMALL} {geometry}" for geometry in GEOMETRIES), TRANSPOSED]
LAYER = "input { dimension: [2, 3, 9, 9] } filter { dimension: [4, 3, 3, 3] } all_algos: 1"


def special_passes(item):
    passes = operation_of(item.problem).passes(item.problem, Criteria.of(item, Algorithm("")))
    return [one for one in passes if one.special]


def typed(name):
    return LAYER.replace("9] }", f"9] data_type: DATA_{name} }}")


def declaring(planted, **numerics):
    return dataclasses.replace(planted, numerics=Numerics(**numerics))


@pytest.mark.parametrize("config", CONFIGS)
def test_the_reference_is_what_ieee_arithmetic_makes_of_the_definition(config):
    for item in items(f"{config} {NAN}"):
        assert load_text(case_text(item)).items[0].problem == item.problem
        seen = []
        for one in special_passes(item):
            arrays = CallBuffers(one, 0, HOST, HOST, reused=False).expected.arrays
            with np.errstate(invalid="ignore"):
                defined = operation_of(one.problem).definition(one.problem, arrays)
                for block in one.expected(one.problem, arrays):
                    np.testing.assert_array_equal(block.values, defined[block.box])
            seen += [np.isnan(defined).any(), np.isfinite(defined).any()]
        assert any(seen[::2]) and any(seen[1::2])


@pytest.mark.parametrize("config", CONFIGS)
def test_kernels_that_multiply_by_their_padding_pass(config):
    zeros = "" if "BWD_BIAS" in config else "special_data: ZERO_SLICES"
    backend = start_backend("numpy", {})
    rows = [row for item in items(f"{config} {NAN} {zeros}") for row in check(backend, item)]
    assert {row.outcome for row in rows} == {"passed"}


def test_a_nan_reaches_only_the_windows_that_hold_it():
    (item,) = items(
        f"input {{ dimension: [1, 1, 14] }} filter {{ dimension: [1, 1, 3] }} all_algos: 1 {NAN}"
    )
    one = special_passes(item)[0]
    x = np.ones((1, 1, 14), np.float32)
    x[..., [0, 6, 11, 13]] = np.nan, np.nan, np.inf, -np.inf
    (block,) = one.expected(item.problem, {"x": x, "w": np.ones((1, 1, 3), np.float32)})
    nan, inf = np.nan, np.inf
    expected = [nan, 3, 3, 3, nan, nan, nan, 3, 3, inf, inf, nan]
    np.testing.assert_array_equal(block.values.ravel(), expected)


def test_an_infinite_tap_may_give_nan_only_where_it_lies_in_the_padding():
    (item,) = items(
        "input { dimension: [1, 1, 3] } filter { dimension: [2, 1, 3] }"
        f" convolution {{ pad: 1 mode: CROSS_CORRELATION }} all_algos: 1 {NAN}"
    )
    one = special_passes(item)[-1]
    assert isinstance(one.expected, NonFiniteResult) and one.expected.name == "w"
    w = np.ones((2, 1, 3), np.float32)
    w[0, 0, 0] = np.inf
    (block,) = one.expected(item.problem, {"x": np.ones((1, 1, 3), np.float32), "w": w})
    nearest = block.nearest(np.full((1, 2, 3), np.nan))
    np.testing.assert_array_equal(nearest[0], [[np.nan, np.inf, np.inf], [2, 3, 2]])


@pytest.mark.parametrize("numerics", [{"spreads_nan": True}, {"transform": "fft"}])
def test_an_algorithm_that_may_spread_them_must_lose_none(numerics):
    (item,) = items(f"{LAYER} {NAN}")
    spreads = altered("y", lambda y, f: y if np.isfinite(y).all() else y * np.nan)
    loses = altered("y", lambda y, f: np.nan_to_num(y, nan=0, posinf=np.inf, neginf=-np.inf))
    (undeclared,) = check(spreads, item)
    assert undeclared.check == "exact" and "with infinities in the input" in undeclared.reason
    assert "spreads_nan" in undeclared.details
    for kernel, outcome in ((spreads, "passed"), (loses, "failed")):
        planted = declaring(fault("", lambda f: True, kernel), **numerics)
        assert check(Planted(planted), item)[0].outcome == outcome


SQUARE = "input { dimension: [2, 3, 9, 9] } filter { dimension: [3, 3, 1, 1] }"
NARROW_OR_CURVED = (
    *(f"{LAYER} activation: {name}" for name in ("SIGMOID", "GELU gelu_tanh: true", "HARD_SWISH")),
    f"{LAYER} activation: LEAKY_RELU activation_slope: 0",
    f"{typed('HALF')} activation: TANH bias: true residual {{}} residual_last: true",
    f"{typed('FP8_E5M2')} activation: SILU",
    f"{SQUARE} activation: GELU residual_is_input: true",
    f"{SQUARE} residual_is_input: true",
    typed("FP8_E4M3"),
    typed("FP8_E5M2"),
    f"{typed('FP8_E5M2')} output {{ data_type: DATA_FP8_E4M3 }}",
)


class Altering(NumpyBackend):
    """Changes the result of the passes with special values only."""

    def __init__(self, change):
        super().__init__()
        self.change = change

    def run(self, call, algorithm):
        super().run(call, algorithm)
        if not all(np.isfinite(operand.astype(float)).all() for operand in (call.x, call.w)):
            call.y[...] = self.change(call.y.astype(float))


@pytest.mark.parametrize("config", NARROW_OR_CURVED)
def test_special_values_show_through_any_activation_and_in_fp8(config):
    (item,) = items(f"{config} {NAN}")
    assert {row.outcome for row in check(NumpyBackend(), item)} == {"passed"}
    for change in (
        lambda y: np.where(np.isnan(y), 1, y),
        lambda y: np.where(np.isnan(y).any(axis=-1, keepdims=True), np.nan, y),
        lambda y: y * 1.5,
    ):
        (row,) = check(Altering(change), item, algos=("gemm",))
        assert row.check == "exact" and " with " in row.reason


@pytest.mark.parametrize(("stored", "outcome"), [(0, "passed"), (-np.inf, "failed"), (1, "failed")])
def test_silu_of_minus_infinity_is_nan_or_its_limit(stored, outcome):
    (item,) = items(f"{SQUARE} activation: SILU non_finite: INFINITIES")

    def kernel(call):
        z = np.einsum("nchw,kc->nkhw", call.x, call.w[:, :, 0, 0], dtype=float)
        with np.errstate(all="ignore"):
            call.y[...] = np.where(z == -np.inf, stored, z / (1 + np.exp(-z)))

    backend = NumpyBackend()
    backend.run = lambda call, algorithm: kernel(call)
    assert check(backend, item, algos=("gemm",))[0].outcome == outcome


def test_a_sum_may_saturate_ahead_of_its_activation_only_if_that_is_stated():
    def kernel(call, algorithm):
        z = np.einsum("nchw,kc->nkhw", call.x, call.w[:, :, 0, 0])
        z = z.clip(np.finfo(z.dtype).min, np.finfo(z.dtype).max)
        call.y[...] = np.where(z < 0, z * np.float32(0.01), z)

    backend = NumpyBackend()
    backend.run = kernel
    cases = items(f"{SQUARE} activation: LEAKY_RELU {NAN}", "test { may_saturate: true }")
    assert [check(backend, i, algos=("gemm",))[0].outcome for i in cases] == ["failed", "passed"]


def test_a_stated_tolerance_keeps_the_special_passes():
    (item,) = items(f"{LAYER} {NAN} tolerance: 1e-4")
    assert check(honest, item)[0].outcome == "passed"
    assert check(altered("x", lambda x, f: np.nan_to_num(x)), item)[0].outcome == "failed"


@pytest.mark.parametrize("field", POLICIES)
def test_special_holds_a_kernel_to_ieee_unless_it_declares_its_policy(field):
    planted, suite = POLICIES[field], cheapest_first("special")
    caught = first_catch(planted, suite)
    assert caught and not first_catch(planted, cheapest_first("standard"))
    (item,) = (item for item in suite if item.id == caught.id)
    assert check(Planted(declaring(planted, **{field: True})), item)[0].outcome == "passed"


@pytest.mark.parametrize("planted", activations.NON_FINITE + fp8.NON_FINITE, ids=lambda f: f.name)
def test_special_catches_what_an_epilogue_or_fp8_does_to_them(planted):
    caught = first_catch(planted, cheapest_first("special"))
    assert caught and caught.check == "exact" and " with " in caught.reason


def test_declared_flushing_also_holds_for_tiny_random_data():
    half = LAYER.replace("9] }", "9] data_type: DATA_HALF }")
    (item,) = items(half, "values_lower_bound: -3e-3 values_upper_bound: 3e-3")
    flushes = fault("", lambda f: True, altered("y", lambda y, f: y * (abs(y) >= 2.0**-14)))
    assert check(Planted(flushes), item)[0].outcome == "failed"
    assert check(Planted(declaring(flushes, flushes_subnormals=True)), item)[0].outcome == "passed"


def test_every_case_of_subnormals_or_overflow_has_its_passes():
    for item in cheapest_first("special"):
        part, *levels = item.label.split(".")
        if part in ("subnormals", "overflow") and "_to_" not in item.label:
            count = 3 if part == "subnormals" or "alpha" in levels else 2
            assert len(special_passes(item)) == count, item.id


def test_only_an_engine_with_cudnns_note_is_held_to_exact_windows():
    (strict,), (finite,) = items(f"{LAYER} {NAN}"), items(LAYER)
    assert not notes.numerics(strict.problem, ["STRICT_NAN_PROP"]).spreads_nan
    assert notes.numerics(strict.problem, []).spreads_nan
    assert cudnn_algorithm("hidden", strict.problem).numerics.spreads_nan
    assert not notes.numerics(finite.problem, []).spreads_nan


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (LAYER.replace("9] }", "9] data_type: DATA_INT8 }") + f" {NAN}", "floating-point types"),
        (f"{typed('FP8_E4M3')} non_finite: INFINITIES", "float8_e4m3fn has no infinity"),
        (f"{typed('FP8_E5M2')} special_data: OVERFLOW", "16 bits or more"),
        (f"{LAYER} bias: true special_data: OVERFLOW", "nothing fused"),
        (f"{CONFIGS[4]} special_data: ZERO_SLICES", "not for the bias gradient"),
    ],
)
def test_what_cannot_be_checked_is_an_error(config, message):
    with pytest.raises(BadInput, match=message):
        items(config)


def test_fuzz_draws_them_and_shrink_keeps_or_drops_them():
    rng, drawn = random.Random(0), []
    for _ in range(600):
        try:
            drawn.append(search.draw(rng).problem)
        except InvalidProblem:
            continue
    assert any(p.non_finite != "FINITE_ONLY" for p in drawn) and any(p.is_empty for p in drawn)
    assert any(p.special_data == "ZERO_SLICES" for p in drawn)
    (item,) = items(f"{LAYER} {NAN}")
    simpler = {step.problem.non_finite for step in candidates.steps(item)}
    assert simpler == {"FINITE_ONLY", "INFINITIES", "INFINITIES_AND_NAN"}


@pytest.mark.filterwarnings("error")
def test_numpys_warnings_about_nan_do_not_fail_a_kernel():
    def kernel(call):
        call.y[...] = call.x.sum() * 0
        honest(call)

    assert check(kernel, items(f"{LAYER} {NAN}")[0])[0].outcome == "passed"
