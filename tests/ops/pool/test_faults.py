"""The basic faults of pooling are caught."""

from dataclasses import replace

import numpy as np
import pytest

from nvlibs_test.core.element_types import BFLOAT16, FLOAT, HALF
from nvlibs_test.core.item import Item
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.pool.problem import PoolProblem
from tests.support.operation_faults import failure, reading, solving
from tests.support.operation_kernels import Custom, honest, looped_pooling
from tests.support.running import check


def pooling(direction="fwd", dtype=FLOAT, **options):
    options = {"stride": (2, 2), "pad": (1, 1), "ceil_mode": True, **options}
    return PoolProblem.build(Tensor.build((2, 3, 8, 10), dtype), (3, 3), direction, **options)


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
