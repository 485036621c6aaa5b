"""An error points at the real mistake, and never at a different real thing."""

import pytest

from nvlibs_test.cases.loader import load_text
from nvlibs_test.core.errors import BadInput, near_miss
from nvlibs_test.schema import nvlibs_test_pb2 as pb

TYPES = pb.DataType.keys()


@pytest.mark.parametrize(
    ("word", "known"),
    [
        *((word, ["RELU", "RELU6"]) for word in ("GELU", "SELU", "ELU", "PRELU", "RELU1")),
        ("SWISH", ["SILU", "HARD_SWISH"]),
        *((word, TYPES) for word in ("DATA_FLOAT16", "FLOAT16", "DATA_INT4", "DATA_UINT32")),
        ("POOLING_MIN", pb.PoolingMode.keys()),
        ("SAME_UPPER", pb.Padding.keys()),
        ("alpha", ["one_minus_alpha", "beta"]),
        ("bwd_algo", ["fwd_algo", "bwd_data_algo"]),
        ("h200", ["h100", "a100"]),
        ("resnet18", ["resnet50"]),
    ],
)
def test_another_real_name_gets_the_choices(word, known):
    assert near_miss(word, known) == f"choose from {', '.join(known)}"


@pytest.mark.parametrize(
    ("word", "known", "meant"),
    [
        ("half", TYPES, "DATA_HALF"),
        ("DATA_FLAOT", TYPES, "DATA_FLOAT"),
        ("doubl", TYPES, "DATA_DOUBLE"),
        ("hardswish", ["SILU", "HARD_SWISH"], "HARD_SWISH"),
        ("dilations", ["dilation", "pad"], "dilation"),
        ("NHCW", pb.TensorFormat.keys(), "TENSOR_NCHW or TENSOR_NHWC"),
    ],
)
def test_a_slip_gets_the_name(word, known, meant):
    assert near_miss(word, known) == f"did you mean {meant}?"


ONE_VALUE = "takes one value, not a list"
IN_THE_BASE = {
    "input { data_type: [DATA_HALF] }": f"data_type {ONE_VALUE}; to try several, put sweep {{",
    "input { data_type: DATA_HALF, DATA_FLOAT }": f"data_type {ONE_VALUE}",
    "beta: # Two.\n [1, 2]": f"beta {ONE_VALUE}",
    "beta: 1, -2.5": f"beta {ONE_VALUE}",
    'label: ["a"]': f"label {ONE_VALUE}",
    "bias: [true]": f"bias {ONE_VALUE}",
    "input [{}, {}]": f"input {ONE_VALUE}",
    "convolution { group_count: [2] }": f"group_count {ONE_VALUE}",
    "convolution { pad: 1, 1 }": "the values of pad need brackets",
    "beta: 1 beta: 2": "beta is stated twice",
    "beta: 1, btea: 2": "did you mean beta?",
    "input { format: }": "format needs a value; choose from TENSOR_NCHW",
    'input { format: "TENSOR_NHWC" }': "write TENSOR_NHWC without quotes",
    "values_lower_bound: 0": "in reference; it belongs one level up, in convolution_test",
    "input { values_lower_bound: 0 }": "it belongs 2 levels up, in convolution_test",
    "convolution { beta: 1 }": "it belongs one level up, in reference",
    "convolution_test {}": "it belongs 2 levels up, at the top of the file",
    "pad: 1": "it belongs one level down, in convolution",
    "format: TENSOR_NHWC": "it belongs one level down, in input, filter",
    "stride: 2": "convolution (as filter_stride)",
    "convolution { stride: 2 }": "did you mean filter_stride?",
    "filter { dilation: 2 }": "dilation does not belong in filter; it belongs in convolution",
    "residual: true": "residual takes fields in braces, as in residual { }",
    "bias { offset: 1 }": "bias takes true or false",
    "convolution { transposed: yes }": "transposed takes true or false",
    "activation { slope: 1 }": "activation takes one of NO_ACTIVATION, RELU",
    "input { offset: 1.5 }": "offset takes a whole number",
    "repeat: -1": "repeat takes a whole number from 0",
    "residual {} residual_is_input: true": "residual and residual_is_input exclude each other",
    "negative_slope: 0.1": "did you mean activation_slope?",
    "} sweep { activation: [RELU]": "or batch; to vary activation, write a test for each",
    "batch: 2": "it belongs in sweep",
    "window: 2": "it belongs in pooling_test { reference { pooling } }",
    "} test { input { pad: 1 }": "pad does not belong in input; it belongs in convolution",
    "} math_type: FMA_MATH test {": "it belongs 2 levels down, in reference { convolution }",
}


@pytest.mark.parametrize("fault", IN_THE_BASE)
def test_message(fault):
    with pytest.raises(BadInput) as caught:
        load_text(f"# é {{\r\nconvolution_test {{ reference {{\r\n\t{fault} }} }}", "f")
    assert str(caught.value).startswith(f"f:{3 + fault.count(chr(10))}: ")
    assert IN_THE_BASE[fault] in str(caught.value)


def test_indices_that_no_item_checks_get_a_warning():
    config = "input { dimension: [1, 1, 4] } pooling { window: 2 indices: true }"
    both, backward = (
        load_text(f"pooling_test {{ reference {{ {config} {direction} }} }}").warnings
        for direction in ("", "direction: POOLING_BWD")
    )
    assert not both and "indices are not checked" in backward[0]
