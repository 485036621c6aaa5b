"""The bias gradient, summed over each image and then over the batch."""

from nvlibs_test.backends.adapter import Adapter
from nvlibs_test.backends.lowering.store import store
from nvlibs_test.core.arrays import convert
from nvlibs_test.core.backend import Algorithm, Kernel, Numerics
from nvlibs_test.core.problem import EMPTY
from nvlibs_test.ops.bias_gradient.call import BiasGradientCall
from nvlibs_test.ops.bias_gradient.problem import BiasGradientProblem


class BiasGradient(Adapter[BiasGradientProblem]):
    problem_type = BiasGradientProblem
    directions = ("bwd_bias",)
    extensions = (EMPTY,)

    def algorithms(self, problem: BiasGradientProblem) -> list[Algorithm]:
        return [Algorithm("sum", Numerics(deterministic=True))]

    def prepare(self, problem: BiasGradientProblem, algorithm: Algorithm) -> Kernel:
        def run(call: BiasGradientCall) -> None:
            y = convert(call.y, problem.compute_dtype)
            sums = y.sum(tuple(range(2, y.ndim)), keepdims=True).sum(0, keepdims=True)
            store(call.db, sums, problem.alpha, problem.beta)

        return run
