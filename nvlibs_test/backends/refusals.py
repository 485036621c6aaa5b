"""Reasons to decline a problem that several libraries share."""

from collections.abc import Collection

from nvlibs_test.core.backend import Unsupported
from nvlibs_test.core.element_types import DOUBLE, FLOAT
from nvlibs_test.ops.conv.problem import ConvProblem

NO_SLIDING_WINDOW = "the library has no adaptive pooling, and no one window gives these bins"


def require_known(mode: str, table: Collection[str]) -> None:
    """Refuses a direction, pooling mode or activation that would otherwise run as another."""
    if mode not in table:
        raise Unsupported(f"the adapter does not know {mode}")


def require_one_type(problem: ConvProblem) -> None:
    """Refuses mixed types, and a compute type other than float (double for double)."""
    dtype = problem.x.dtype
    if not dtype == problem.w.dtype == problem.y.dtype:
        raise Unsupported("the library needs one type for all tensors")
    if problem.compute_dtype != (DOUBLE if dtype == DOUBLE else FLOAT):
        raise Unsupported(f"the library does not sum {dtype} in {problem.compute_dtype}")
