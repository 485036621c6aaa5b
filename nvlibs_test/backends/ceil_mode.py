"""What ceil mode does to a pooling's windows. Libraries differ on it."""

from nvlibs_test.core.window import Axis
from nvlibs_test.ops.pool.problem import PoolProblem


def needs_ceil_mode(problem: PoolProblem) -> bool:
    return problem.y.shape[2:] != tuple(axis.outputs for axis in problem.axes)


def dropped_windows(problem: PoolProblem) -> int:
    """The most, on one axis, that ceil mode leaves out for starting in the trailing padding."""
    if not problem.ceil_mode:
        return 0
    rounded_up = (
        axis._replace(after=axis.after + axis.stride - 1).outputs for axis in problem.axes
    )
    return max(count - kept for count, kept in zip(rounded_up, problem.y.shape[2:]))


def covered(axis: Axis, outputs: int) -> int:
    """The positions from the first window's first tap to the last window's last."""
    return (outputs - 1) * axis.stride + axis.reach


def least_trailing_pad(axis: Axis, outputs: int) -> int:
    """The shortest trailing pad that holds `outputs` windows without ceil mode."""
    return max(0, covered(axis, outputs) - axis.before - axis.size)
