"""One restatement of a problem. `lower` strings them together."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import Kernel
from nvlibs_test.core.problem import Problem

P_co = TypeVar("P_co", bound=Problem, covariant=True)

# Takes a kernel for the restated problem and the array module, and gives a kernel for the
# problem before. Either kernel returns its result, or None if it has written the call's own.
Wrap: TypeAlias = Callable[[Kernel, Any], Kernel]


@dataclass(frozen=True)
class Step(Generic[P_co]):
    problem: P_co  # As restated.
    emulated: tuple[str, ...] = ()
    wrap: Wrap | None = None  # None if the arrays need no change.
    copies: bool = False  # Whether the library gets some copy in place of a guarded buffer.


def result_of(kernel: Kernel, call: Any, name: str) -> Array:
    """Runs the kernel, and gives its result wherever it put that. `name` is the result's."""
    values = kernel(call)
    return getattr(call, name) if values is None else values
