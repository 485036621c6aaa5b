"""Pooling, fused and quantized cases: what they load as, what is refused, and the round trip."""

import pytest

from nvlibs_test.cases.loader import load_text
from nvlibs_test.cases.writer import case_text
from nvlibs_test.core.element_types import FLOAT, INT8, INT32
from nvlibs_test.core.errors import BadInput, InvalidProblem
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.pool.problem import PoolProblem
from tests.support.operation_problems import OPERATIONS, random_items
from tests.support.running import case, items

IMAGE = "input { dimension: [1, 4, 6, 6] }"
FILTER = "filter { dimension: [4, 4, 3, 3] }"
BYTES = "input { dimension: [1, 4, 6, 6] data_type: DATA_INT8 }"
VECTORS = "input { dimension: [1, 4, 6, 6] data_type: DATA_INT8x4 format: TENSOR_NCHW_VECT_C }"


def pooling(config, extra=""):
    return f"pooling_test {{ reference {{ {config} }} {extra} }}\n"


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_written_case_loads_as_its_item(operation):
    for item in random_items(operation, 0, 150):
        (loaded,) = load_text(case_text(item)).items
        assert (loaded.problem, loaded.values) == (item.problem, item.values), case_text(item)


def test_pooling_defaults():
    loaded = load_text(pooling(f"{IMAGE} pooling {{ window: [2, 3] }}")).items
    assert [item.id for item in loaded] == [
        "text/max_1x4x6x6_2x3/reference/fwd",
        "text/max_1x4x6x6_2x3/reference/bwd",
    ]
    assert (loaded[0].problem.stride, loaded[0].problem.y.shape) == ((1, 1), (1, 4, 5, 4))


def test_a_test_switches_between_a_window_and_an_output_size():
    sliding, adaptive = "window: [3, 3] pad: [1, 1]", "output_size: 4 adaptive_rule: FIXED_WINDOW"
    for base, test in ((sliding, adaptive), (adaptive, sliding)):
        config = f"{IMAGE} direction: POOLING_FWD pooling {{ {base} }}"
        loaded = load_text(pooling(config, f"test {{ pooling {{ {test} }} }}")).items
        shapes = {item.problem.operation: item.problem.y.shape[2:] for item in loaded}
        assert shapes == {"pool": (6, 6), "adaptive_pool": (4, 4)}


def test_a_short_window_gets_a_warning():
    (warning,) = load_text(pooling(f"{IMAGE} pooling {{ window: 2 }}")).warnings
    assert warning.endswith("window [2] on 2 spatial axes means [2, 1]")


def test_a_test_can_add_or_drop_the_epilogue():
    loaded = items(f"{IMAGE} {FILTER} bias: true", "test { bias: false }")
    assert [item.problem.operation for item in loaded] == ["fused_conv", "conv", "conv", "conv"]


def test_vectors_are_inherited_by_int8_tensors_only():
    vectors, to_float = (
        item.problem
        for item in items(
            f"{VECTORS} {FILTER} bias: true", "test { output { data_type: DATA_FLOAT } }"
        )
    )
    assert {(t.dtype, t.layout) for t in (vectors.w, vectors.y)} == {(INT8, "NCHW_VECT_C")}
    assert (vectors.conv.compute_dtype, vectors.bias.dtype) == (INT32, FLOAT)
    assert vectors.y.stored.shape == (1, 1, 4, 4, 4)
    assert to_float.y.layout == "NCHW"


def test_a_window_is_refused_exactly_when_it_sees_only_padding():
    refused = 0
    for item in random_items("pool", 1, 1500, size=4):
        p = item.problem
        if p.mode != "avg_include_pad":
            continue
        geometry = {"stride": p.stride, "dilation": p.dilation, "ceil_mode": p.ceil_mode}
        x = Tensor.build(p.x.shape, FLOAT)
        try:
            PoolProblem.build(x, p.window, pad=p.pad_before, pad_after=p.pad_after, **geometry)
            valid = True
        except InvalidProblem:
            valid, refused = False, refused + 1
        assert valid == all(bins.count.all() for bins in p.bins), p
    assert refused > 100


