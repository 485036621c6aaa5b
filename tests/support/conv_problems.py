"""A small convolution that tests vary."""

from nvlibs_test.core.element_types import FLOAT
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.conv.problem import ConvProblem


def conv(dtype=FLOAT, channels=8, layout="NCHW", size=6, **arguments):
    x = Tensor.build((2, channels, size, size), dtype, layout)
    w = Tensor.build((6, channels // arguments.get("groups", 1), 3, 3), dtype)
    return ConvProblem.build(x, w, **arguments)
