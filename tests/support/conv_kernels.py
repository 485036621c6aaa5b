"""A small convolution, and kernels for it whose engine is hidden as a framework's is."""

import numpy as np

from nvlibs_test import Backend
from nvlibs_test.backends.hidden_engine import cudnn_algorithm
from nvlibs_test.backends.lowering.store import store
from nvlibs_test.core.element_types import FLOAT
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.conv.reference import convolve


def layer(taps=3, direction="fwd", dtype=FLOAT, batch=2, channels=16, **rest):
    x = Tensor.build((batch, channels, 12, 12), dtype)
    w = Tensor.build((8, channels, taps, taps), dtype)
    return ConvProblem.build(x, w, direction, pad=(taps // 2,) * 2, **rest)


class Hidden(Backend):
    operations = ("conv", "fused_conv")

    def __init__(self, kernel):
        self._kernel = kernel

    def algorithms(self, problem):
        return [cudnn_algorithm("default", getattr(problem, "conv", problem))]

    def run(self, call, algorithm):
        self._kernel(call)


def sums(problem, **arrays):
    result = np.zeros(problem.result.shape)
    for box, values in convolve(problem, arrays):
        result[box] = values
    return result


def direct(narrow=lambda values: values, spoil=lambda values: values):
    def kernel(call):
        operands = {name: narrow(getattr(call, name)) for name in call.problem.operands}
        store(call.result, spoil(sums(call.problem, **operands)))

    return kernel


def drops_a_product(call):
    w = call.w.copy()
    w[0, 0, 0, 0] = 0
    store(call.y, sums(call.problem, x=call.x, w=w))
