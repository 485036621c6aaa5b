"""The steps after a convolution, for a library whose tensors can be added with `+`."""

from collections.abc import Callable
from typing import Any

from nvlibs_test.ops.fused_conv.problem import FusedConvProblem


def activate_and_add(
    problem: FusedConvProblem,
    activation: Callable[[Any, FusedConvProblem], Any],
    y: Any,
    residual: Any | None,
) -> Any:
    """Applies the library's `activation` and adds the residual, in the problem's order."""
    if residual is None:
        return activation(y, problem)
    if problem.residual_last:
        return activation(y, problem) + residual
    return activation(y + residual, problem)
