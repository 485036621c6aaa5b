"""Back ends made from small functions, for honest variants and planted faults alike."""

import numpy as np

from nvlibs_test.backends.numpy.backend import NumpyBackend
from nvlibs_test.core.backend import Algorithm, Backend, Numerics
from nvlibs_test.ops.quantized_conv.reference import integer_sums
from tests.support.operation_problems import OPERATIONS, plain_pooling


class Custom(Backend):
    operations = OPERATIONS

    def __init__(self, kernel, **numerics):
        self._kernel, self._numerics = kernel, Numerics(**numerics)

    def algorithms(self, problem):
        return [Algorithm("custom", self._numerics)]

    def run(self, call, algorithm):
        with np.errstate(all="ignore"):
            self._kernel(call)


def honest(call):
    backend = NumpyBackend()
    backend.run(call, backend.algorithms(call.problem)[0])


def looped_pooling(takers):
    def kernel(call):
        call.result[...] = plain_pooling(call.problem, call.x, call.y, takers)

    return Custom(kernel)


def requantizing(scale, rule):
    """`scale(sums, sx, sw, sy, zy)` gives the output before clamping. The scales are float32."""

    def kernel(call):
        p, q = call.problem, call.problem.quantization
        sums = np.zeros(p.y.shape, np.int64)
        for box, values in integer_sums(p, vars(call)):
            sums[box] = values
        sums += 0 if call.bias is None else call.bias
        sw = np.array(q.filter_scale, np.float32).reshape(-1, *[1] * (sums.ndim - 2))
        zero = q.output_zero_point
        y = scale(sums, np.float32(q.input_scale), sw, np.float32(q.output_scale), zero)
        call.y[...] = y.clip(p.steps[0] + zero, p.steps[1] + zero)

    return Custom(kernel, requantization=rule)
