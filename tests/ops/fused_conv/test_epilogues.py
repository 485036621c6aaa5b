"""The activations that round, and residual additions."""

import dataclasses
import random

import numpy as np
import pytest

from nvlibs_test.backends.numpy.backend import NumpyBackend
from nvlibs_test.cases.loader import load_text
from nvlibs_test.cases.writer import case_text
from nvlibs_test.checks.call_buffers import CallBuffers
from nvlibs_test.checks.memory import HOST
from nvlibs_test.core.backend import Algorithm
from nvlibs_test.core.errors import BadInput, InvalidProblem
from nvlibs_test.core.item import Item
from nvlibs_test.numerics.passes import Criteria
from nvlibs_test.ops.conv.definition import definition as convolution
from nvlibs_test.ops.fused_conv.activations import ACTIVATIONS, ActivationFunction
from nvlibs_test.ops.fused_conv.definition import activation, definition
from nvlibs_test.ops.fused_conv.passes import passes
from nvlibs_test.ops.fused_conv.search import SEARCH
from tests.support.operation_kernels import Custom, honest
from tests.support.running import check, items, met_every_check

LAYER = (
    "input { dimension: [2, 16, 6, 7] } filter { dimension: [16, 16, 3, 3] }"
    " convolution { pad: [1, 1] mode: CROSS_CORRELATION } all_algos: CONVOLUTION_FWD"
)
ROUNDING = ["LEAKY_RELU", "SIGMOID", "TANH", "GELU", "GELU gelu_tanh: true", "SILU", "HARD_SWISH"]
FUNCTIONS = [
    *map(ActivationFunction, ACTIVATIONS),
    ActivationFunction("GELU", gelu_tanh=True),
    ActivationFunction("LEAKY_RELU", slope=-3),
]
POINTS = np.concatenate([np.linspace(-9, 9, 1801), [-1e4, -800, 800, 1e4]])


class Kernel(Custom):
    extensions = ("more_activations", "residual")


def layer(fields, dtype="FLOAT"):
    return items(LAYER, f"test {{ input {{ data_type: DATA_{dtype} }} {fields} }}")[1].problem


def in_torch(function, z):
    from torch.nn import functional

    return {
        "NO_ACTIVATION": lambda z: z,
        "LEAKY_RELU": lambda z: functional.leaky_relu(z, function.slope),
        "GELU": lambda z: functional.gelu(z, approximate="tanh" if function.gelu_tanh else "none"),
        "HARD_SWISH": functional.hardswish,
    }.get(function.name, getattr(functional, function.name.lower(), None))(z)


@pytest.mark.needs("torch")
@pytest.mark.parametrize("function", FUNCTIONS, ids=str)
def test_the_reference_and_the_definition_agree_with_torch_in_double(function):
    import torch

    wanted = in_torch(function, torch.from_numpy(POINTS)).numpy()
    p = dataclasses.replace(
        layer("bias: true"),
        activation=function.name,
        activation_slope=function.slope,
        gelu_tanh=function.gelu_tanh,
    )
    for found in (function(POINTS), activation(p, POINTS)):
        np.testing.assert_allclose(found, wanted, rtol=1e-15, atol=2e-15)


@pytest.mark.needs("torch")
@pytest.mark.parametrize("last", [False, True])
def test_the_definition_of_a_residual_agrees_with_torch_in_double(last):
    import torch

    p = layer(f"bias: true activation: SILU residual_is_input: true residual_last: {last}")
    rng = np.random.default_rng(0)
    arrays = {name: rng.uniform(-1, 1, tensor.shape) for name, tensor in p.operands.items()}
    x, w, bias = map(torch.from_numpy, arrays.values())
    z, silu = torch.nn.functional.conv2d(x, w, bias.ravel(), padding=1), torch.nn.functional.silu
    np.testing.assert_allclose(
        definition(p, arrays), silu(z) + x if last else silu(z + x), rtol=0, atol=1e-13
    )


@pytest.mark.parametrize("function", FUNCTIONS, ids=str)
def test_the_lipschitz_constant_is_the_steepest_slope(function):
    z = np.linspace(-9, 9, 180_001)
    steepest = abs(np.diff(function(z)) / np.diff(z)).max()
    assert 0.99 * function.lipschitz < steepest < function.lipschitz + 1e-9


@pytest.mark.parametrize("by_tanh", [False, True])
@pytest.mark.parametrize("numerics", [{}, {"inputs": "tf32", "truncates": True}])
def test_the_two_forms_of_gelu_are_told_apart_in_float(by_tanh, numerics):
    p = layer(f"activation: GELU gelu_tanh: {by_tanh}")

    def other_form(call):
        swapped = dataclasses.replace(call.problem, gelu_tanh=not by_tanh)
        honest(dataclasses.replace(call, problem=swapped))

    (row,) = check(Kernel(other_form, **numerics), p)
    assert (row.outcome, row.exact) == ("failed", "failed")


@pytest.mark.parametrize("dtype", ["FLOAT", "HALF", "BFLOAT16"])
@pytest.mark.parametrize("name", ROUNDING)
def test_an_exact_pass_shows_one_step_in_one_sum(name, dtype):
    """Wherever it lies. Only a sigmoid's far tails, in 16 bits, hide a few."""
    p = layer(f"activation: {name} bias: true", dtype)
    seen = np.zeros(p.y.shape, bool)
    for one in passes(p, Criteria.of(Item(p), Algorithm("")))[1:]:
        expected = CallBuffers(one, 0, HOST, HOST, reused=False).expected
        arrays = expected.arrays
        step = getattr(dict(one.data)["x"], "factor", 1)
        wrong = p.finish(convolution(p.conv, arrays) + step, arrays["bias"].astype(float), None)
        for box, _, distances in expected.compared(wrong.astype(p.y.dtype), one.bound):
            seen[box] |= distances > one.bound.tolerance
    assert seen.mean() >= (1 if dtype == "FLOAT" else 0.99)


