"""Problems of the kind that the OpenCL kernel takes."""

from nvlibs_test.core.element_types import FLOAT
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.conv.problem import ConvProblem


def depthwise(x=(2, 7, 6, 11), taps=(3, 3), dtype=FLOAT, multiplier=1, layout="NHWC", **rest):
    rest = {"groups": x[1], "y_layout": "NHWC"} | rest
    shape = (x[1] * multiplier, x[1] // rest["groups"], *taps)
    w = Tensor.build(shape, rest.pop("w_dtype", dtype), "NHWC")
    return ConvProblem.build(Tensor.build(x, dtype, layout), w, **rest)
