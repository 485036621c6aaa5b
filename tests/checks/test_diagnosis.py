"""A result that equals that of a common mistake is said to, and no other is."""

import ml_dtypes
import numpy as np
import pytest

from nvlibs_test import Backend
from nvlibs_test.cases.loader import load_text
from nvlibs_test.ops.conv.definition import sums_of_products
from nvlibs_test.reporting.terminal import failure_text
from tests.support.own_kernels import correlate, layer
from tests.support.running import check


class Writes(Backend):
    operations = ("conv", "fused_conv")

    def __init__(self, compute):
        self._compute = compute

    def run(self, call, algorithm):
        call.result[...] = self._compute(call)


def plain(call):
    return correlate(call.x, call.w)


def summed_in(dtype, step=1):
    def compute(call):
        total = np.zeros(call.y.shape, dtype)
        for c in range(0, call.x.shape[1], step):
            some = slice(c, c + step)
            total = (total + correlate(call.x[:, some], call.w[:, some])).astype(dtype)
        return total

    return compute


def cut(array):
    return (array.view(np.uint32) & 0xFFFFE000).view(np.float32)


def as_nchw(array):
    return np.moveaxis(array, 1, -1).reshape(array.shape)


def without_a_product(call):
    return plain(call) - correlate(call.x[:, -1:], call.w[:, -1:])


DEEP = {"x": "2, 600, 4, 4", "w": "4, 600, 1, 1"}
MISTAKES = {
    "the filter is flipped": (layer(), lambda c: correlate(c.x, c.w[:, :, ::-1, ::-1])),
    "the filter is not flipped": (layer(geometry="mode: CONVOLUTION"), plain),
    "alpha is ignored": (layer(more="one_minus_alpha: 0.5"), plain),
    "beta is ignored": (layer(more="beta: 1"), plain),
    "the bias is ignored": (layer(more="bias: true"), plain),
    "pads change sides": (
        layer(geometry="pad: [0, 1] pad_after: [2, 0]"),
        lambda c: correlate(np.pad(c.x, [(0, 0), (0, 0), (2, 0), (0, 1)]), c.w),
    ),
    "x is taken to be NCHW": (layer(layout="NHWC"), lambda c: correlate(as_nchw(c.x), c.w)),
    "w is taken to be NCHW": (layer(layout="NHWC"), lambda c: correlate(c.x, as_nchw(c.w))),
    "y is taken to be NHWC": (layer(), lambda c: as_nchw(plain(c))),
    "cut to TF32": (layer(), lambda c: correlate(cut(c.x), cut(c.w))),
    "the sum is kept in float16": (layer(**DEEP, dtype="HALF"), summed_in(np.float16)),
    "the sum is kept in bfloat16": (layer(**DEEP), summed_in(ml_dtypes.bfloat16)),
}


def failure(case, compute):
    (item,) = load_text(case).items
    (row,) = check(Writes(compute), item)
    assert row.outcome == "failed"
    return failure_text(item, [row])


@pytest.mark.parametrize("words", MISTAKES)
def test_a_common_mistake_is_named(words):
    text = failure(*MISTAKES[words])
    assert words in text.partition("likely cause: ")[2].partition("\n")[0], text


def test_a_bfloat16_result_is_not_blamed_on_a_sum_in_half():
    text = failure(layer(**DEEP, dtype="BFLOAT16"), summed_in(ml_dtypes.bfloat16, step=60))
    assert "the sum is kept in bfloat16" in text


def test_it_is_named_in_a_gradient_too():
    case = layer(geometry="mode: CONVOLUTION", more="all_algos: CONVOLUTION_BWD_FILTER")
    text = failure(case, lambda c: sums_of_products(c.problem, vars(c))[:, :, ::-1, ::-1])
    assert "the filter is not flipped" in text


@pytest.mark.parametrize("dtype", ["FLOAT", "HALF", "BFLOAT16"])
def test_a_dropped_product_gets_no_such_excuse(dtype):
    assert "likely cause" not in failure(layer(**DEEP, dtype=dtype), without_a_product)


def test_the_description_has_the_padding_rule_and_the_math_type():
    case = layer(geometry="padding: SAME math_type: FMA_MATH")
    text = failure(case, lambda call: 1)
    assert "padding SAME" in text and "FMA_MATH" in text
