"""A forward convolution followed by a bias and an activation."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

from nvlibs_test.core.case_data import NonFinite
from nvlibs_test.core.element_types import DType, is_integer
from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.core.problem import Problem
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.conv.problem import ConvProblem

Activation: TypeAlias = Literal["NO_ACTIVATION", "RELU", "RELU6"]

# Each activation clamps to a range.
ACTIVATION_RANGES: dict[Activation, tuple[float, float]] = {
    "NO_ACTIVATION": (-math.inf, math.inf),
    "RELU": (0, math.inf),
    "RELU6": (0, 6),
}


@dataclass(frozen=True)
class ConvWithEpilogue(Problem):
    """What fused and quantized convolutions share. The geometry and the types are `conv`'s."""

    conv: ConvProblem
    bias: Tensor | None  # One value per output channel, shaped 1, K, 1... to broadcast against y.
    activation: Activation

    @property
    def direction(self) -> str:
        return "fwd"

    @property
    def x(self) -> Tensor:
        return self.conv.x

    @property
    def w(self) -> Tensor:
        return self.conv.w

    @property
    def y(self) -> Tensor:
        return self.conv.y

    @property
    def groups(self) -> int:
        return self.conv.groups

    @property
    def operands(self) -> dict[str, Tensor]:
        return {**self.conv.operands, **({"bias": self.bias} if self.bias else {})}

    @property
    def result_name(self) -> str:
        return "y"

    @property
    def result(self) -> Tensor:
        return self.conv.y

    @property
    def multiply_adds(self) -> int:
        return self.conv.multiply_adds

    @property
    def extensions(self) -> frozenset[str]:
        return self.conv.extensions

    @property
    def traits(self) -> list[str]:
        return [*self.conv.traits, "bias"] if self.bias else self.conv.traits

    @property
    def facts(self) -> dict[str, int | str | bool]:
        epilogue: dict[str, int | str] = {"bias": bool(self.bias), "activation": self.activation}
        return {**self.conv.facts, "operation": self.operation, **epilogue}

    @property
    def special_input(self) -> NonFinite:
        return self.conv.non_finite

    @property
    def scaling(self) -> tuple[float, float]:
        return self.conv.scaling

    @property
    def is_always_zero(self) -> bool:
        return self.conv.is_always_zero and not self.bias

    @property
    def unfolded_elements(self) -> int:
        return self.conv.unfolded_elements

    @property
    def host_effort(self) -> float:
        return self.conv.host_effort

    @property
    def result_groups(self) -> tuple[int, int]:
        return self.conv.result_groups

    def describe(self) -> str:
        bias = [f"{self.bias.dtype} bias"] if self.bias else []
        activation = [] if self.activation == "NO_ACTIVATION" else [self.activation]
        return ", ".join([self.conv.describe(), *bias, *activation])


@dataclass(frozen=True)
class FusedConvProblem(ConvWithEpilogue):
    """y = activation(alpha * convolution + beta * old y + bias), with the bias in y's type."""

    operation = "fused_conv"

    @classmethod
    def build(
        cls, conv: ConvProblem, *, bias: bool = False, activation: Activation = "NO_ACTIVATION"
    ) -> "FusedConvProblem":
        """Raises InvalidProblem."""
        require_forward(conv, "bias and activation are")
        if is_integer(conv.x.dtype):
            raise InvalidProblem("an integer convolution is a quantized one", "input.data_type")
        if conv.special_data in ("SUBNORMALS", "OVERFLOW"):
            raise InvalidProblem(
                f"special_data: {conv.special_data} is for a convolution with nothing fused to it",
                "special_data",
            )
        if not bias and activation == "NO_ACTIVATION":
            raise InvalidProblem("a fused convolution needs a bias or an activation", "bias")
        return cls(conv, bias_tensor(conv, conv.y.dtype) if bias else None, activation)

    @property
    def is_bias_only(self) -> bool:
        return self.activation == "NO_ACTIVATION"


def bias_tensor(conv: ConvProblem, dtype: DType) -> Tensor:
    return Tensor.build((1, conv.y.shape[1], *(1 for _ in conv.stride)), dtype)


def require_forward(conv: ConvProblem, subject: str) -> None:
    if conv.direction != "fwd":
        raise InvalidProblem(
            f"{subject} forward only, but the config asks for {conv.direction}",
            f"{conv.direction}_algo",
            "all_algos",
            "find_algo",
        )
