"""Faults in Paddle. Each function returns what was found and what is right."""

import tempfile

import numpy as np
import paddle
from paddle import inference, nn
from paddle.nn import functional


def deployed(layer, x):
    spec = paddle.static.InputSpec(x.shape, x.dtype.name, "x")
    with tempfile.TemporaryDirectory() as folder:
        paddle.jit.save(paddle.jit.to_static(layer, [spec], full_graph=True), f"{folder}/m")
        config = inference.Config(f"{folder}/m.json", f"{folder}/m.pdiparams")
        config.enable_onednn()
        config.disable_glog_info()
        return inference.create_predictor(config).run([paddle.to_tensor(x)])[0].numpy()


def same_with_dilation(engine):
    x, w = paddle.arange(5, dtype="float32").reshape([1, 1, 1, 5]), paddle.ones([1, 1, 1, 3])
    return functional.conv2d(x, w, padding="SAME", dilation=[1, 2]).flatten(), [2, 4, 6, 4, 6]


def trailing_pad_in_divisor(engine):
    y = functional.avg_pool2d(paddle.ones([1, 1, 1, 2]), [1, 2], 1, "SAME", exclusive=False)
    return y.flatten(), [1, 0.5]


def double_average_gradient(engine):
    x = paddle.to_tensor(np.zeros((1, 1, 1, 3)), stop_gradient=False)
    return paddle.grad(functional.avg_pool2d(x, [1, 3]), x)[0].flatten(), [1 / 3] * 3


def inference_drops_relu(engine):
    paddle.set_default_dtype("float64")
    conv = nn.Conv2D(2, 2, 1, weight_attr=nn.initializer.Constant(1), data_format="NHWC")
    return deployed(nn.Sequential(conv, nn.ReLU()), -np.ones((2, 8, 8, 2))).min(), 0


def inference_nhwc_bias(engine):
    paddle.set_default_dtype("float32")
    conv = nn.Conv2D(1100, 3, 3, padding=1, data_format="NHWC")
    return deployed(nn.Sequential(conv, nn.ReLU()), np.ones((1, 1, 1, 1100), "f")).shape, [
        1,
        1,
        1,
        3,
    ]


def inference_nhwc_adaptive(engine):
    pool = nn.AdaptiveAvgPool2D((1, 3), data_format="NHWC")
    return deployed(pool, np.ones((2, 1, 8, 7), "f")).shape, [2, 1, 3, 7]


def empty_output(engine):
    return functional.max_pool2d(paddle.ones([1, 1, 2, 1]), 2, 2).shape, [1, 1, 1, 0]


def inference_grouped_transposed(engine):
    paddle.set_default_dtype("float32")
    conv = nn.Conv2DTranspose(2, 2, 3, groups=2, data_format="NHWC")
    return deployed(conv, np.ones((1, 3, 3, 2), "f")).shape, [1, 5, 5, 2]
