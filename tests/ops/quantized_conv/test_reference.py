"""The integer reference against its definition, and its rounding rules."""

import math
from fractions import Fraction

import numpy as np

from nvlibs_test.ops.conv.definition import sums_of_products
from nvlibs_test.ops.quantized_conv.reference import integer_sums, round_in_two_steps, round_once
from tests.support.operation_problems import random_items


def test_integer_sums_are_their_definition():
    rng = np.random.default_rng(0)
    for item in random_items("quantized_conv", 4, 25, size=5, channels=2):
        p, arrays = item.problem, {}
        for name, tensor in p.conv.operands.items():
            arrays[name] = rng.integers(0, 256, tensor.shape).astype(tensor.dtype)
        centred = {name: arrays[name].astype(int) - z for name, z in zip("xw", p.zero_points)}
        found = np.full(p.y.shape, np.nan)
        for box, sums in integer_sums(p, arrays):
            found[box] = sums
        assert (found == sums_of_products(p.conv, centred)).all()


def test_rounding_twice_is_not_rounding_once():
    sums, quarter = np.array([1.0, 5, 2, 6, -2, -1]), np.array([0.25])
    assert round_in_two_steps(sums, quarter).tolist() == [1, 2, 1, 2, -1, 0]
    assert round_once(sums, quarter).tolist() == [0, 1, 0, 2, 0, 0]


def test_the_two_step_rule_in_fractions():
    rng, half = np.random.default_rng(0), Fraction(1, 2)
    for scale in [*2 ** rng.uniform(-20, 6, 60), 1 - 2.0**-40, 0.5, 1.0, 2.0**-31]:
        fraction, exponent = math.frexp(scale)
        mantissa = math.floor(Fraction(fraction) * 2**31 + half)
        if mantissa == 2**31:
            mantissa, exponent = 2**30, exponent + 1
        sums, wanted = rng.integers(-(2**22), 2**22, 40), []
        for total in map(int, sums):
            high = math.floor(Fraction(total * 2 ** max(exponent, 0) * mantissa, 2**31) + half)
            size = math.floor(Fraction(abs(high), 2 ** max(-exponent, 0)) + half)
            wanted.append(math.copysign(size, high))
        assert round_in_two_steps(sums, np.array([scale])).tolist() == wanted
