import numpy as np
import pytest

from nvlibs_test.backends.lowering.store import store
from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, FLOAT, HALF
from nvlibs_test.core.item import Item
from nvlibs_test.numerics.passes import Block
from nvlibs_test.numerics.rounding_bias import FEWEST_ELEMENTS, Lean
from tests.support.running import check
from tools.faults.conv import sums
from tools.faults.values import store_towards_zero, truncating_store
from tools.honest_kernels import SITUATIONS, DotProducts, dot_products


class Truncating(DotProducts):
    def run(self, call, algorithm):
        truncating_store(call)


def lean_of(found, expected):
    return Lean.of(found, Block((slice(0, expected.size),), expected))


@pytest.mark.parametrize("dtype", [HALF, BFLOAT16])
def test_a_store_that_truncates_fails_unless_it_is_declared(dtype):
    problem = dot_products(27, dtype, count=16)
    (row,) = check(Truncating(None), problem)
    assert (row.outcome, row.check, row.exact) == ("failed", "rounding_bias", "passed")
    assert "towards zero" in row.reason and "truncates_result" in row.reason
    assert check(Truncating(None, truncates=True), problem)[0].check == "rounding_bias"
    assert check(Truncating(None, truncates_result=True), problem)[0].outcome == "passed"


def test_a_store_that_rounds_away_from_zero_fails():
    def kernel(call):
        values = sums(call).astype(DOUBLE)
        store_towards_zero(call.y, values)
        call.y.view(np.uint16)[call.y.astype(DOUBLE) != values] += 1

    (row,) = check(kernel, dot_products(27, HALF, count=16))
    assert row.check == "rounding_bias" and "away from zero" in row.reason


def test_ties_may_go_away_from_zero():
    def kernel(call):
        word = sums(call).view(np.uint32)
        call.y[...] = ((word + 0x8000) >> 16).astype(np.uint16).view(BFLOAT16)

    assert check(kernel, dot_products(9, BFLOAT16, count=64))[0].outcome == "passed"


def test_alpha_may_be_rounded_to_the_type_of_the_result():
    alpha = 1 + 0.49 / 128  # Nearly as far from a bfloat16 as a number can be.

    def kernel(call):
        store(call.y, sums(call), float(BFLOAT16.type(call.alpha)))

    problem = dot_products(27, BFLOAT16, count=64, alpha=alpha)
    assert check(kernel, problem)[0].outcome == "passed"


def test_single_products_can_all_round_one_way_and_are_not_tested():
    exact = (2 - 2**-7) * np.tile(1 + np.arange(2, 128) / 128, 8)
    lean = lean_of(exact.astype(BFLOAT16), exact)
    assert lean.size > lean.threshold
    assert check(Truncating(None), dot_products(1, BFLOAT16, count=64))[0].outcome == "passed"


@pytest.mark.parametrize("values", [(0.3, 0.3), (-1e-5, 1e-5)])
def test_constant_or_underflowing_results_are_not_tested(values):
    item = Item(dot_products(27, HALF, count=32), values=values)
    assert check(DotProducts(lambda call: sums(call)[..., 0]), item)[0].check is None


@pytest.mark.parametrize("name", SITUATIONS)
def test_honest_sums_have_no_bias(name):
    backend, arguments = SITUATIONS[name]
    if name.startswith(("serial", "sums")):  # The others need tensor cores.
        arguments = {**arguments, "math_type": "FMA_MATH"}
    assert check(backend, dot_products(100, count=32, **arguments))[0].outcome == "passed"


def test_no_lean_can_fail_in_too_few_elements():
    for count, fails in ((FEWEST_ELEMENTS - 1, False), (FEWEST_ELEMENTS, True)):
        lean = lean_of(np.ones(count, FLOAT), np.full(count, 1.1))
        assert (lean.size, lean.size > lean.threshold) == (1, fails)
