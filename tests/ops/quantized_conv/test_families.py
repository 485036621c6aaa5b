import itertools

from nvlibs_test.cases.generation import generate
from nvlibs_test.cases.loader import load_text
from nvlibs_test.core.element_types import FLOAT, INT8, INT32, UINT8
from tests.support.suites import suite_problems


def test_cudnns_int8_configs_are_there():
    plain = [p for p in suite_problems("quantized_conv") if not p.quantization]
    plain = [p for p in plain if not p.conv.transposed]
    assert {(p.x.dtype, p.y.dtype, p.x.layout) for p in plain} == {
        *itertools.product((INT8, UINT8), (INT8, FLOAT), ["NHWC"]),
        (INT8, INT8, "NCHW_VECT_C"),
    }


def test_the_depthwise_part_is_what_the_opencl_kernel_takes():
    items = load_text(generate("quantized", ["int8_depthwise"]).text).items
    assert len(items) > 20
    for p in (item.problem for item in items):
        assert p.quantization and p.y.dtype != INT32 and p.groups == p.x.shape[1]
        assert p.x.layout == p.y.layout == "NHWC" and len(p.conv.axes) < 3
