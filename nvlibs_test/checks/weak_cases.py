"""Finds the cases on which no kernel can pass, because a blank result would not fail either."""

from nvlibs_test.core.backend import Algorithm
from nvlibs_test.core.element_types import is_integer
from nvlibs_test.core.item import Item
from nvlibs_test.numerics.blanks import blanks_that_pass, describe_blank
from nvlibs_test.numerics.passes import Criteria
from nvlibs_test.ops.registry import operation_of

_MAX_MULTIPLY_ADDS = 1 << 24  # A larger case would take too long to try.


def what_would_pass(item: Item) -> str | None:
    """Describes a result that took no arithmetic and would meet the item's checks, if one would."""
    problem = item.problem
    if problem.is_empty:  # Such a case asks for no arithmetic.
        return None
    # Under upstream's rule, zeros are always at a distance below 1.
    if item.tolerance is not None and item.tolerance >= 1:
        return describe_blank([0])
    integers = any(is_integer(tensor.dtype) for tensor in problem.operands.values())
    if not (item.values or item.tolerance is not None or integers):
        # On the default floating-point data, a sum is not zero unless it is empty.
        return describe_blank([0]) if problem.is_always_zero else None
    if problem.multiply_adds > _MAX_MULTIPLY_ADDS:
        return None
    passes = operation_of(problem).passes(problem, Criteria.of(item, Algorithm("")))
    blanks = blanks_that_pass(passes)
    return describe_blank(blanks) if blanks else None
