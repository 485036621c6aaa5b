"""A filter zero point for each output channel."""

import random

import numpy as np
import pytest

from nvlibs_test.backends.numpy.backend import NumpyBackend
from nvlibs_test.core.errors import BadInput, InvalidProblem
from nvlibs_test.ops.quantized_conv.definition import definition
from nvlibs_test.ops.quantized_conv.reference import integer_sums
from nvlibs_test.ops.quantized_conv.search import SEARCH
from tests.support.running import check, items, met_every_check


def problem(points, convolution="", filters=(2, 1)):
    (item,) = items(
        f"input {{ dimension: [1, {filters[bool(not convolution)]}, 3, 3] data_type: DATA_UINT8 }}"
        f" filter {{ dimension: [{filters[0]}, {filters[1]}, 2, 2] }}"
        f" convolution {{ mode: CROSS_CORRELATION {convolution} }}"
        " output { data_type: DATA_INT32 }"
        f" quantization {{ input_zero_point: 1 filter_zero_point: {points} }}"
    )
    return item.problem


def reference(p, arrays):
    result = np.empty(p.y.shape)
    for box, values in integer_sums(p, arrays):
        result[box] = values
    return result


@pytest.mark.parametrize("points", ["5", "[5]", "[5, 5]"])
def test_one_value_stays_a_number_and_needs_no_extension(points):
    p = problem(points)
    assert (p.quantization.filter_zero_point, p.extensions) == (5, frozenset())


def test_each_channel_takes_its_own():
    p = problem("[5, 90]")
    arrays = {"x": np.full(p.x.shape, 3, np.uint8), "w": np.full(p.w.shape, 10, np.uint8)}
    assert (p.quantization.filter_zero_point, p.extensions) == ((5, 90), {"filter_zero_points"})
    for result in (definition(p, arrays), reference(p, arrays)):
        assert result[0, :, 0, 0].tolist() == [4 * 2 * (10 - 5), 4 * 2 * (10 - 90)]


@pytest.mark.needs("torch")
def test_a_transposed_convolution_in_groups_agrees_with_torch():
    import torch

    points = [5, 90, 0, 255, 17, 128]
    p = problem(points, "transposed: true group_count: 2", filters=(4, 3))
    rng = np.random.default_rng(0)
    arrays = {name: rng.integers(0, 256, t.shape, np.uint8) for name, t in p.operands.items()}
    x, w = (torch.from_numpy(arrays[name]).double() for name in "xw")
    convolve = torch.nn.functional.conv_transpose2d
    wanted = [convolve(x - 1, w - point, groups=2)[:, k] for k, point in enumerate(points)]
    for result in (definition(p, arrays), reference(p, arrays)):
        np.testing.assert_array_equal(result, torch.stack(wanted, 1))


@pytest.mark.parametrize(
    ("points", "cause"),
    [
        ("[1, 2, 3]", "filter_zero_point has 3 values for 2 output channels"),
        ("[0, 256]", "filter_zero_point 256 is outside uint8"),
        ("[-1, 7]", "filter_zero_point -1 is outside uint8"),
    ],
)
def test_bad_lists_are_refused(points, cause):
    with pytest.raises(BadInput, match=cause):
        problem(points)


def test_what_fuzz_draws_passes_and_survives_its_knobs():
    rng, count = random.Random(0), 0
    while count < 15:
        try:
            p = SEARCH.draw(rng).problem
        except InvalidProblem:
            continue
        if "filter_zero_points" in p.extensions and p.host_effort < 1e5:
            count += 1
            view = next(SEARCH.views(p))
            assert view.build(view.knobs).quantization == p.quantization
            assert all(map(met_every_check, check(NumpyBackend(), p))), p.describe()
