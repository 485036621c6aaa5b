"""What kind of problem a row is about, for the report's matrix."""

from typing import Any

from nvlibs_test.core.problem import Problem


def features(problem: Problem) -> dict[str, Any]:
    """The type and the layout are those of `x`, or of the first operand where there is no `x`."""
    tensors = problem.tensors
    main = tensors.get("x") or next(iter(tensors.values()))
    return {
        "operation": problem.operation,
        "dtype": main.dtype.type.__name__,
        "layout": main.layout,
        "rank": len(main.shape) - 2,
        "traits": problem.traits,
    }
