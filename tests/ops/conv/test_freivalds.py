"""Freivalds' check confirms what the reference would pass, and nothing else."""

import dataclasses
import random

import numpy as np
import pytest

from nvlibs_test.core.element_types import DOUBLE, FLOAT
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.conv import freivalds
from nvlibs_test.ops.conv import passes as conv
from nvlibs_test.ops.conv.problem import DIRECTIONS, ConvProblem
from tests.support.conv_reference import reference
from tests.support.running import check
from tools.random_problems import random_problem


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
    return conv.confirms_integers(problem, arrays, result, np.random.default_rng(seed))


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
@pytest.mark.parametrize("errors", [(1, 0), (1, -1), (np.inf, 0), (np.nan, 0)], ids=str)
def test_errors_are_seen_among_large_sums_and_if_they_cancel(direction, errors):
    problem = layer(direction)
    arrays, result = solved(problem, values=[4])
    assert confirms(problem, arrays, result.astype(FLOAT))
    result[-1, :2, -1, -1] += errors
    assert not confirms(problem, arrays, result.astype(FLOAT))


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize(("dtype", "fraction"), [(FLOAT, 1e-30), (DOUBLE, 1e-300)])
@pytest.mark.parametrize("which", [0, -1])
def test_a_fraction_is_not_rounded_away(dtype, fraction, which):
    arrays, result = solved(layer())
    result.flat[np.flatnonzero(result == 0)[which]] = fraction
    assert not confirms(layer(), arrays, result.astype(dtype))


class Rigged:
    """Draws a first set of weights that is blind to channel 0, and others that are too or not."""

    def __init__(self, others):
        self._others = others

    def integers(self, low, high, shape):
        self.bits, self.largest_sum = np.log2(high - low) * shape[0], high * shape[1]
        weights = np.random.default_rng(0).integers(low, high, shape)
        weights[0, 0], weights[1:, 0] = 0, self._others
        return weights


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("largest", [2**13, 2**17, 2**30, 2**46])
def test_a_miss_needs_31_unlucky_bits(largest):
    arrays, result = solved(layer())
    result[0, 0, 0, 0] += 1
    assert freivalds.confirms(layer(), arrays, result, blind := Rigged(0), largest)
    assert blind.bits >= 31
    assert blind.largest_sum * largest <= 2**52
    one_set = largest == 2**13
    assert freivalds.confirms(layer(), arrays, result, Rigged(1), largest) == one_set


@pytest.mark.parametrize("error", [2**14, -(2**14)])
def test_an_impossibly_large_element_is_refused_whatever_the_weights(error):
    arrays, result = solved(layer())
    result[0, 0, 0, 0] = error
    assert not freivalds.confirms(layer(), arrays, result, Rigged(0), 2**13)


@pytest.mark.usefixtures("any_size")
def test_sums_too_large_for_any_weights_are_left_to_the_reference():
    assert not freivalds.confirms(layer(), *solved(layer()), Rigged(1), 2**47)


@pytest.mark.parametrize(
    "problem", [*(layer(d, 64) for d in DIRECTIONS), layer("bwd_filter", 3, 512)]
)
def test_the_largest_sums_stay_exact(problem):
    problem = dataclasses.replace(problem, alpha=2, beta=4)
    arrays, result = solved(problem, values=[4])
    assert all(confirms(problem, arrays, result, seed) for seed in range(5))


def test_a_result_on_a_device_is_left_to_the_reference(monkeypatch):
    arrays, result = solved(layer())
    assert confirms(layer(), arrays, result)
    monkeypatch.setattr(freivalds, "module_of", lambda array: "another module")
    assert not confirms(layer(), arrays, result)


def right(call):
    call.y[...] = reference(call.problem, {"x": call.x, "w": call.w})


def test_a_right_result_needs_no_integer_reference(monkeypatch):
    monkeypatch.setattr(conv, "_expected_integers", None)
    (row,) = check(right, layer())
    assert (row.outcome, row.exact) == ("passed", "passed")


def test_a_kept_reference_serves_in_its_place(monkeypatch):
    monkeypatch.setattr(freivalds, "confirms", None)
    (row,) = check(right, layer(), repeat=2)
    assert (row.outcome, row.exact) == ("passed", "passed")


def test_the_reference_locates_a_wrong_element():
    def wrong_on_integers(call):
        right(call)
        call.y[1, 2, 3, 4] += (call.x == np.rint(call.x)).all()

    (row,) = check(wrong_on_integers, layer())
    assert (row.outcome, row.check) == ("failed", "exact")
    assert [worst["index"] for worst in row.mismatch["worst"]] == [[1, 2, 3, 4]]
