"""The unit of work: one config of one case in one direction."""

import dataclasses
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
_MAX_REPEAT = 100_000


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
    twin: Problem | None = None  # What each algorithm runs just before the problem.
    repeat: int | None = None  # The least number of calls in each pass.

    def __post_init__(self) -> None:
        if self.tolerance is not None and not 0 <= self.tolerance < math.inf:
            raise InvalidProblem(
                f"tolerance must be finite and not negative, but is {self.tolerance}", "tolerance"
            )
        if self.values is not None:
            _check_values(self.values, self.problem)
            if self.twin:
                _check_values(self.values, self.twin)
        if self.repeat is not None and not 1 <= self.repeat <= _MAX_REPEAT:
            raise InvalidProblem(
                f"repeat must be from 1 to {_MAX_REPEAT:,}, but is {self.repeat:,}", "repeat"
            )

    @property
    def twin_item(self) -> "Item | None":
        """The twin as an item of its own, under this one's id."""
        if self.twin is None:
            return None
        return dataclasses.replace(self, problem=self.twin, twin=None, repeat=None, algo=None)

    @property
    def data(self) -> CaseData:
        return CaseData(self.values, self.problem.special_input)


def cost(item: Item) -> int:
    """Roughly the work of checking an item, in multiply-adds."""
    elements = sum(tensor.size for tensor in item.problem.tensors.values())
    call = _ELEMENT_COST * elements + item.problem.multiply_adds
    twin = item.twin_item
    return _ITEM_COST + call * (item.repeat or 1) + (cost(twin) if twin else 0)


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