# The second line of each config is the one to blame.
BAD_POOLING = [
    ("pooling { }", "needs a window or an output_size"),
    ("pooling { window: [7, 2] }", "the window spans 7 but the padded input only 6"),
    ("pooling { window: [2, 0] }", "window must be positive"),
    ("pooling { window: [2, 2, 2] }", "3 values for 2 spatial axes"),
    ("pooling { window: [2, 2] pad: [2, 0] }", "window 0 sees only padding"),
    ("pooling { window: [2, 2] pad: 1 padding: SAME }", "stated together with pads"),
    ("pooling { output_size: 2 stride: [2, 2] }", "stride is stated together with output_size"),
    ("pooling { output_size: [2, 2, 2] }", "state one for all, or one for each"),
    ("pooling { output_size: 0 }", "output_size must be positive"),
    ("pooling { output_size: 7 adaptive_rule: FIXED_WINDOW }", "floor(6 / 7), would be 0"),
    ("pooling { window: [2, 2] adaptive_rule: PER_BIN }", "needs an output_size"),
    ("pooling { output_size: 2 mode: 1 non_finite: INFINITIES }", "for POOLING_MAX only"),
    ("pooling { output_size: 2 mode: 7 }", "mode has no value 7"),
    ("pooling { output_size: 2 } direction: 3", "direction has no value 3"),
    ("pooling { output_size: 2 } output { dimension: [1, 4, 3, 3] }", "gives [1, 4, 2, 2]"),
    ("pooling { output_size: 2 } output { data_type: DATA_HALF }", "pooling keeps its type"),
]
BAD_CONVOLUTIONS = [
    (IMAGE, "bias: true all_algos: CONVOLUTION_BWD_DATA", "forward only"),
    (BYTES, "bwd_filter_algo: CONVOLUTION_BWD_FILTER_ALGO_1", "forward only"),
    (IMAGE, "quantization { }", "needs a DATA_INT8 or DATA_UINT8 input"),
    (IMAGE, "output { data_type: DATA_INT8 }", "it must be floating-point"),
    (IMAGE, "output { format: TENSOR_NCHW_VECT_C }", "for DATA_INT8x4 only"),
    (BYTES, "output { data_type: DATA_HALF }", "must be int8 or uint8 or int32 or float32"),
    (BYTES, "convolution { compute_mode: DATA_FLOAT }", "it must be int32"),
    (BYTES, "output { data_type: DATA_INT8x4 format: TENSOR_NHWC }", "go only together"),
    (BYTES, "quantization { input_scale: 0 }", "input_scale must be a positive"),
    (BYTES, "quantization { filter_scale: nan }", "filter_scale must be a positive"),
    (BYTES, "quantization { output_scale: 1e20 }", "between 2^-31 and 2^30"),
    (BYTES, "quantization { filter_scale: [1, 2] }", "2 values for 4 output channels"),
    (BYTES, "quantization { input_zero_point: 128 }", "128 is outside int8"),
    (BYTES, "quantization { } beta: 1", "beta cannot be combined with quantization"),
    (BYTES, "quantization { } output { data_type: DATA_FLOAT }", "needs an integer output"),
    (BYTES, "quantization { input_scale: 2 } output { data_type: DATA_INT32 }", "no scales"),
]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((pooling(f"{IMAGE}\n{bad}"), cause) for bad, cause in BAD_POOLING),
        *((case(f"{x} {FILTER}\n{bad}"), cause) for x, bad, cause in BAD_CONVOLUTIONS),
        (pooling(f"pooling {{ output_size: 2 }}\n{BYTES}"), "floating-point types only"),
        (case(f"{VECTORS}\nfilter {{ dimension: [6, 4, 3, 3] }}"), "in multiples of 4"),
        (
            case(f"{BYTES} {FILTER}", "\nvalues_lower_bound: 0.2 values_upper_bound: 0.8"),
            "no value",
        ),
    ],
)
def test_a_bad_case_names_its_line_and_cause(text, cause):
    with pytest.raises(BadInput) as caught:
        load_text(text, "bad.textproto")
    assert str(caught.value).startswith('bad.textproto:2: case "')
    assert cause in str(caught.value)
