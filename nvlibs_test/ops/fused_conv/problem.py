"""A forward convolution followed by a bias, a residual and an activation."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from nvlibs_test.core.arrays import Array
from nvlibs_test.core.case_data import NonFinite
from nvlibs_test.core.element_types import FLOAT, FORMATS, DType, is_integer
from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.core.problem import Problem
from nvlibs_test.core.tensor import Tensor, shape_text
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.activations import (
    DEFAULT_SLOPE,
    Activation,
    ActivationFunction,
)

# Names in `Problem.extensions`.
MORE_ACTIVATIONS, RESIDUAL = "more_activations", "residual"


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
    """y = activation(alpha * convolution + beta * old y + bias + residual).

    With `residual_last` the residual is added after the activation. It and the bias have y's type.
    """

    operation = "fused_conv"

    activation_slope: float = DEFAULT_SLOPE  # Of LEAKY_RELU. Exactly a float32.
    gelu_tanh: bool = False
    residual: Tensor | None = None
    residual_last: bool = False
    residual_is_input: bool = False  # Then `residual` is x, and no operand of its own.

    @classmethod
    def build(
        cls,
        conv: ConvProblem,
        *,
        bias: bool = False,
        activation: Activation = "NO_ACTIVATION",
        activation_slope: float | None = None,
        gelu_tanh: bool = False,
        residual: Tensor | None = None,
        residual_last: bool = False,
        residual_is_input: bool = False,
    ) -> "FusedConvProblem":
        """Raises InvalidProblem."""
        if residual_is_input:
            residual = conv.x
        _check_parameters(activation, activation_slope, gelu_tanh)
        if residual_last and not residual:
            raise InvalidProblem(
                "residual_last needs a residual; add residual {} or residual_is_input: true",
                "residual_last",
            )
        require_forward(conv, "a residual is" if residual else "bias and activation are")
        if is_integer(conv.x.dtype):
            raise InvalidProblem("an integer convolution is a quantized one", "input.data_type")
        if conv.special_data in ("SUBNORMALS", "OVERFLOW"):
            raise InvalidProblem(
                f"special_data: {conv.special_data} is for a convolution with nothing fused to it",
                "special_data",
            )
        if not bias and not residual and activation == "NO_ACTIVATION":
            raise InvalidProblem(
                "a fused convolution needs a bias, a residual or an activation", "bias"
            )
        if residual:
            _check_residual(residual, conv.y, residual_is_input)
        return cls(
            conv,
            bias_tensor(conv, conv.y.dtype) if bias else None,
            activation,
            DEFAULT_SLOPE if activation_slope is None else float(np.float32(activation_slope)),
            gelu_tanh,
            residual,
            residual_last and activation != "NO_ACTIVATION",
            residual_is_input,
        )

    @property
    def is_bias_only(self) -> bool:
        return self.activation == "NO_ACTIVATION" and not self.residual

    @property
    def activation_function(self) -> ActivationFunction:
        return ActivationFunction(self.activation, self.activation_slope, self.gelu_tanh)

    @property
    def residual_name(self) -> str:
        """The operand that holds the residual, if there is one."""
        return "x" if self.residual_is_input else "residual"

    @property
    def operands(self) -> dict[str, Tensor]:
        if self.residual and not self.residual_is_input:
            return {**super().operands, "residual": self.residual}
        return super().operands

    @property
    def extensions(self) -> frozenset[str]:
        own = {MORE_ACTIVATIONS: not self.activation_function.is_clamp, RESIDUAL: self.residual}
        return super().extensions | {name for name, is_used in own.items() if is_used}

    @property
    def traits(self) -> list[str]:
        return [*super().traits, "residual"] if self.residual else super().traits

    @property
    def facts(self) -> dict[str, int | str | bool]:
        return {
            **super().facts,
            "residual": bool(self.residual),
            "residual last": self.residual_last,
            "residual is input": self.residual_is_input,
        }

    @property
    def is_always_zero(self) -> bool:
        return super().is_always_zero and not self.residual and self.activation != "SIGMOID"

    def finish(self, values: Array, bias: Array | None, residual: Array | None) -> Array:
        """The result, given alpha * convolution + beta * old y and the operands that it has."""
        if bias is not None:
            values = values + bias
        if residual is None:
            return self.activation_function(values)
        if self.residual_last:
            return self.activation_function(values) + residual
        return self.activation_function(values + residual)

    def without_residual(self) -> "FusedConvProblem":
        return dataclasses.replace(
            self, residual=None, residual_last=False, residual_is_input=False
        )

    def describe(self) -> str:
        parts = [self.conv.describe()]
        if self.bias:
            parts.append(f"{self.bias.dtype} bias")
        if self.activation != "NO_ACTIVATION":
            parts.append(str(self.activation_function))
        if self.residual:
            source = "x" if self.residual_is_input else self.residual.describe()
            is_first = self.activation != "NO_ACTIVATION" and not self.residual_last
            parts.insert(len(parts) - is_first, f"residual {source}")
        return ", ".join(parts)


def _check_parameters(activation: Activation, slope: float | None, gelu_tanh: bool) -> None:
    for field, is_stated, owner in (
        ("activation_slope", slope is not None, "LEAKY_RELU"),
        ("gelu_tanh", gelu_tanh, "GELU"),
    ):
        if is_stated and activation != owner:
            raise InvalidProblem(
                f"{field} is for {owner} only, but the activation is {activation}", field
            )
    if slope is not None and not abs(slope) <= FORMATS[FLOAT].largest:
        raise InvalidProblem("activation_slope must be a finite float", "activation_slope")


def _check_residual(residual: Tensor, y: Tensor, is_input: bool) -> None:
    subject = "the input, as the residual," if is_input else "the residual"
    if residual.shape != y.shape:
        raise InvalidProblem(
            f"{subject} must have the output's shape {shape_text(y.shape)},"
            f" but has {shape_text(residual.shape)}",
            "residual_is_input" if is_input else "residual.dimension",
        )
    if residual.dtype != y.dtype:
        raise InvalidProblem(
            f"{subject} must have the output's type {y.dtype}, but has {residual.dtype}",
            "residual_is_input" if is_input else "residual.data_type",
        )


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
