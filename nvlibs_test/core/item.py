"""The unit of work: one config of one case in one direction."""

import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from nvlibs_test.core.case_data import CaseData
from nvlibs_test.core.element_types import DType, is_integer
from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.core.problem import Problem

# In multiply-adds: what any item costs, and filling, guarding and comparing one element.
_ITEM_COST = 10_000_000
_ELEMENT_COST = 100


@dataclass(frozen=True)
class Item:
    """A problem, and how its case asks for it to be checked."""

    problem: Problem
    id: str = ""
    label: str = ""
    file: str = ""
    line: int = 0
    algo: str | None = None  # A cuDNN algorithm's name; None means every algorithm.
    workspace_limit: int | None = None
    values: tuple[float, float] | None = None
    tolerance: float | None = None
    disabled: bool = False

    def __post_init__(self) -> None:
        if self.tolerance is not None and not 0 <= self.tolerance < math.inf:
            raise InvalidProblem(
                f"tolerance must be finite and not negative, but is {self.tolerance}", "tolerance"
            )
        if self.values is not None:
            _check_values(self.values, self.problem)

    @property
    def data(self) -> CaseData:
        return CaseData(self.values, self.problem.special_input)


def cost(item: Item) -> int:
    """Roughly the work of checking an item, in multiply-adds."""
    elements = sum(tensor.size for tensor in item.problem.tensors.values())
    return _ITEM_COST + _ELEMENT_COST * elements + item.problem.multiply_adds


def whole_values(values: tuple[float, float], dtype: DType) -> tuple[int, int]:
    """The least and the greatest integer of `dtype` within a case's bounds, both included."""
    limits = np.iinfo(dtype)
    return max(math.ceil(values[0]), limits.min), min(math.floor(values[1]), limits.max)


def _check_values(values: tuple[float, float], problem: Problem) -> None:
    fields = ("values_lower_bound", "values_upper_bound")
    for field, bound in zip(fields, values):
        if not math.isfinite(bound):
            raise InvalidProblem(f"{field} must be finite, but is {bound}", field)
        for tensor in problem.operands.values():
            if not is_integer(tensor.dtype) and abs(bound) > float(
                ml_dtypes.finfo(tensor.dtype).max
            ):
                raise InvalidProblem(f"{field} {bound:g} is not finite in {tensor.dtype}", field)
    if values[0] > values[1]:
        raise InvalidProblem(
            f"the bounds are reversed: {fields[0]} {values[0]:g} is above"
            f" {fields[1]} {values[1]:g}",
            *fields,
        )
    for tensor in problem.operands.values():
        if is_integer(tensor.dtype):
            least, greatest = whole_values(values, tensor.dtype)
            if least > greatest:
                raise InvalidProblem(
                    f"{tensor.dtype} has no value from {values[0]:g} to {values[1]:g}", *fields
                )
