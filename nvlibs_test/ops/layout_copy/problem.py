"""A copy of a tensor into another layout. Only benchmark files state one."""

from dataclasses import dataclass

from nvlibs_test.core.element_types import is_fp8, is_integer
from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.core.problem import Problem
from nvlibs_test.core.tensor import Tensor, shape_text


@dataclass(frozen=True)
class LayoutCopyProblem(Problem):
    """y = x, element for element."""

    x: Tensor
    y: Tensor

    # Benchmark files and their results call a layout copy a transform, as cuDNN does.
    operation = "transform"
    direction = "transform"
    result_name = "y"
    multiply_adds = 0

    def __post_init__(self) -> None:
        if is_integer(self.x.dtype):
            raise InvalidProblem("a transform takes floating-point types only", "input.data_type")
        if is_fp8(self.x.dtype):
            raise InvalidProblem("FP8 is for convolutions only, not transforms", "input.data_type")
        if (self.y.shape, self.y.dtype) != (self.x.shape, self.x.dtype):
            raise InvalidProblem("a transform's output has the input's shape and type", "output")

    @property
    def operands(self) -> dict[str, Tensor]:
        return {"x": self.x}

    @property
    def result(self) -> Tensor:
        return self.y

    def describe(self) -> str:
        source, target = (
            f"strides {list(t.strides)}" if t.layout == "strided" else t.layout
            for t in (self.x, self.y)
        )
        return f"{shape_text(self.x.shape)} {self.x.dtype} from {source} to {target}"
