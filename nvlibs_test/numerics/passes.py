"""A pass and its parts, and the criteria from which an operation makes its passes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

from nvlibs_test.core.arrays import Array, Box, boxes, module_of, shifted
from nvlibs_test.core.backend import Algorithm
from nvlibs_test.core.case_data import CaseData
from nvlibs_test.core.item import Item
from nvlibs_test.core.problem import Problem
from nvlibs_test.numerics.data import Distribution, Uniform

Fills: TypeAlias = tuple[tuple[str, Distribution], ...]


class Block(NamedTuple):
    """Part of the expected result."""

    box: Box
    values: Array
    magnitudes: Array | None = None  # What rounding errors scale with, if not abs(values).
    # Where several results are right: takes the one found, and gives the right one nearest to it.
    nearest: Callable[[Array], Array] | None = None

    @classmethod
    def between(
        cls, box: Box, least: Array, greatest: Array, magnitudes: Array | None = None
    ) -> "Block":
        """Each element may lie anywhere between its two limits."""
        xp = module_of(least)
        return cls(box, least, magnitudes, lambda found: xp.fmin(xp.fmax(found, least), greatest))

    def pieces(self, limit: int) -> Iterator["Block"]:
        """Parts of at most `limit` elements, in memory order. `nearest` needs its block whole."""
        values, magnitudes = self.values, self.magnitudes
        if values.size <= limit or self.nearest:
            yield self
            return
        order = sorted(range(values.ndim), key=lambda axis: -values.strides[axis])
        for spans in boxes([values.shape[axis] for axis in order], limit):
            part = tuple(spans[order.index(axis)] for axis in range(values.ndim))
            box = tuple(map(shifted, part, self.box))
            yield Block(box, values[part], None if magnitudes is None else magnitudes[part])


class Bound(Protocol):
    @property
    def tolerance(self) -> float:
        """The largest distance that passes."""

    @property
    def coarse(self) -> bool:
        """Whether it allows so much error that meeting it proves little."""

    def distances(self, found: Array, block: Block) -> Array:
        """One per element. `found` is a private copy, in the type of the expected values."""

    def overflows(self, peak: float) -> bool:
        """Whether an honest kernel may overflow, given the largest expected magnitude."""


@dataclass(frozen=True)
class Pass:
    """One call of a kernel: its data, its expected values, and the bound that it must meet."""

    name: str  # "rounding", "exact" or "tolerance": the check that a mismatch fails.
    problem: Problem
    data: Fills  # What fills each tensor. A result that is not listed starts as poison.
    # Takes the problem and each tensor's first contents.
    expected: Callable[[Any, Mapping[str, Array]], Iterator[Block]]
    bound: Bound
    about: str = "on small integers"  # What a failure says of an exact pass's data.
    poison: float | None = None  # What lies around the operands, if not their type's own poison.
    # A quicker way to know that a result equals the expected values. It takes the problem, the
    # first contents, the result and a random generator. False leaves the question open.
    confirms: Callable[[Any, Mapping[str, Array], Array, Any], bool] | None = None
    # Whether it is on special values. It can fail a row, but does not replace an ordinary pass.
    special: bool = False

    def shares_data_with(self, other: "Pass") -> bool:
        """Whether the two differ in their bounds at most, so that one reference serves both."""
        return {**vars(self), "bound": None} == {**vars(other), "bound": None}


@dataclass(frozen=True)
class Criteria:
    """What, besides its problem, decides the passes that a kernel gets."""

    algorithm: Algorithm
    data: CaseData
    tolerance: float | None  # The case's own, in place of the derived bound.
    upstream: bool  # Whether google/nvidia_libs_test's data and tolerances apply.

    @classmethod
    def of(cls, item: Item, algorithm: Algorithm, upstream: bool = False) -> "Criteria":
        return cls(algorithm, item.data, item.tolerance, upstream)

    @property
    def uniform(self) -> Uniform:
        """The floating-point data of the first pass."""
        return Uniform(*(self.data.bounds or (0 if self.upstream else -1, 1)))

    @property
    def has_fixed_tolerance(self) -> bool:
        return self.upstream or self.tolerance is not None