@pytest.mark.parametrize("dtype", ["FLOAT", "HALF", "BFLOAT16", "DOUBLE"])
@pytest.mark.parametrize("name", ["SIGMOID", "SILU", "HARD_SWISH"])
def test_a_kernel_that_rounds_after_every_operator_passes(name, dtype):
    def kernel(call):
        def number(value):
            return np.array(value, call.y.dtype)

        honest(call.conv)
        z = call.y + call.bias
        gate = (number(1) / (number(1) + np.exp(-z))).astype(z.dtype)
        if name == "HARD_SWISH":
            gate = (z + number(3)).clip(number(0), number(6)).astype(z.dtype) * number(1 / 6)
        call.y[...] = (gate if name == "SIGMOID" else z * gate) + call.residual

    p = layer(f"activation: {name} bias: true residual {{}} residual_last: true", dtype)
    assert [(row.outcome, row.reason) for row in check(Kernel(kernel), p)] == [("passed", "")]


def test_the_input_as_the_residual_is_the_same_memory():
    addresses = set()

    def kernel(call):
        addresses.add((call.residual.ctypes.data - call.x.ctypes.data, call.residual.strides))
        honest(call)

    p = layer("residual_is_input: true")
    assert [row.outcome for row in check(Kernel(kernel), p)] == ["passed"]
    assert addresses == {(0, tuple(4 * stride for stride in p.x.strides))}


@pytest.mark.parametrize(
    ("fields", "name"), [("activation: TANH", "more_activations"), ("residual {}", "residual")]
)
def test_a_kernel_is_offered_them_only_on_request(fields, name):
    p = layer(f"bias: true {fields}")
    (row,) = check(Custom(honest), p)
    assert (row.outcome, name in row.reason, p.is_bias_only) == ("unsupported", True, False)


@pytest.mark.parametrize(
    "fields",
    [
        "non_finite: INFINITIES_AND_NAN residual {} activation: RELU",
        "non_finite: INFINITIES residual { offset: 1 } activation: RELU6 residual_last: true",
        "special_data: ZERO_SLICES activation: SIGMOID residual_is_input: true",
        "input { dimension: [0, 16, 6, 7] } activation: GELU residual {}",
        "input { data_type: DATA_FP8_E4M3 } activation: TANH residual {} residual_last: true",
        "input { data_type: DATA_FP8_E5M2 } output { data_type: DATA_HALF } activation: SILU",
    ],
)
def test_with_the_other_features_of_a_case(fields):
    (p,) = (item.problem for item in items(LAYER, f"test {{ {fields} }}")[1:])
    assert {(row.outcome, row.reason) for row in check(NumpyBackend(), p)} == {("passed", "")}


def test_a_test_config_replaces_the_activation_with_its_parameters_and_the_residual():
    base = f"{LAYER} activation: LEAKY_RELU activation_slope: 0.2 residual {{}}"
    tests = "test { activation: GELU residual_is_input: true } test { residual_is_input: false }"
    first, second, third = (item.problem for item in items(base, tests))
    assert (first.activation_slope, first.residual) == (float(np.float32(0.2)), first.y)
    assert (second.activation, second.residual_is_input, third.residual) == ("GELU", True, None)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ("activation_slope: 0.1", "activation_slope is for LEAKY_RELU only"),
        ("activation: LEAKY_RELU activation_slope: nan", "must be a finite float"),
        ("activation: SILU gelu_tanh: true", "gelu_tanh is for GELU only"),
        ("activation: RELU residual_last: true", "residual_last needs a residual"),
        ("residual { dimension: [1, 16, 6, 7] }", "must have the output's shape 2x16x6x7"),
        ("residual { data_type: DATA_HALF }", "must have the output's type float32"),
        ("residual { stride: [1, 1, 1, 1] }", "the residual's strides .* overlap"),
        ("residual_is_input: true convolution { pad: [0, 0] }", "the input, as the residual, must"),
        ("residual {} residual_is_input: true", "residual_is_input"),
        ("residual {} all_algos: CONVOLUTION_BWD_DATA", "a residual is forward only"),
        ("residual {} all_algos: CONVOLUTION_BWD_BIAS", "residual is forward only"),
        ("residual {} input { data_type: DATA_INT8 }", "for floating-point convolutions only"),
        ("activation: GELU input { data_type: DATA_INT8 }", "takes RELU or RELU6 only"),
    ],
)
def test_what_has_no_meaning_is_refused(fields, cause):
    with pytest.raises(BadInput, match=cause):
        items(LAYER, f"test {{ {fields} }}")


def test_what_fuzz_draws_passes_and_survives_text_and_knobs():
    rng, drawn = random.Random(0), []
    while len(drawn) < 60:
        try:
            item = SEARCH.draw(rng)
        except InvalidProblem:
            continue
        p = item.problem
        if p.extensions - p.conv.extensions and p.host_effort < 1e5:
            drawn.append(p)
            assert [again.problem for again in load_text(case_text(item)).items] == [p]
            view = next(SEARCH.views(p))
            rebuilt = view.build(view.knobs)
            assert dataclasses.replace(rebuilt, conv=p.conv, residual=p.residual) == p
            assert all(map(met_every_check, check(NumpyBackend(), item))), p.describe()
    assert {p.activation for p in drawn} == set(ACTIVATIONS)
    assert len({(not p.residual, p.residual_last, p.residual_is_input) for p in drawn}) == 5
