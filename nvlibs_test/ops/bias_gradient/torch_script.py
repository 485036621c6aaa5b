"""A bias gradient's part of a standalone torch script."""

from typing import cast

from nvlibs_test.core.backend import Algorithm, Numerics
from nvlibs_test.core.item import Item
from nvlibs_test.core.row import Row
from nvlibs_test.ops.bias_gradient.passes import summation
from nvlibs_test.ops.bias_gradient.problem import BiasGradientProblem
from nvlibs_test.ops.script_parts import Parts, float_judging

_FUNCTIONS = """\
def library(dy):
    ones, zeros = [1] * (dy.dim() - 2), [0] * (dy.dim() - 2)
    x, w = torch.zeros_like(dy[:, :1]), dy.new_zeros(dy.shape[1], 1, *ones)
    return torch.ops.aten.convolution_backward(
        dy, x, w, [dy.shape[1]], ones, zeros, ones, False, zeros, 1, [False, False, True]
    )[2]


def reference(dy):
    return dy.transpose(0, 1).flatten(1).sum(1)
"""


def torch_parts(item: Item, row: Row) -> Parts:
    p = cast(BiasGradientProblem, item.problem)
    sums, tensors = summation(p, Algorithm(row.algo, Numerics(**row.numerics))), {"dy": p.y}
    judging = float_judging(
        item, tensors, "reference(dy.abs())", sums.relative_error(), sums.output.whole_numbers
    )
    return Parts({}, tensors, _FUNCTIONS, judging)
