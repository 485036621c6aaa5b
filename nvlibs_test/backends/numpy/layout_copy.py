"""A copy into another layout, bit for bit."""

from nvlibs_test.backends.adapter import Adapter
from nvlibs_test.core.arrays import bits
from nvlibs_test.core.backend import Algorithm, Kernel, Numerics
from nvlibs_test.ops.layout_copy.call import LayoutCopyCall
from nvlibs_test.ops.layout_copy.problem import LayoutCopyProblem


class LayoutCopy(Adapter[LayoutCopyProblem]):
    problem_type = LayoutCopyProblem
    directions = ("transform",)

    def algorithms(self, problem: LayoutCopyProblem) -> list[Algorithm]:
        return [Algorithm("copy", Numerics(deterministic=True))]

    def prepare(self, problem: LayoutCopyProblem, algorithm: Algorithm) -> Kernel:
        def run(call: LayoutCopyCall) -> None:
            bits(call.y)[...] = bits(call.x)

        return run
