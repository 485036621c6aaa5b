"""The bias gradient in PyTorch: the third result of the call that autograd makes."""

import torch

from nvlibs_test.backends.adapter import Adapter
from nvlibs_test.backends.lowering.dialect import Dialect
from nvlibs_test.backends.torch.tensors import Device
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import Algorithm, Kernel, Numerics, Unsupported
from nvlibs_test.core.problem import EMPTY
from nvlibs_test.ops.bias_gradient.call import BiasGradientCall
from nvlibs_test.ops.bias_gradient.problem import BiasGradientProblem, usual_sum_type


class BiasGradient(Adapter[BiasGradientProblem]):
    problem_type = BiasGradientProblem
    directions = ("bwd_bias",)
    extensions = (EMPTY,)

    def __init__(self, device: Device) -> None:
        self._device = device

    def dialect(self, problem: BiasGradientProblem) -> Dialect:
        return Dialect()

    def algorithms(self, problem: BiasGradientProblem) -> list[Algorithm]:
        if problem.compute_dtype != usual_sum_type(problem.y):
            raise Unsupported(f"torch does not sum {problem.y.dtype} in {problem.compute_dtype}")
        return [Algorithm("default", Numerics(deterministic=True))]

    def prepare(self, problem: BiasGradientProblem, algorithm: Algorithm) -> Kernel:
        channels, rank = problem.y.shape[1], len(problem.y.shape) - 2
        ones, zeros = [1] * rank, [0] * rank

        def run(call: BiasGradientCall) -> Array:
            """The convolution has one input channel and one tap, which do not enter the sum."""
            dy = self._device.tensor(call.y)
            x, w = torch.zeros_like(dy[:, :1]), dy.new_zeros(channels, 1, *ones)
            _, _, db = torch.ops.aten.convolution_backward(
                dy, x, w, [channels], ones, zeros, ones, False, zeros, 1, [False, False, True]
            )
            return self._device.array(db.reshape(1, -1, *ones))

        return run
