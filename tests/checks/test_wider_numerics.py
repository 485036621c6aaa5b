"""A framework that hides its cuDNN engine: honest engines pass, and faults stay red."""

import dataclasses

import numpy as np
import pytest

from nvlibs_test.backends.hidden_engine import cudnn_algorithm
from nvlibs_test.backends.numpy.backend import NumpyBackend
from nvlibs_test.cases.loader import load_file, suite_path
from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, FLOAT, HALF
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.numerics.passes import Criteria
from nvlibs_test.ops.conv.passes import passes as conv_passes
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem
from tests.support.conv_kernels import Hidden, direct, drops_a_product, layer, sums
from tests.support.running import check
from tools import honest_kernels as honest


def split_in_half(call):
    """Each image's share of the filter gradient is added to the 16-bit result."""
    x, y = (Tensor.build((1, *t.shape[1:]), t.dtype) for t in (call.x, call.y))
    one = dataclasses.replace(call.problem, x=x, y=y)
    call.w[...] = 0
    for n in range(len(call.x)):
        call.w[...] += sums(one, x=call.x[n : n + 1], y=call.y[n : n + 1]).astype(call.w.dtype)


def embedded(name):
    backend = NumpyBackend()

    def kernel(call):
        (algorithm,) = (a for a in backend.algorithms(call.problem) if a.name == name)
        workspace = np.empty(algorithm.workspace_bytes, np.uint8)
        backend.prepare(call.problem, algorithm)(dataclasses.replace(call, workspace=workspace))

    return kernel


def winograd(tile, inputs=None):
    return lambda call: honest.NarrowWinograd(tile, inputs).run(call, None)


FMA = {"math_type": "FMA_MATH"}
# The kernel, its problem, and the declaration that its row needs beyond the math type's.
HONEST = {
    "float": (direct(), layer(), None),
    "TF32": (direct(honest.tf32), layer(), None),
    "half": (direct(), layer(dtype=HALF), None),
    "half split": (split_in_half, layer(3, "bwd_filter", HALF, batch=256), "float16"),
    "bfloat16 split": (split_in_half, layer(3, "bwd_filter", BFLOAT16, batch=256), "bfloat16"),
    "4x4": (winograd(4), layer(**FMA), None),
    "FFT": (embedded("fft"), layer(7), "fft"),
    "FFT with a bias and RELU": (
        embedded("fft"),
        FusedConvProblem.build(layer(7), bias=True, activation="RELU"),
        "fft",
    ),
    "6x6 in TF32": (winograd(6, "tf32"), layer(), "winograd_6x6"),
    "13x13": (winograd(13), layer(5), "winograd_13x13"),
}


@pytest.mark.parametrize("repeat", [1, 2])
@pytest.mark.parametrize("name", HONEST)
def test_an_honest_engine_passes_and_its_row_says_what_it_needed(name, repeat):
    kernel, problem, needed = HONEST[name]
    (row,) = check(Hidden(kernel), problem, repeat=repeat)
    assert row.outcome == "passed", row.reason
    assert row.numerics.get("transform", row.numerics.get("partial_sums")) == needed
    assert bool(row.widened) == bool(needed)


def leaves_one_element(values):
    values[0, 0, 0, 0] = np.nan
    return values


def moves_one_element(values):
    values[0, 0, 0, 0] += 2.5
    return values


def fft_without_a_tap(call):
    w = call.w.copy()
    w[0, 0, 0, 0] = 0
    embedded("fft")(dataclasses.replace(call, w=w))


def wrong_once(call_number, spoil):
    calls = []

    def kernel(call):
        calls.append(call)
        direct(spoil=spoil if len(calls) == call_number else lambda values: values)(call)

    return kernel


FAULTS = {
    "a dropped product": lambda: drops_a_product,
    "an unwritten element": lambda: direct(spoil=leaves_one_element),
    "a result that is 8% too large": lambda: direct(spoil=lambda values: values * 1.08),
    "a result that is 1% too large": lambda: direct(spoil=lambda values: values * 1.01),
    "an offset": lambda: direct(spoil=lambda values: values + 0.3),
    "one element that is always off": lambda: direct(spoil=moves_one_element),
    "a race with a fraction": lambda: wrong_once(2, moves_one_element),
    "an FFT that drops a tap": lambda: fft_without_a_tap,
    "a race in the first pass": lambda: wrong_once(1, lambda values: values * 1.05),
    "a race in the second pass": lambda: wrong_once(2, lambda values: values + 1),
}


@pytest.mark.parametrize("taps", [3, 5])
@pytest.mark.parametrize("dtype", [FLOAT, HALF])
@pytest.mark.parametrize("fault", FAULTS)
def test_no_wider_kind_excuses_a_fault(fault, dtype, taps):
    (row,) = check(Hidden(FAULTS[fault]()), layer(taps, dtype=dtype))
    assert row.outcome == "failed"


@pytest.mark.parametrize("taps", [3, 5])
def test_operands_in_bfloat16_fail_in_float_and_are_marked_in_half(taps):
    kernel = Hidden(direct(lambda values: values.astype(BFLOAT16)))
    assert check(kernel, layer(taps))[0].outcome == "failed"
    assert check(kernel, layer(taps, dtype=HALF))[0].widened


@pytest.mark.parametrize("taps", [3, 5])
def test_tf32_fails_where_the_math_type_forbids_it(taps):
    (row,) = check(Hidden(direct(honest.tf32)), layer(taps, **FMA))
    assert (row.outcome, row.check) == ("failed", "rounding")


@pytest.mark.parametrize(
    ("problem", "transforms"),
    [
        (layer(), ["winograd_4x4", "fft", "winograd_6x6", "winograd_6x6"]),
        (layer(5), ["fft", "winograd_13x13"]),
        (layer(7), ["fft"]),
        (layer(stride=(2, 1)), []),
        (layer(dilation=(1, 2)), []),
        (layer(dtype=DOUBLE), []),
    ],
)
def test_only_the_transforms_that_cudnn_has_for_a_shape_are_allowed(problem, transforms):
    assert [numerics.transform for numerics in cudnn_algorithm("", problem).wider] == transforms


def test_every_convolution_of_the_standard_suite_can_be_decided():
    for item in load_file(suite_path("standard")).items:
        if item.problem.operation == "conv" and not item.problem.is_empty:
            passes = conv_passes(item.problem, Criteria.of(item, cudnn_algorithm("", item.problem)))
            assert not all(one.bound.coarse for one in passes), item.id
