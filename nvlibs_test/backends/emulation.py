"""What adapters do, as frameworks do, when their library's call lacks a feature.

`emulated` names these for the result row. A scaled result was rounded once before its scaling,
and the checks allow for that when they see ALPHA_BETA or DIVISOR.
"""

import numpy as np

from nvlibs_test.core.arrays import Array, convert
from nvlibs_test.core.backend import Unsupported, check_shape
from nvlibs_test.core.element_types import DOUBLE, FLOAT
from nvlibs_test.core.emulation import ALPHA_BETA, FLIP, PADDING_MODE, PADS
from nvlibs_test.core.window import Padding
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.problem import ACTIVATION_RANGES, Activation


def emulated(problem: ConvProblem, *, pads: bool) -> tuple[str, ...]:
    """The features in use, for a library that has neither flip nor alpha and beta."""
    used = {
        FLIP: problem.flip and max(problem.w.shape[2:]) > 1,
        ALPHA_BETA: (problem.alpha, problem.beta) != (1, 0),
        PADS: pads,
    }
    return tuple(name for name, needed in used.items() if needed)


def padding_mode(padding: Padding) -> tuple[str, ...]:
    """What is emulated when a call gets the pads that a rule stands for, and not its name."""
    return () if padding == "EXPLICIT" else (PADDING_MODE,)


def require_one_type(problem: ConvProblem) -> None:
    """Refuses mixed types, and a compute type other than float (double for double)."""
    dtype = problem.x.dtype
    if not dtype == problem.w.dtype == problem.y.dtype:
        raise Unsupported("the library needs one type for all tensors")
    if problem.compute_dtype != (DOUBLE if dtype == DOUBLE else FLOAT):
        raise Unsupported(f"the library does not sum {dtype} in {problem.compute_dtype}")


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
        result[...] = convert(values, result.dtype)
