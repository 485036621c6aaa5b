"""What every operation's problem tells the code that serves them all."""

import abc
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from nvlibs_test.core.case_data import NonFinite
from nvlibs_test.core.element_types import is_fp8
from nvlibs_test.core.tensor import Tensor

EMPTY = "empty"  # In `Problem.extensions`, for a problem with a tensor of no elements.
_SPATIAL_AXIS_NAMES = ("depth", "row", "column")


class Problem(abc.ABC):
    """The shapes, types and parameters of one call. Each subclass is a frozen dataclass."""

    #: Its name in the registry, and in `Backend.operations`.
    operation: ClassVar[str]

    if TYPE_CHECKING:  # A subclass has it as a field or as a constant.

        @property
        def direction(self) -> str: ...

    @property
    @abc.abstractmethod
    def operands(self) -> Mapping[str, Tensor]:
        """The tensors that the kernel only reads, under their names in the call."""

    @property
    @abc.abstractmethod
    def result_name(self) -> str:
        """The name, in the call, of the tensor that the kernel writes."""

    @property
    @abc.abstractmethod
    def result(self) -> Tensor:
        """The tensor that the kernel writes."""

    @property
    @abc.abstractmethod
    def multiply_adds(self) -> int:
        """The work of the plain definition."""

    @abc.abstractmethod
    def describe(self) -> str:
        """One line for a person."""

    @property
    def tensors(self) -> dict[str, Tensor]:
        """The operands, and then the result."""
        return {**self.operands, self.result_name: self.result}

    @property
    def is_empty(self) -> bool:
        """Whether a tensor has no elements. `numerics/empty.py` then gives the only pass."""
        return not all(tensor.size for tensor in self.tensors.values())

    @property
    def extensions(self) -> frozenset[str]:
        """The features in it that a back end gets only if it lists them in its own `extensions`.

        A kernel that was written without one in mind would compute something else, and fail.
        """
        has_fp8 = any(is_fp8(tensor.dtype) for tensor in self.tensors.values())
        return frozenset(name for name, has in (("fp8", has_fp8), (EMPTY, self.is_empty)) if has)

    @property
    def alignment(self) -> int:
        """The bytes that every tensor's address is a multiple of."""
        return min(tensor.alignment for tensor in self.tensors.values())

    @property
    def traits(self) -> list[str]:
        """Words for what sets it apart from the plainest problem, such as "padded"."""
        return []

    @property
    def facts(self) -> dict[str, int | str | bool]:
        """What a fault may depend on, under names for a person."""
        first = next(iter(self.operands.values()))
        return {
            "operation": self.operation,
            "direction": self.direction,
            "type": first.dtype.name,
            "layout": first.layout,
            "aligned": not any(tensor.misalignment for tensor in self.tensors.values()),
            "rank": str(len(first.shape) - 2),
            "batch": first.shape[0],
            "channels": first.shape[1],
        }

    @property
    def special_input(self) -> NonFinite:
        """The special values that the kernel has to handle."""
        return "FINITE_ONLY"

    @property
    def scaling(self) -> tuple[float, float]:
        """Alpha and beta, in result = alpha * the operation + beta * old result."""
        return 1, 0

    @property
    def is_always_zero(self) -> bool:
        """Whether its geometry makes the result zero on any data."""
        return False

    @property
    def blank_values(self) -> frozenset[float]:
        """The constants that a kernel could fill the result with, without any arithmetic."""
        return frozenset({0})

    @property
    def unfolded_elements(self) -> int:
        """How many elements a kernel holds if it copies out every window, as im2col does."""
        return self.multiply_adds

    @property
    def host_effort(self) -> float:
        """The elements that simple CPU kernels move, which set a small case's time."""
        return self.multiply_adds

    @property
    def result_axis_names(self) -> tuple[str, ...]:
        """What a failure calls each axis of the result."""
        return ("image", "channel", *_SPATIAL_AXIS_NAMES[5 - len(self.result.shape) :])

    @property
    def result_groups(self) -> tuple[int, int]:
        """The axis of the result that divides into groups, and how many there are."""
        return 1, 1
