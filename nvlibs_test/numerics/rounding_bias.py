"""Whether a result's rounding errors favour one side. docs/bounds.md derives the threshold."""

import math
from typing import NamedTuple

import numpy as np

from nvlibs_test.core.arrays import Array, to_host
from nvlibs_test.core.element_types import DOUBLE
from nvlibs_test.numerics.passes import Block

_SAMPLE = 1 << 12  # Elements.
# The lean that rounding to nearest may have: from ties, which may all go one way, or from the
# little error that the sum is allowed.
_SYSTEMATIC = 0.5
_CHANCE = 1e-9  # Of an honest result's passing the threshold on one side.
# In fewer elements, not even a lean of 1 would pass the threshold.
FEWEST_ELEMENTS = math.ceil(2 * math.log(1 / _CHANCE) / (1 - _SYSTEMATIC) ** 2)


class Lean(NamedTuple):
    """Counts among a sample of the elements whose true value is not zero."""

    elements: int
    smaller: int  # Those that lie between the true value and zero, or beyond zero.
    larger: int

    @classmethod
    def of(cls, result: Array, block: Block) -> "Lean":
        """Samples the start of `block`."""
        piece = next(block.pieces(_SAMPLE))
        expected = to_host(piece.values)
        outward = (to_host(result[piece.box]).astype(DOUBLE) - expected) * np.sign(expected)
        return cls(int((expected != 0).sum()), int((outward < 0).sum()), int((outward > 0).sum()))

    @property
    def size(self) -> float:
        """0 if the errors are balanced, and 1 if every element errs to the same side."""
        return abs(self.larger - self.smaller) / max(1, self.elements)

    @property
    def threshold(self) -> float:
        """By Hoeffding's inequality, for a mean of independent values from -1 to 1."""
        return _SYSTEMATIC + math.sqrt(2 * math.log(1 / _CHANCE) / max(1, self.elements))

    def describe(self, name: str) -> str:
        side = "towards zero" if self.smaller > self.larger else "away from zero"
        text = (
            f"{name} is rounded {side}, not to nearest: of {self.elements} elements,"
            f" {self.smaller} are smaller in size than the true value and {self.larger} larger"
        )
        if self.smaller > self.larger:
            return f"{text}. If that is meant, declare Numerics(truncates_result=True)"
        return text
