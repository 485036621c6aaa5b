"""Writes a library's values into a call's result."""

import numpy as np

from nvlibs_test.core.arrays import Array, assign, convert
from nvlibs_test.core.backend import check_shape
from nvlibs_test.core.element_types import DOUBLE, FLOAT
from nvlibs_test.ops.fused_conv.problem import ACTIVATION_RANGES, Activation


def store(
    result: Array,
    values: Array,
    alpha: float = 1,
    beta: float = 0,
    bias: Array | None = None,
    activation: Activation = "NO_ACTIVATION",
) -> None:
    """result = activation(alpha * values + beta * result + bias), in at least float.

    With beta 0 the result is not read.
    """
    check_shape(values, result.shape)
    if (alpha, beta, activation) != (1, 0, "NO_ACTIVATION") or bias is not None:
        wide = DOUBLE if DOUBLE in (values.dtype, result.dtype) else FLOAT
        with np.errstate(all="ignore"):
            values = alpha * convert(values, wide)
            if beta:
                values += beta * convert(result, wide)
            if bias is not None:
                values += convert(bias, wide)
            if activation != "NO_ACTIVATION":
                values = values.clip(*ACTIVATION_RANGES[activation])
    with np.errstate(over="ignore"):
        assign(result, values)
