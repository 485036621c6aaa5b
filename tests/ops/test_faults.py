"""The basic faults of each operation are caught."""

from dataclasses import replace

import numpy as np
import pytest

from nvlibs_test.backends.embedded.backend import NumpyBackend
from nvlibs_test.core.element_types import BFLOAT16, FLOAT, HALF, INT8, UINT8
from nvlibs_test.core.emulation import padded
from nvlibs_test.core.item import Item
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.quantized_conv.problem import Quantization, QuantizedConvProblem
from tests.support.operation_kernels import Custom, honest, looped_pooling, requantizing
from tests.support.running import check


def failure(backend, subject):
    (row,) = check(backend, subject)
    assert row.outcome == "failed"
    assert row.check != "error", row.reason + row.details
    return row


def pooling(direction="fwd", dtype=FLOAT, **options):
    options = {"stride": (2, 2), "pad": (1, 1), "ceil_mode": True, **options}
    return PoolProblem.build(Tensor.build((2, 3, 8, 10), dtype), (3, 3), direction, **options)


def convolution(x, w, layout="NHWC", **options):
    tensors = Tensor.build((2, 8, 7, 7), x, layout), Tensor.build((4, 8, 3, 3), w, layout)
    return ConvProblem.build(*tensors, pad=(1, 1), **options)


def quantized(scales=(0.004, 0.003, 0.007, 0.005), activation="NO_ACTIVATION"):
    q = Quantization(0.0625, 120, scales, 0, 0.0625, 131)
    conv = convolution(UINT8, INT8)
    return QuantizedConvProblem.build(conv, bias=True, activation=activation, quantization=q)


def solving(change, **numerics):
    """A kernel that is right about another problem."""
    return Custom(lambda call: honest(replace(call, problem=change(call.problem))), **numerics)


def reading(name, change, **numerics):
    """A kernel that gets one operand wrong."""
    return Custom(lambda c: honest(replace(c, **{name: change(getattr(c, name))})), **numerics)


@pytest.mark.parametrize("dtype", [FLOAT, HALF, BFLOAT16])
@pytest.mark.parametrize("direction", ["fwd", "bwd"])
@pytest.mark.parametrize(
    ("mode", "change"),
    [
        ("avg_exclude_pad", {"mode": "avg_include_pad"}),
        ("avg_include_pad", {"mode": "avg_exclude_pad"}),
        ("avg_include_pad", {"pad_after": (2, 2)}),  # The ceil overhang is counted.
        ("max", {"pad_before": (1, 0)}),
        ("max", {"window": (3, 2)}),
    ],
)
def test_wrong_windows_and_divisors(mode, change, direction, dtype):
    declared = {"partial_sums": "bfloat16"}  # Even with the widest allowance.
    backend = solving(lambda p: replace(p, **change), **declared)
    failure(backend, pooling(direction, dtype, mode=mode))


@pytest.mark.parametrize("mode", ["max", "avg_include_pad"])
@pytest.mark.parametrize("direction", ["fwd", "bwd"])
def test_the_other_adaptive_rule(mode, direction):
    p = AdaptivePoolProblem.build(Tensor.build((1, 4, 11), HALF), [3], direction, mode=mode)
    failure(solving(lambda p: replace(p, rule="FIXED_WINDOW")), p)


@pytest.mark.parametrize("values", [None, (1, 1)])
def test_an_average_summed_in_bfloat16_even_if_declared(values):
    def kernel(call):
        call.y[...] = np.cumsum(call.x, axis=2, dtype=BFLOAT16)[..., -1:] / 512

    p = AdaptivePoolProblem.build(Tensor.build((1, 1, 512), BFLOAT16), [1], mode="avg_include_pad")
    failure(Custom(kernel, partial_sums="bfloat16"), Item(p, values=values))


def test_a_maximum_that_starts_at_zero_even_on_positive_data():
    row = failure(reading("x", lambda x: np.maximum(x, 0)), Item(pooling(), values=(0, 1)))
    assert "on negative integers" in row.reason


def test_a_maximum_taken_in_half():
    failure(reading("x", lambda x: x.astype(HALF)), pooling())


def test_a_stray_read_that_a_comparison_would_hide():
    def kernel(call):
        honest(call)
        beyond = np.lib.stride_tricks.as_strided(call.x[-1, -1, -1], (11,))[-1]
        call.y[-1, -1, -1, -1] = np.fmax(call.y[-1, -1, -1, -1], beyond)

    assert "found inf" in failure(Custom(kernel), pooling()).details


@pytest.mark.parametrize("takers", [lambda tied: tied, lambda tied: tied[: len(tied) == 1]])
@pytest.mark.parametrize("stride", [(1, 1), (3, 3)])
def test_all_or_none_of_the_tied_maxima_take_the_gradient(takers, stride):
    assert "maxima tie" in failure(looped_pooling(takers), pooling("bwd", stride=stride)).reason


def test_a_max_gradient_that_does_not_clear_its_result():
    def kernel(call):
        honest(replace(call, dx=(dx := np.empty_like(call.dx))))
        call.dx[dx != 0] = dx[dx != 0]

    assert failure(Custom(kernel), pooling("bwd")).check == "unwritten"


@pytest.mark.parametrize(
    ("change", "harmless", "caught"),
    [
        (lambda x: np.where(np.isnan(x), -np.inf, x), "INFINITIES", "INFINITIES_AND_NAN"),
        (lambda x: np.maximum(x, np.finfo(FLOAT).min), "FINITE_ONLY", "INFINITIES"),
        (lambda x: np.minimum(x, np.finfo(FLOAT).max), "FINITE_ONLY", "INFINITIES"),
    ],
)
def test_non_finite_values_are_opt_in(change, harmless, caught):
    assert check(reading("x", change), pooling(non_finite=harmless))[0].outcome == "passed"
    failure(reading("x", change), pooling(non_finite=caught))


