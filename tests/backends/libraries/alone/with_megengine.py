"""Faults in MegEngine. Each function returns what was found and what is right."""

import megengine as mge
import numpy as np
from megengine import functional
from megengine.autodiff import GradManager
from megengine.core.tensor import dtype

mge.config.async_level = 0  # So that an error is raised by the call that caused it.


def gradient(function, x):
    x = mge.Tensor(x)
    with GradManager().attach([x]) as manager:
        y = function(x)
        manager.backward(y, functional.ones_like(y))
    return x.grad.numpy()


def half_data_gradient(engine):
    x, w = np.ones((1, 1, 1, 1), "f2"), mge.Tensor(np.ones((1, 1, 1, 2050), "f2"))
    return gradient(
        lambda x: functional.conv2d(x, w, None, 1, (0, 2049), compute_mode="float32"), x
    ).item(), 2050


def tied_maxima(engine):
    return gradient(lambda x: functional.max_pool2d(x, 2), np.ones((1, 1, 2, 2), "f")).sum(), 1


def more_outputs_than_inputs(engine):
    return functional.adaptive_avg_pool2d(functional.ones((1, 1, 1, 3)), (1, 5)).numpy().size, 5


def half_max_pooling(engine):
    x = mge.Tensor(np.arange(4, dtype="f2").reshape(1, 1, 2, 2))
    return functional.max_pool2d(x, 2).item(), 3


def half_average(engine):
    x = np.ones((1, 1, 64, 64), "f2")
    x[0, 0, 0, 0] = 2048
    return functional.avg_pool2d(mge.Tensor(x), 64).item(), 1.5


def quantized_dilation(engine):
    byte = dtype.qint8(1.0)
    x, w = (mge.Tensor(np.ones(shape).astype(byte)) for shape in [(1, 8, 20, 1), (1, 8, 1, 3)])
    bias = mge.Tensor(np.zeros((1, 1, 1, 1), "i4").astype(dtype.qint32(1.0)))
    geometry = {"stride": (4, 1), "padding": (0, 2), "dilation": (5, 2)}
    y = functional.quantized.conv_bias_activation(x, w, bias, byte, **geometry)
    return y.numpy().shape, [1, 1, 5, 1]


def upsampled(x, w, output_padding, **options):
    x, w = mge.Tensor(x), mge.Tensor(w)
    return functional.conv_transpose2d(
        x, w, None, (2, 2), (0, 0), output_padding, (1, 1), **options
    )


def output_padding_of_width(engine):
    one = np.ones((1, 1, 1, 1), "f")
    return upsampled(one, one, (0, 1)).numpy().ravel(), [1, 0]


def output_padding_in_groups(engine):
    x, w = np.ones((1, 2, 1, 1), "f"), np.ones((2, 1, 1, 1, 1), "f")
    return upsampled(x, w, (1, 1), groups=2).numpy().shape, [1, 2, 2, 2]


def output_padding_in_half(engine):
    one = np.ones((1, 1, 1, 1), "f2")
    return upsampled(one, one, (1, 1), compute_mode="float32").numpy().ravel(), [1, 0, 0, 0]


def half_transposed(engine):
    ones = mge.Tensor(np.ones((1, 1, 1, 2050), "f2"))
    y = functional.conv_transpose2d(ones, ones, padding=(0, 2049), compute_mode="float32")
    return y.item(), 2050


def empty_filter_gradient(engine):
    x = mge.Tensor(np.ones((0, 1, 1, 1), "f"))
    return gradient(lambda w: functional.conv2d(x, w), np.ones((1, 1, 1, 1), "f")).item(), 0


def empty_conv_bias(engine):
    x, one = mge.Tensor(np.ones((0, 1, 1, 1), "f")), functional.ones((1, 1, 1, 1))
    return functional.quantized.conv_bias_activation(x, one, one, np.float32).numpy().size, 0


def empty_pooling_gradient(engine):
    return gradient(lambda x: functional.max_pool2d(x, 2), np.ones((0, 1, 2, 2), "f")).size, 0
