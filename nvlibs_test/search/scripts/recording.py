"""What the recorder of each library is given, and what it must do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from nvlibs_test.backends.adapter import AdapterBackend
from nvlibs_test.core.arrays import Array
from nvlibs_test.numerics.passes import Pass

WRONG_STATUS = 2  # A script's exit status for a wrong result. An error gives 1.
SHOWN_ELEMENTS = 8


class CannotScript(Exception):
    """The message says why no script can show the failure."""


@dataclass(frozen=True)
class Expectation:
    """Any right result is within `allowed` of `values`, wherever `is_fixed`.

    Each array has the shape of the result.
    """

    values: Array
    allowed: Array
    is_fixed: Array  # False where right results differ, as when a maximum is tied.
    worst: Array  # The flat indices of a few fixed elements, the wrong ones first.
    any_wrong: bool


@dataclass(frozen=True)
class Subject:
    """One call of a kernel, as a script is to repeat it."""

    one: Pass
    algorithm: str
    call: Any
    formulas: Mapping[str, str]  # For the operands whose values a formula gives.


class Recording(Protocol):
    """A back end whose calls into its library are written down."""

    backend: AdapterBackend

    def start(self, subject: Subject, before_each_call: Callable[[], None]) -> None:
        """Call it before the kernel is prepared."""

    def script(self, header: list[str], result: Array | None, wanted: Expectation | None) -> str:
        """`result` is what the kernel returned. Raises CannotScript.

        With no expectation, the script ends at the call that is running or that raised.
        """

    def close(self) -> None: ...
