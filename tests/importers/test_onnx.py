from pathlib import Path

import numpy as np
import pytest

from nvlibs_test.core.backend import Unsupported
from nvlibs_test.core.errors import BadInput
from nvlibs_test.ops.quantized_conv.problem import Quantization
from tests.support.importing import MAX, conv, imported, pool, problems
from tests.support.onnx_models import OPERANDS, W, X, drawn, model

pytestmark = pytest.mark.needs("onnx")


def meaning(p):
    """All that decides a problem's result. ONNX has several spellings of some."""
    if p.operation.endswith("pool"):
        bins = [(b.first.tolist(), b.count.tolist(), b.divisor.tolist(), b.step) for b in p.bins]
        return p.x.shape, p.x.dtype, p.y.shape, p.mode == "max", bins
    core = getattr(p, "conv", p)
    core = core.ordinary  # A data gradient comes back as a transposed convolution.
    tensors = [(tensor.shape, tensor.dtype) for tensor in (core.x, core.w, core.y)]
    extras = [getattr(p, name, None) for name in ("bias", "zero_points")]
    if p.operation == "quantized_conv":
        extras += [p.steps, (p.quantization or Quantization()).multipliers]
    else:
        extras += [getattr(p, "activation", None)]
    return core.direction, tensors, core.axes, core.groups, extras


@pytest.mark.parametrize(
    "operation", ["conv", "fused_conv", "quantized_conv", "pool", "adaptive_pool"]
)
def test_a_case_comes_back_from_onnx(read, operation):
    from nvlibs_test.backends.onnx_model import to_model

    compared = 0
    for p in drawn(operation):
        try:
            made = to_model(p)
        except Unsupported:
            continue
        found = read(made)
        assert len(found.problems) == 1, (p.describe(), found.remarks())
        (back,) = found.problems
        assert meaning(back) == meaning(p), p.describe()
        assert (back.x.layout == "NHWC") == (p.x.layout == p.y.layout == "NHWC"), p.describe()
        if any(a.name == "auto_pad" for node in made.graph.node for a in node.attribute):
            assert getattr(back, "conv", back).padding == getattr(p, "conv", p).padding
        compared += 1
    assert compared >= 40


def test_resnet_50():
    import onnx

    found = imported(Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx")
    assert (found.entries, len(found.problems), found.left_out) == (55, 25, {})
    assert not found.changed
    assert sum(bool(getattr(p, "residual", None)) for p in found.problems) == 7
    assert found.problems[:2] == problems(
        conv(
            [1, 3, 224, 224],
            [64, 3, 7, 7],
            "pad: [3, 3] filter_stride: [2, 2]",
            "bias: true activation: RELU",
        ),
        pool([1, 64, 112, 112], MAX, "window: [3, 3] pad: [1, 1] stride: [2, 2]"),
    )


def test_weights_in_another_file_are_not_needed(read, tmp_path):
    import onnx

    subject = model("float[2,4,8,9] x", "y = Conv(x, w)")
    subject.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(W, "f"), "w"))
    options = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(subject, tmp_path / "saved.onnx", **options)
    (tmp_path / "weights").unlink()
    assert imported(tmp_path / "saved.onnx").problems == problems(conv(X, W))


def test_transposed_cases_come_back_whole(read):
    from nvlibs_test.backends.onnx_model import to_model

    line = ([2, 4, 5], [4, 3, 4])
    scales = "quantization { input_zero_point: 3 filter_scale: [0.5, 0.25, 1] output_scale: 2 }"
    for p in problems(
        conv(*line, "transposed: true padding: SAME_LOWER filter_stride: 3", "bias: true"),
        conv(*line, "transposed: true pad: 1 dilation: 3 output_padding: 2", "activation: RELU"),
        conv(*line, "transposed: true", f"bias: true {scales}", "data_type: DATA_INT8"),
    ):
        found = read(to_model(p))
        assert (found.problems, found.remarks()) == ([p], [])


def test_a_convolution_between_quantizers_is_an_integer_one(read):
    body = """
        a = DequantizeLinear(x, sx, zx)  b = DequantizeLinear<axis=0>(w, sw)
        c = Conv(a, b, bias)  r = Relu(c)  y = QuantizeLinear(r, sy, zy)
    """
    constants = """<float sx = {0.5}, uint8 zx = {3}, float[2] sw = {0.25, 0.125},
        float sy = {2}, uint8 zy = {9}>"""
    found = read(model("uint8[2,4,8,9] x, int8[2,4,3,2] w, float[2] bias", body, constants))
    assert found.problems == problems(
        "input { dimension: [2, 4, 8, 9] data_type: DATA_UINT8 } bias: true activation: RELU"
        " filter { dimension: [2, 4, 3, 2] data_type: DATA_INT8 } quantization { input_scale: 0.5"
        " input_zero_point: 3 filter_scale: [0.25, 0.125] output_scale: 2 output_zero_point: 9 }"
    )


def test_what_no_case_can_state_is_listed(read):
    body = "a = LpPool<kernel_shape=[2,2]>(x) b = mine.FusedConv(x, w) y = GlobalMaxPool(b)"
    assert read(model(OPERANDS, body)).remarks() == [
        "left out: m.onnx: LpPool a: no case stands for ai.onnx.LpPool",
        "left out: m.onnx: FusedConv b: no case stands for mine.FusedConv",
        "left out: m.onnx: GlobalMaxPool y: onnx cannot infer the shape of its input;"
        " --no_run forbids running the model to find out",
    ]


@pytest.mark.parametrize("data", [b"", b"version https://git-lfs.github.com/spec/v1\n"])
def test_what_is_not_a_model(tmp_path, data):
    (path := tmp_path / "m.onnx").write_bytes(data)
    with pytest.raises(BadInput, match="not an ONNX model"):
        imported(path)


def test_a_file_of_weights_counts_as_an_input(read, tmp_path):
    conv_model = model("float[2,4,8,9] x", "y = Conv(x, w)")
    weights = conv_model.graph.initializer.add(name="w", dims=W, data_type=1, data_location=1)
    weights.external_data.add(key="location", value="m.data")
    assert read(conv_model).other_files == [tmp_path / "m.data"]
