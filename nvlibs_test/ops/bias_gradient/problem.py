"""The sum of a convolution's output gradient over batch and space."""

from dataclasses import dataclass

from nvlibs_test.core.case_data import NonFinite
from nvlibs_test.core.element_types import DOUBLE, FLOAT, DType, is_fp8, is_integer
from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.core.problem import Problem
from nvlibs_test.core.tensor import Tensor


@dataclass(frozen=True)
class BiasGradientProblem(Problem):
    """db = alpha * (the sum of y over batch and space) + beta * old db. Make one with `build`."""

    operation = "bias_gradient"
    direction = "bwd_bias"
    result_name = "db"

    y: Tensor  # The output gradient.
    db: Tensor  # Shaped 1, K, 1..., in y's type.
    alpha: float
    beta: float
    compute_dtype: DType
    non_finite: NonFinite = "FINITE_ONLY"
    may_saturate: bool = False

    @classmethod
    def build(
        cls, y: Tensor, *, alpha: float = 1.0, beta: float = 0.0, compute_dtype: DType | None = None
    ) -> "BiasGradientProblem":
        """Raises InvalidProblem."""
        if is_integer(y.dtype):
            raise InvalidProblem(
                "an integer convolution has no bias gradient", "all_algos", "input.data_type"
            )
        if is_fp8(y.dtype):
            raise InvalidProblem(
                "a bias gradient has the output's type, which cannot be FP8; state a wider output",
                *("output.data_type", "input.data_type", "all_algos"),
            )
        db = Tensor.build((1, y.shape[1], *(1 for _ in y.shape[2:])), y.dtype)
        return cls(
            y, db, alpha, beta, usual_sum_type(y) if compute_dtype is None else compute_dtype
        )

    @property
    def operands(self) -> dict[str, Tensor]:
        return {"y": self.y}

    @property
    def result(self) -> Tensor:
        return self.db

    @property
    def terms(self) -> int:
        """In each channel's sum."""
        return self.y.size // self.y.shape[1]

    @property
    def multiply_adds(self) -> int:
        return self.y.size

    @property
    def scaling(self) -> tuple[float, float]:
        return self.alpha, self.beta

    @property
    def special_input(self) -> NonFinite:
        return self.non_finite

    @property
    def traits(self) -> list[str]:
        return [] if self.scaling == (1, 0) else ["scaled"]

    def describe(self) -> str:
        parts = [f"the bias gradient of y {self.y.describe()}"]
        if self.scaling != (1, 0):
            parts.append(f"alpha {self.alpha:g}, beta {self.beta:g}")
        if self.non_finite != "FINITE_ONLY":
            parts.append(self.non_finite)
        return ", ".join([*parts, f"summed in {self.compute_dtype}"])


def usual_sum_type(y: Tensor) -> DType:
    return DOUBLE if y.dtype == DOUBLE else FLOAT
