"""A sweep gives the items that its combinations would give as test configs."""

import pytest

from nvlibs_test.cases import sweeps
from nvlibs_test.cases.loader import load_text
from nvlibs_test.core.errors import BadInput

CONV = """convolution_test {
  reference { label: "c" all_algos: CONVOLUTION_FWD input { dimension: [2, 4, 5, 5] %s }
    filter { dimension: [4, 4, 3, 3] %s } output { %s } }
  %s
}"""
POOL = """pooling_test {
  reference { label: "c" direction: POOLING_FWD input { dimension: [2, 4, 5, 5] }
    pooling { window: [2, 2] } }
  %s
}"""


def conv(rest, x="", w="", y=""):
    return CONV % (x, w, y, rest)


def problems(text):
    return {item.id.split("/")[2]: item.problem for item in load_text(text).items}


def test_it_equals_the_tests_written_out():
    written = " ".join(
        f'test {{ label: "{t.lower()}_{f.lower()}_fma_math_batch{n}"'
        f" input {{ dimension: [{n}, 4, 5, 5] data_type: DATA_{t} format: TENSOR_{f} }}"
        " convolution { math_type: FMA_MATH } }"
        for t in ("FLOAT", "HALF")
        for f in ("NCHW", "NHWC")
        for n in (1, 7)
    )
    swept = problems(
        conv(
            "sweep { batch: [7, 1] math_type: FMA_MATH format: [TENSOR_NHWC, TENSOR_NCHW]"
            " data_type: [DATA_HALF, DATA_FLOAT] }"
        )
    )
    assert len(swept) == 9
    assert swept == problems(conv(written))


def test_pooling_several_sweeps_and_a_test_that_keeps_its_name():
    found = problems(
        POOL % 'sweep { batch: 3 } sweep { data_type: DATA_HALF } test { label: "half" }'
    )
    assert list(found) == ["reference", "half", "batch3", "half#2"]
    assert (found["batch3"].y.shape[0], found["half#2"].y.dtype.name) == (3, "float16")


def test_which_tensors_follow_the_input():
    def types(*stated):
        p = problems(conv("sweep { data_type: DATA_HALF }", *stated))["half"]
        return [tensor.dtype.itemsize for tensor in (p.x, p.w, p.y)]

    as_float = "data_type: DATA_FLOAT"
    assert types(as_float, as_float, as_float) == [2, 2, 2]
    assert types(as_float, as_float, "data_type: DATA_DOUBLE") == [2, 2, 8]
    assert types("", "", as_float) == [2, 2, 4]


def test_a_stated_output_shape_and_strides_give_way():
    text = conv(
        "sweep { batch: 5 format: TENSOR_NHWC }",
        "stride: [200, 50, 5, 1]",
        y="dimension: [2,4,3,3]",
    )
    assert problems(text)["nhwc_batch5"].y.describe() == "5x4x3x3 float32 NHWC"


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (conv("sweep {}"), 4, "the sweep is empty"),
        (conv("sweep { batch: 1\n format: [] }"), 5, "format has no values"),
        (conv("sweep { batch: [1, 2, 1] }"), 4, "lists batch: 1 twice"),
        (conv("sweep { data_type: 77 }"), 4, "data_type has no value 77"),
        (conv("sweep { batch: [1, -1] }"), 4, "(in the sweep's batch: -1)"),
        (
            conv("sweep { batch: 1\n data_type: [DATA_HALF, DATA_INT32] }"),
            5,
            "(in the sweep's data_type: DATA_INT32 batch: 1)",
        ),
        (POOL % "sweep { math_type: FMA_MATH }", 4, "only a convolution has a math_type"),
        (
            conv(f"sweep {{ format: [0, 1] batch: {list(range(1, 502))} }}"),
            4,
            "sweeps 1,002 combinations; the limit is 1,000",
        ),
    ],
)
def test_errors(text, line, cause):
    with pytest.raises(BadInput) as caught:
        load_text(text, "f")
    assert str(caught.value).startswith(f'f:{line}: case "c": ')
    assert cause in str(caught.value)


def test_the_limit_of_a_file(monkeypatch):
    monkeypatch.setattr(sweeps, "MAX_PER_FILE", 3)
    with pytest.raises(BadInput, match=r"f:8: .* more than 3 combinations"):
        load_text(conv("sweep { batch: [1, 3] }") * 2, "f")
