"""Freivalds' check confirms what the reference would pass, and nothing else."""

import dataclasses
import random

import numpy as np
import pytest

from nvlibs_test.arrays import FLOAT
from nvlibs_test.cases.conv import DIRECTIONS, ConvProblem
from nvlibs_test.cases.tensor import Tensor
from nvlibs_test.checks import freivalds
from nvlibs_test.checks.operations import conv
from tests.harnessing import check
from tests.problems import random_problem
from tests.test_reference import reference


@pytest.fixture
def any_size(monkeypatch):
    monkeypatch.setattr(freivalds, "_MIN_MULTIPLY_ADDS", 0)
    monkeypatch.setattr(freivalds, "_MIN_CHANNELS_PER_SET", 0)
    monkeypatch.setattr(freivalds, "_CHECKED_AT_ONCE", 50)
    monkeypatch.setattr(freivalds, "_SUMMED_AT_ONCE", 50)


def layer(direction="fwd", channels=32, filters=32):
    x, w = (
        Tensor.build((2, channels, 32, 32), FLOAT),
        Tensor.build((filters, channels, 3, 3), FLOAT),
    )
    return ConvProblem.build(x, w, direction, pad=(1, 1))


def solved(problem, values=range(-4, 5)):
    rng = np.random.default_rng(0)
    arrays = {name: rng.choice(values, getattr(problem, name).shape) * 1.0 for name in "xwy"}
    old = arrays[problem.result_name].clip(-2, 2, out=arrays[problem.result_name])
    return arrays, problem.alpha * reference(problem, arrays) + problem.beta * old


def confirms(problem, arrays, result, seed=0):
    return conv._confirms_integers(problem, arrays, result, np.random.default_rng(seed))


@pytest.mark.usefixtures("any_size")
def test_any_geometry_is_confirmed_and_one_wrong_element_is_not():
    rng, seen = random.Random(0), set()
    while len(seen) < 150:
        problem = random_problem(rng)
        scaling = {"alpha": rng.choice((1, -2, 0)), "beta": rng.choice((0, 1, -4))}
        problem = dataclasses.replace(problem, **scaling)
        arrays, result = solved(problem)
        assert confirms(problem, arrays, result) == (problem.groups == 1)
        result.flat[rng.randrange(result.size)] += rng.choice((-1, 1))
        assert not confirms(problem, arrays, result)
        seen.add(problem)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    "errors", [(1, -1), (1e-30, 0), (2.0**100, 0), (np.inf, 0), (np.nan, 0)], ids=str
)
def test_errors_that_a_plain_sum_would_lose_are_seen(direction, errors):
    problem = layer(direction)
    arrays, result = solved(problem, values=[0])
    assert confirms(problem, arrays, result.astype(FLOAT))
    result[-1, :2, -1, -1] = errors
    assert not confirms(problem, arrays, result.astype(FLOAT))


@pytest.mark.parametrize("problem", [*map(layer, DIRECTIONS), layer("bwd_filter", 3, 512)])
def test_the_largest_sums_stay_exact(problem):
    problem = dataclasses.replace(problem, alpha=2, beta=4)
    arrays, result = solved(problem, values=[4])
    assert all(confirms(problem, arrays, result, seed) for seed in range(5))


@pytest.mark.parametrize("largest", [2**4, 2**17, 2**30, 2**36])
def test_a_miss_needs_31_lucky_bits(largest):
    class Counting:
        def integers(self, low, high, shape):
            self.bits = np.log2(high - low) * shape[0]
            assert high * shape[1] * largest <= 2**52
            return np.random.default_rng(0).integers(low, high, shape)

    problem, rng = layer(), Counting()
    assert freivalds.confirms(problem, *solved(problem, values=[0]), rng, largest)
    assert rng.bits >= 31


def right(call):
    call.y[...] = reference(call.problem, {"x": call.x, "w": call.w})


def test_a_right_result_needs_no_integer_reference(monkeypatch):
    monkeypatch.setattr(conv, "_expected_integers", None)
    (row,) = check(right, layer())
    assert (row.outcome, row.exact) == ("passed", "passed")


def test_the_reference_locates_a_wrong_element():
    def wrong_on_integers(call):
        right(call)
        call.y[1, 2, 3, 4] += (call.x == np.rint(call.x)).all()

    (row,) = check(wrong_on_integers, layer())
    assert (row.outcome, row.check) == ("failed", "exact")
    assert [worst["index"] for worst in row.mismatch["worst"]] == [[1, 2, 3, 4]]
