import json

import pytest

from nvlibs_test.core.errors import BadInput
from tests.support.importing import (
    COUNTED,
    HALF_NHWC,
    MAX,
    NHWC,
    UNCOUNTED,
    conv,
    from_text,
    imported,
    pool,
    problems,
)

BASE = {"input": [2, 4, 8, 9], "filter": [6, 4, 3, 2]}
X, W = BASE.values()


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, conv(X, W)),
        ({"paddings": [1, 2], "strides": [2, 1]}, conv(X, W, "pad: [1, 2] filter_stride: [2, 1]")),
        ({"paddings": [1, 2, 3, 4]}, conv(X, W, "pad: [1, 3] pad_after: [2, 4]")),
        (
            {"paddings": [1, 1], "padding_algorithm": "VALID", "dilations": [2, 3]},
            conv(X, W, "padding: VALID dilation: [2, 3]"),
        ),
        (
            {"input": [2, 8, 9, 8], "groups": 2, "data_format": "NHWC", "dtype": "float16"},
            conv([2, 8, 8, 9], W, "group_count: 2", tensor=HALF_NHWC),
        ),
        ({"bias": True}, conv(X, W, rest="bias: true")),
    ],
)
def test_description(tmp_path, attributes, expected):
    found = from_text(tmp_path, json.dumps(BASE | attributes))
    assert (found.problems, found.remarks()) == (problems(expected), [])


def test_same_with_a_dilation_is_both_what_was_asked_and_what_paddle_runs(tmp_path):
    found = from_text(
        tmp_path, json.dumps([BASE | {"padding_algorithm": "SAME", "dilations": [2, 2]}])
    )
    assert found.problems == problems(
        conv(X, W, "padding: SAME"), conv(X, W, "padding: SAME dilation: [2, 2]")
    )
    assert "Paddle ignores the dilation" in found.remarks()[0]


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"stride": [2, 2]}, "unknown key stride; did you mean strides"),
        ({"strides": [2]}, "strides has 1 values for 2 spatial axes"),
        ({"strides": 2}, "strides must be a list of integers"),
        ({"paddings": [1, 2, 3]}, "paddings has 3 values, not 2 or 4"),
        ({"groups": 3}, "do not divide into 3 groups"),
        ({"data_format": "nhcw"}, "data_format is nhcw"),
        ({"input": None}, "input must be a shape"),
        ({"input": [-1, 4, 8, 9]}, "give --batch"),
    ],
)
def test_a_wrong_description_is_an_error(tmp_path, attributes, cause):
    with pytest.raises(BadInput, match=f"input: operator 2.*{cause}"):
        from_text(tmp_path, json.dumps([BASE, BASE | attributes]))


@pytest.mark.needs("paddle")
def test_a_program_that_paddle_saved(paddle_program):
    path, shapes = paddle_program
    found, x = imported(path, batch=2), [2, 8, 8, 20]
    assert [list(problem.result.shape) for problem in found.problems] == shapes
    assert found.problems == problems(
        conv(
            [2, 3, 17, 19], [8, 3, 3, 5], "pad: [0, 2] pad_after: [1, 3] filter_stride: [2, 1]",
            "bias: true",
        ),
        conv(x, [16, 1, 3, 3], "padding: SAME filter_stride: [2, 2] group_count: 8", tensor=NHWC),
        conv(
            x, [8, 3, 3, 3],
            "transposed: true pad: [1, 1] filter_stride: [2, 2] output_padding: [1, 1]",
            "bias: true",
        ),
        conv(x, [8, 2, 4, 4], "transposed: true pad: [1, 1] filter_stride: [3, 3]"),
        conv(
            [2, 8, 1, 8, 20], [4, 8, 1, 3, 2], "pad: [0, 1, 2] dilation: [1, 2, 1]",
            "bias: true activation: RELU6",
        ),
        pool(x, MAX, "window: [3, 2] pad: [1, 0] stride: [2, 2] ceil_mode: true"),
        pool(x, COUNTED, "window: [3, 3] pad: [1, 1]"),
        pool(x, UNCOUNTED, "output_size: [3, 5]"),
        pool(x, MAX, "output_size: [2, 4]"),
        pool(x, MAX, "output_size: [2, 5] indices: true"),
        pool(x, MAX, "window: [2, 2] stride: [2, 2] indices: true"),
        conv(x, [5, 8, 1, 1], rest="bias: true activation: RELU"),
        conv(x, [8, 8, 1, 1], rest="bias: true residual_is_input: true activation: SILU"),
        conv(x, [7, 8, 1, 1], rest="bias: true activation: LEAKY_RELU activation_slope: 0.25"),
        conv(x, [6, 8, 1, 1], rest="bias: true activation: HARD_SWISH"),
        conv(x, [9, 8, 1, 1], rest="bias: true activation: RELU6"),
    )  # fmt: skip
    assert not found.left_out
    assert not [reason for reason in found.changed if "follows" in reason]
    with pytest.raises(BadInput, match="give --batch"):
        imported(path)
