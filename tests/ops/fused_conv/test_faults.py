"""The basic faults of a bias and an activation are caught."""

from dataclasses import replace

import numpy as np
import pytest

from nvlibs_test.core.element_types import BFLOAT16, FLOAT
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem
from tests.support.operation_faults import convolution, failure, quantized, reading, solving
from tests.support.operation_kernels import Custom, honest
from tests.support.running import check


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
