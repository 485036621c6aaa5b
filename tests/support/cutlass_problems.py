"""Problems of the kind that the CUTLASS kernels take."""

from nvlibs_test.core.element_types import HALF
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.conv.problem import ConvProblem


def problem(direction="fwd", dtype=HALF, x=(2, 8, 9, 11), w=(24, 8, 3, 4), layout="NHWC", **more):
    x, w = Tensor.build(x, dtype, layout), Tensor.build(w, dtype, "NHWC")
    return ConvProblem.build(x, w, direction, y_layout="NHWC", **more)
