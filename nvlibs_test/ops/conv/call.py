"""What a convolution kernel receives."""

import dataclasses
from dataclasses import dataclass

from nvlibs_test.core.arrays import Array, Shape
from nvlibs_test.core.element_types import DType
from nvlibs_test.ops.conv.problem import ConvProblem, Direction


@dataclass(frozen=True)
class ConvCall:
    """One convolution: set `result` to alpha * convolution + beta * result, in place.

    `x`, `w` and `y` are indexed N, C, spatial whatever their layout, and are views into guarded
    buffers. Going backward, `y` is the output gradient. With beta 0 the result starts as NaN.
    """

    problem: ConvProblem
    x: Array
    w: Array
    y: Array
    # A uint8 array of the size that the algorithm asked for. It reads as NaN in every float type.
    workspace: Array

    @property
    def result(self) -> Array:
        """`y`, `x` or `w`, by direction."""
        return getattr(self, self.problem.result_name)

    @property
    def ordinary(self) -> "ConvCall":
        """Itself, or if it is transposed, the call of `problem.ordinary` on the same arrays."""
        if not self.transposed:
            return self
        return dataclasses.replace(self, problem=self.problem.ordinary, x=self.y, y=self.x)

    @property
    def transposed(self) -> bool:
        return self.problem.transposed

    @property
    def output_padding(self) -> Shape:
        return self.problem.output_padding

    @property
    def direction(self) -> Direction:
        return self.problem.direction

    @property
    def pad_before(self) -> Shape:
        return self.problem.pad_before

    @property
    def pad_after(self) -> Shape:
        return self.problem.pad_after

    @property
    def stride(self) -> Shape:
        return self.problem.stride

    @property
    def dilation(self) -> Shape:
        return self.problem.dilation

    @property
    def groups(self) -> int:
        return self.problem.groups

    @property
    def flip(self) -> bool:
        return self.problem.flip

    @property
    def alpha(self) -> float:
        return self.problem.alpha

    @property
    def beta(self) -> float:
        return self.problem.beta

    @property
    def compute_dtype(self) -> DType:
        return self.problem.compute_dtype
