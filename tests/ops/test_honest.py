"""Honest kernels pass, however they break ties and in whatever order they round."""

import dataclasses
import random

import numpy as np
import pytest

from nvlibs_test.backends.cupy import CupyBackend
from nvlibs_test.backends.numpy.backend import NumpyBackend
from nvlibs_test.core.arrays import convert
from nvlibs_test.core.element_types import BFLOAT16, FLOAT, HALF, INT8, UINT8
from nvlibs_test.core.item import Item
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.numerics import compare
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.pool import passes as pool
from nvlibs_test.ops.pool import reference as pool_reference
from tests.support.operation_kernels import Custom, honest, looped_pooling, requantizing
from tests.support.operation_problems import OPERATIONS, random_items
from tests.support.running import check, items, met_every_check


def failures(backend, subjects):
    rows = [row for seed, item in enumerate(subjects) for row in check(backend, item, seed=seed)]
    assert sum(row.outcome == "passed" for row in rows) > len(rows) / 2
    return [row for row in rows if not met_every_check(row)]


@pytest.mark.parametrize("operation", OPERATIONS)
def test_the_numpy_back_end(operation):
    assert failures(NumpyBackend(), random_items(operation, 0, 250)) == []


@pytest.mark.parametrize("operation", OPERATIONS)
def test_with_nothing_kept_and_small_blocks(operation, monkeypatch):
    monkeypatch.setitem(compare.MAX_KEPT_ELEMENTS, "host", 0)
    monkeypatch.setitem(compare._COMPARED_AT_ONCE, "host", 20)
    monkeypatch.setattr(pool, "_HOST_BLOCK", 50)
    assert failures(NumpyBackend(), random_items(operation, 1, 30)) == []


@pytest.fixture
def on_cupy(cupy):
    return CupyBackend()


@pytest.mark.parametrize("operation", OPERATIONS)
def test_everything_runs_on_cupy(operation, on_cupy):
    assert failures(on_cupy, random_items(operation, 2, 12)) == []


def test_a_device_reference_that_disagrees_judges_nothing(on_cupy, monkeypatch):
    monkeypatch.setattr(
        pool, "pool", lambda p, x: pool_reference.pool(p, x) + (not isinstance(x, np.ndarray))
    )
    (row,) = check(on_cupy, next(random_items("pool", 0, 1)))
    assert row.outcome == "failed"
    assert "pool fwd reference on the device is 1 away" in row.reason


@pytest.mark.parametrize("operation", ["pool", "adaptive_pool"])
def test_any_tied_maximum_may_take_the_gradient(operation):
    subjects = [
        item
        for item in random_items(operation, 3, 150, size=6, types=(BFLOAT16,))
        if (item.problem.mode, item.problem.direction) == ("max", "bwd")
    ]
    rng = random.Random(0)
    assert failures(looped_pooling(lambda tied: [rng.choice(tied)]), subjects) == []


@pytest.mark.parametrize("values", [None, (0, 1), (0.1, 0.1), (0.9, 1.1), (-1e-6, 1e-6)])
@pytest.mark.parametrize("dtype", [FLOAT, HALF, BFLOAT16])
@pytest.mark.parametrize("scale_first", [False, True])
def test_long_serial_averages(values, dtype, scale_first):
    def kernel(call):
        x, share = convert(call.x, FLOAT), np.float32(1 / call.x.shape[2])
        total = np.cumsum(x * share if scale_first else x, axis=2)[..., -1:]
        call.y[...] = total if scale_first else total * share

    shapes = [(1, 64, 49), (1, 16, 3000), (1, 2, 100_000)]
    problems = [
        AdaptivePoolProblem.build(Tensor.build(shape, dtype), [1], mode="avg_include_pad")
        for shape in shapes
    ]
    assert failures(Custom(kernel), [Item(p, values=values) for p in problems]) == []


def _in_float32(sums, sx, sw, sy, zero):
    return np.rint(sums.astype(FLOAT) * (sx * sw / sy)) + zero


def _in_float64(sums, sx, sw, sy, zero):
    return np.rint(sums * (float(sx) * sw.astype(float) / float(sy))) + zero


def _by_reciprocal_with_the_zero_point_first(sums, sx, sw, sy, zero):
    return np.rint(sums.astype(FLOAT) * sx * sw * (1 / sy) + np.float32(zero))


def _in_fixed_point_with_ties_upward(sums, sx, sw, sy, zero):
    fraction, exponent = np.frexp((sx * sw / sy).astype(float))
    shift = 31 - exponent.astype(np.int64)
    return ((sums * (fraction * 2**31).astype(np.int64) + (1 << shift - 1)) >> shift) + zero


@pytest.mark.parametrize(
    ("scale", "rules"),
    [
        (_in_float32, ("once_float32", "once", None)),
        (_in_float64, ("once_float64", "once", None)),
        (_by_reciprocal_with_the_zero_point_first, ("once", None)),
        (_in_fixed_point_with_ties_upward, ("once", None)),
    ],
)
def test_ways_to_round_once(scale, rules):
    subjects = list(random_items("quantized_conv", 4, 40, types=(UINT8, INT8, UINT8)))
    for rule in rules:
        assert failures(requantizing(scale, rule), subjects) == []


def test_two_steps_stay_within_the_step_of_an_undeclared_rounding():
    backend = Custom(
        lambda call: NumpyBackend().run(call, NumpyBackend().algorithms(call.problem)[1])
    )
    assert failures(backend, random_items("quantized_conv", 5, 60, types=(INT8, UINT8, INT8))) == []


def test_sums_that_overflow_32_bits_are_not_judged():
    (item,) = items(
        "input { dimension: [1, 40000, 1] data_type: DATA_UINT8 }"
        " filter { dimension: [1, 40000, 1] } output { data_type: DATA_INT32 }",
        "values_lower_bound: 255 values_upper_bound: 255",
    )
    (row,) = check(NumpyBackend(), item)
    assert (row.outcome, row.rounding) == ("unsupported", "inconclusive")


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_stated_tolerance_replaces_the_passes(operation):
    wrong = Custom(lambda call: call.result.fill(100))
    outcomes = set()
    for item in random_items(operation, 6, 20):
        item = dataclasses.replace(item, values=None, tolerance=0.6)
        assert all(map(met_every_check, check(Custom(honest), item)))
        outcomes |= {(row.outcome, row.check) for row in check(wrong, item)}
    assert ("failed", "tolerance") in outcomes
