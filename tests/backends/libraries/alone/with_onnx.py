"""Faults in ONNX Runtime and OpenVINO. Each function returns what was found and what is right."""

import os

import numpy as np
from onnx import TensorProto, helper, numpy_helper

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")


def run(engine, kind, x, constants=(), opset=18, outputs=("y",), sizes=None, **attributes):
    named = [numpy_helper.from_array(np.asarray(c), f"c{i}") for i, c in enumerate(constants)]
    node = helper.make_node(kind, ["x", *(tensor.name for tensor in named)], outputs, **attributes)
    element = helper.np_dtype_to_tensor_dtype(x.dtype)
    ends = [
        [helper.make_tensor_value_info(n, element, s)]
        for n, s in (("x", sizes or x.shape), ("y", None))
    ]
    if len(outputs) > 1:  # Then y is MaxPool's indices.
        ends[1] = [helper.make_tensor_value_info("y", TensorProto.INT64, None)]
    graph = helper.make_graph([node], "g", *ends, named)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    if engine == "onnxruntime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})[
            0
        ]
    import openvino

    core, options = openvino.Core(), {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    return core.compile_model(core.read_model(model.SerializeToString()), "CPU", options)(x)[0]


def count(*shape):
    return np.arange(np.prod(shape), dtype="f").reshape(shape)


def quantized(engine, x, w, scale=1, zero=0, **attributes):
    one, scale = np.float32(1), np.float32(scale)
    constants = one, np.uint8(zero), w, scale, np.zeros_like(scale, "i1"), one, np.uint8(0)
    return run(engine, "QLinearConv", x, constants, **attributes)


def same_with_dilation(engine):
    window = {"kernel_shape": [2], "dilations": [2], "auto_pad": "SAME_UPPER"}
    return run(engine, "MaxPool", count(1, 1, 5), **window).ravel(), [1, 2, 3, 4, 3]


def same_window_past_image(engine):
    window = {"kernel_shape": [3, 3], "dilations": [2, 2], "auto_pad": "SAME_UPPER"}
    return run(engine, "MaxPool", count(1, 16, 2, 2), **window).shape, [1, 16, 2, 2]


def same_stride_past_window(engine):
    window = {"kernel_shape": [1], "strides": [3], "auto_pad": "SAME_UPPER"}
    return run(engine, "AveragePool", count(1, 1, 6), count_include_pad=1, **window).ravel(), [0, 3]


def ceil_overhang(engine):
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
    y = run(engine, "AveragePool", count(1, 1, 4, 4) + 1, count_include_pad=1, **window)
    return y[0, 0, -1, -1], 4


def ceil_window_in_padding(engine):
    window = {"kernel_shape": [1], "strides": [2], "ceil_mode": 1}
    return run(engine, "MaxPool", count(1, 1, 2), opset=22, **window).ravel(), [0]


def one_column_output(engine):
    x, w = count(1, 1, 3, 2), np.ones((1, 1, 4, 3), "f")
    return run(engine, "Conv", x, [w], strides=[1, 2], pads=[1, 1, 1, 0]).ravel(), [15, 15]


def zero_point_with_padding(engine):
    x, w = np.full((1, 1, 3, 3), 5, "u1"), np.ones((1, 1, 1, 1), "i1")
    return quantized(engine, x, w, zero=3, strides=[2, 2], pads=[1] * 4).shape, [1, 1, 3, 3]


def per_channel_scales(engine):
    x, w = np.ones((1, 2, 2, 2), "u1"), np.ones((2, 2, 1, 1), "i1")
    return quantized(engine, x, w, scale=[1, 2])[0, :, 0, 0], [2, 4]


def uint8_filter(engine):
    x, w = np.full((1, 1, 3, 3), 4, "u1"), np.array([[[[1, 2], [3, 200]]]], "u1")
    one = np.float32(1)
    constants = one, np.uint8(3), w, one, np.uint8(0), np.float32(4), np.uint8(100)
    return run(engine, "QLinearConv", x, constants).ravel(), [152] * 4


def ceil_window_past_image(engine):
    window = {"kernel_shape": [5], "strides": [2], "ceil_mode": 1}
    return run(engine, "MaxPool", count(1, 1, 4), **window).ravel(), [3]


def odd_int8_filter(engine):
    x, w = np.ones((1, 4, 3, 3), "i1"), np.ones((4, 4, 3, 3), "i1")
    one, zero = np.float32(1), np.int8(0)
    return run(engine, "QLinearConv", x, (one, zero, w, one, zero, one, zero)).ravel(), [36] * 4


def empty_output(engine):
    y = run(engine, "MaxPool", count(1, 1, 2, 1), kernel_shape=[2, 2], strides=[2, 2])
    return y.shape, [1, 1, 1, 0]


def column_major_indices(engine):
    window = {"kernel_shape": [2, 2], "strides": [2, 2], "storage_order": 1}
    return run(engine, "MaxPool", count(1, 1, 2, 4), outputs=("max", "y"), **window), [[[[3, 7]]]]


def dynamic_transposed_same(engine):
    x, w = np.ones((1, 1, 5), "f"), np.ones((1, 1, 3), "f")
    y = run(engine, "ConvTranspose", x, [w], sizes=["N", 1, "L"], auto_pad="SAME_UPPER")
    return y.ravel(), [2, 3, 3, 3, 2]


def dynamic_empty_average(engine):
    window = {"kernel_shape": [5], "strides": [5], "ceil_mode": 1}
    return run(engine, "AveragePool", count(1, 1, 4), sizes=["N", 1, "L"], **window).ravel(), [1.5]
