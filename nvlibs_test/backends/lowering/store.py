"""Writes a library's values into a call's result."""

import numpy as np

from nvlibs_test.core.arrays import Array, assign, convert
from nvlibs_test.core.backend import check_shape
from nvlibs_test.core.element_types import DOUBLE, FLOAT
from nvlibs_test.ops.fused_conv.call import FusedConvCall


def store(
    result: Array,
    values: Array,
    alpha: float = 1,
    beta: float = 0,
    fused: FusedConvCall | None = None,
) -> None:
    """result = alpha * values + beta * result, and then the epilogue of `fused`, in at least float.

    With beta 0 the result is not read.
    """
    check_shape(values, result.shape)
    if (alpha, beta) != (1, 0) or fused:
        wide = DOUBLE if DOUBLE in (values.dtype, result.dtype) else FLOAT
        with np.errstate(all="ignore"):
            values = alpha * convert(values, wide)
            if beta:
                values += beta * convert(result, wide)
            if fused:
                added = (a if a is None else convert(a, wide) for a in (fused.bias, fused.residual))
                values = fused.problem.finish(values, *added)
    with np.errstate(over="ignore"):
        assign(result, values)
