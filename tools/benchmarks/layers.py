"""The layers that the speed of checking is measured on."""

from nvlibs_test.core.element_types import FLOAT
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.pool.problem import PoolProblem


def _conv(batch, direction, channels, side, filters, taps, stride=1, groups=1):
    return ConvProblem.build(
        Tensor.build((batch, channels, side, side), FLOAT),
        Tensor.build((filters, channels // groups, taps, taps), FLOAT),
        direction,
        pad=[taps // 2] * 2,
        stride=[stride] * 2,
        groups=groups,
    )


def resnet50(batch, direction):
    """Its 20 distinct convolutions."""
    layers = [(3, 224, 64, 7, 2), (64, 56, 64, 1)]
    for width, side in ((64, 56), (128, 28), (256, 14), (512, 7)):
        layers += [
            (width, side, width, 3),
            (width, side, 4 * width, 1),
            (4 * width, side, width, 1),
        ]
        if width > 64:
            layers += [(2 * width, 2 * side, filters, 1, 2) for filters in (width, 4 * width)]
    return [_conv(batch, direction, *layer) for layer in layers]


def mobilenet_depthwise(batch, direction):
    """Its nine distinct depthwise convolutions."""
    layers = [(32, 112, 1), (64, 112, 2), (1024, 7, 1)]
    layers += [(128 << k, 56 >> k, stride) for k in range(3) for stride in (1, 2)]
    return [_conv(batch, direction, c, side, c, 3, stride, c) for c, side, stride in layers]


def poolings(batch, direction):
    """ResNet's two, and one each from VGG, Inception and DenseNet."""

    def x(channels, side):
        return Tensor.build((batch, channels, side, side), FLOAT)

    average = {"mode": "avg_include_pad"}
    return [
        PoolProblem.build(x(64, 112), (3, 3), direction, stride=(2, 2), pad=(1, 1)),
        AdaptivePoolProblem.build(x(2048, 7), (1,), direction, **average),
        PoolProblem.build(x(256, 56), (2, 2), direction, stride=(2, 2)),
        PoolProblem.build(x(288, 35), (3, 3), direction, pad=(1, 1), **average),
        PoolProblem.build(x(128, 56), (2, 2), direction, stride=(2, 2), **average),
    ]
