"""What a kernel that changes a layout receives."""

from dataclasses import dataclass

from nvlibs_test.core.arrays import Array
from nvlibs_test.ops.layout_copy.problem import LayoutCopyProblem


@dataclass(frozen=True)
class LayoutCopyCall:
    """Copy `x` into `y`, which has another layout."""

    problem: LayoutCopyProblem
    x: Array
    y: Array
    workspace: Array
