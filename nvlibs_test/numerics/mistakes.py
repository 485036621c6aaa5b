"""A common mistake, as the computation that a kernel which makes it does in place of ours."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from nvlibs_test.core.arrays import Array
from nvlibs_test.core.problem import Problem


@dataclass(frozen=True)
class Mistake:
    text: str  # Completes "the result is what you get if ...".
    problem: Problem
    # What the kernel takes some tensors to hold, in place of what they do hold.
    arrays: Mapping[str, Array] = field(default_factory=dict)
    # From the result as we read it to the result as the kernel meant it.
    reread: Callable[[Array], Array] = lambda result: result
