"""What a planted fault is, for any operation, and the search for an item that catches it."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from unittest import mock

from nvlibs_test import Algorithm, Backend, Numerics
from nvlibs_test.cases.loader import load_file, suite_path
from nvlibs_test.core.row import FAILURES
from nvlibs_test.ops.registry import OPERATIONS
from tools.in_process import check

JUDGES = ("derived", "upstream", "integers")
_DETERMINISTIC = Numerics(deterministic=True)


@dataclasses.dataclass(frozen=True)
class Fault:
    """The kernel is `faulty` on the problems that meet `when`, and `honest` on all others."""

    name: str
    operation: str
    when: Callable
    faulty: Callable
    honest: Callable
    workspace_bytes: int = 0
    numerics: Numerics = _DETERMINISTIC
    extensions: tuple[str, ...] = ()  # Those that both kernels take.
    # Narrows the search to the items that are meant to show it, where others might by luck.
    shown_by: Callable = lambda item: True


class Planted(Backend):
    alignment = 1

    def __init__(self, fault, active=True):
        self.operations = (fault.operation,)
        self.extensions = fault.extensions
        self._fault, self._active = fault, active

    def algorithms(self, problem):
        return [Algorithm("planted", self._fault.numerics, self._fault.workspace_bytes)]

    def run(self, call, algorithm):
        fires = self._active and self._fault.when(call.problem)
        (self._fault.faulty if fires else self._fault.honest)(call)


@functools.cache
def cheapest_first(suite):
    """The items of a shipped suite, or of a file."""
    path = suite if suite.endswith(".textproto") else suite_path(suite)
    items = [item for item in load_file(path).items if not item.disabled]
    return sorted(items, key=lambda item: item.problem.multiply_adds + item.problem.result.size)


def triggers(fault, items):
    taken = (
        i for i in filter(fault.shown_by, items) if i.problem.extensions <= {*fault.extensions}
    )
    return [i for i in taken if i.problem.operation == fault.operation and fault.when(i.problem)]


def first_catch(fault, items, judge="derived"):
    """The first failing row on an item where the same kernel without its fault passes."""
    tolerance = "upstream" if judge == "upstream" else "derived"
    with _exact_pass_only(fault.operation) if judge == "integers" else contextlib.nullcontext():
        for item in triggers(fault, items):
            (row,) = check(Planted(fault), item, tolerance=tolerance)
            if row.check == "error":
                raise AssertionError(
                    f"{fault.name} raised on {item.id}: {row.reason}\n{row.details}"
                )
            if row.outcome in FAILURES:
                (control,) = check(Planted(fault, active=False), item, tolerance=tolerance)
                if control.outcome == "passed":
                    return row
    return None


def _exact_pass_only(operation):
    """An operation that has no exact pass keeps those that it has."""
    whole = OPERATIONS[operation]

    def exact(*arguments):
        passes = whole.passes(*arguments)
        return [one for one in passes if one.name == "exact"] or passes

    return mock.patch.dict(OPERATIONS, {operation: dataclasses.replace(whole, passes=exact)})