def _bias_after_the_activation(call):
    honest(replace(call, bias=None))
    call.y[...] += call.bias


def _bias_scaled_by_alpha(call):
    honest(replace(call, bias=call.bias * call.problem.conv.alpha))


@pytest.mark.parametrize("dtype", [FLOAT, BFLOAT16])
@pytest.mark.parametrize(
    "backend",
    [
        reading("bias", lambda bias: None),
        reading("bias", lambda bias: np.roll(bias, 1)),
        solving(lambda p: replace(p, activation="RELU")),
        solving(lambda p: replace(p, activation="NO_ACTIVATION")),
        solving(lambda p: replace(p, conv=replace(p.conv, beta=0))),
        Custom(_bias_after_the_activation),
        Custom(_bias_scaled_by_alpha),
    ],
)
def test_a_wrong_epilogue(backend, dtype):
    conv = convolution(dtype, dtype, alpha=0.1, beta=0.5)
    failure(backend, FusedConvProblem.build(conv, bias=True, activation="RELU6"))


@pytest.mark.parametrize("kind", ["fused", "quantized"])
def test_relu_hides_no_element(kind):
    def kernel(call):
        honest(call)
        call.y[0, 0, 3, 3] = 0 if kind == "fused" else 131

    fused = FusedConvProblem.build(convolution(FLOAT, FLOAT), bias=True, activation="RELU")
    problem = fused if kind == "fused" else quantized(activation="RELU")
    outcomes = [check(Custom(kernel), problem, seed=seed)[0].outcome for seed in range(20)]
    assert outcomes == ["failed"] * 20


def _with(**fields):
    return solving(lambda p: replace(p, quantization=replace(p.quantization, **fields)))


def _pads_with_zero(call):
    p, x = call.problem, padded(call.x, (1, 1), (1, 1))
    conv = ConvProblem.build(Tensor.build(x.shape, x.dtype), p.w)
    honest(replace(call, problem=replace(p, conv=conv), x=x))


def _wraps(call):
    p = call.problem
    wide = replace(p, conv=replace(p.conv, y=replace(p.y, dtype=np.dtype(np.int16))))
    honest(replace(call, problem=wide, y=(y := np.empty(p.y.shape, np.int16))))
    call.y[...] = y.astype(call.y.dtype)


@pytest.mark.parametrize(
    "backend",
    [
        _with(input_zero_point=121),
        _with(filter_zero_point=1),
        _with(filter_scale=(0.004,)),
        reading("bias", lambda bias: None),
        reading("x", lambda x: x.view(INT8)),
        reading("w", lambda w: w.clip(-64, 63)),  # Shows only over the whole range.
        Custom(_pads_with_zero),
        Custom(_wraps),
    ],
)
def test_quantized_faults_with_no_rounding_declared(backend):
    failure(backend, quantized())


@pytest.mark.parametrize(
    ("used", "declared"),
    [
        ("two_step_float32", "once"),
        ("two_step_float64", "once_float64"),
        ("once_float32", "two_step_float32"),
        ("once_float32", "two_step_float64"),
    ],
)
def test_another_rounding_than_the_declared_one(used, declared):
    def kernel(call):
        backend = NumpyBackend()
        backend.run(call, next(a for a in backend.algorithms(call.problem) if a.name == used))

    problem = quantized(scales=(0.06,))
    assert check(Custom(kernel), problem)[0].outcome == "passed"
    assert failure(Custom(kernel, requantization=declared), problem).distance == 1


def test_only_a_bit_exact_rule_decides_ties():
    def ties_upward(sums, sx, sw, sy, zero):
        return np.floor(sums * (sx * sw / sy) + 0.5) + zero

    problem = quantized(scales=(0.125,))
    assert check(requantizing(ties_upward, "once"), problem)[0].outcome == "passed"
    failure(requantizing(ties_upward, "once_float32"), problem)


def test_vectors_read_as_planes():
    def kernel(call):
        assert call.x.shape == (2, 2, 7, 7, 4)
        honest(replace(call, x=np.moveaxis(call.x.reshape(2, 2, 4, 7, 7), 2, -1)))

    failure(Custom(kernel), QuantizedConvProblem.build(convolution(INT8, INT8, "NCHW_VECT_C")))


@pytest.mark.parametrize("layout", ["NHWC", "NCHW_VECT_C"])
def test_integer_poison(layout):
    def skips_one(call):
        old = call.y.copy()
        honest(call)
        call.y[-1, -1] = old[-1, -1]

    def writes_a_zero_past_the_end(call):
        honest(call)
        np.lib.stride_tricks.as_strided(call.y, (call.y.size + 1,), (1,))[-1] = 0

    def reads_past_the_end(call):
        rows = np.lib.stride_tricks.as_strided(call.x, (3, *call.x.shape[1:]))
        honest(call)
        honest(replace(call, x=rows[2:].repeat(2, 0), y=(extra := np.empty_like(call.y))))
        call.y[-1] += extra[-1]

    problem = QuantizedConvProblem.build(convolution(INT8, INT8, layout, alpha=0.01))
    assert failure(Custom(skips_one), problem).check == "unwritten"
    assert failure(Custom(writes_a_zero_past_the_end), problem).check == "stray_write"
    assert failure(Custom(reads_past_the_end), problem).check == "rounding"
