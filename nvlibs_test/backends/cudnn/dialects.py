"""What cuDNN's calls can state. They write in place, on tensors of any strides."""

import dataclasses

from nvlibs_test.backends.lowering.dialect import Dialect
from nvlibs_test.core.backend import Unsupported
from nvlibs_test.ops.pool.problem import PoolProblem

LEGACY = Dialect(
    pads="symmetric",
    paddings=None,
    in_place=True,
    flip=True,
    alpha_beta=True,
    pool_padding="where_exact",
    library="cuDNN",
)
GRAPH = dataclasses.replace(LEGACY, pads="non_negative")

NO_FIXED_WINDOW = "cuDNN pools with one fixed window, and none gives these adaptive bins"


def require_no_dilation(problem: PoolProblem) -> None:
    if any(axis.reach > axis.taps for axis in problem.axes):
        raise Unsupported("cuDNN's pooling has no dilation")


def undocumented_pooling(problem: PoolProblem) -> str | None:
    """Says how a problem departs from what cuDNN promises to pool."""
    x, y = problem.x.layout, problem.y.layout
    if x != y or x == "strided":
        return f"cuDNN pools only some mixes of layouts ({x} x, {y} y)"
    if any(axis.before >= axis.taps for axis in problem.axes):
        return "a window sees only padding"
    return None
