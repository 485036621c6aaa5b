"""What follows a convolution in one fused kernel, and the operation that the two make.

A reader turns the operators after a convolution into `Step`s. `Epilogue` alone decides which of
them belong to the kernel, and which of those a case can state.
"""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from nvlibs_test.core.element_types import is_integer
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.activations import Activation
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem
from nvlibs_test.ops.quantized_conv.problem import Quantization, QuantizedConvProblem

AnyConvProblem: TypeAlias = ConvProblem | FusedConvProblem | QuantizedConvProblem


@dataclass(frozen=True)
class Step:
    """One operation on a convolution's result."""

    kind: Literal["bias", "residual", "activation"]
    name: str  # What a remark calls it.
    activation: Activation | None = None  # None for an activation that the schema lacks.


# Engines fold an inference-time batch normalization into the filter and the bias, so it is BIAS.
BIAS = Step("bias", "bias")
RESIDUAL = Step("residual", "residual addition")
RELU = Step("activation", "ReLU", "RELU")
RELU6 = Step("activation", "ReLU6", "RELU6")


@dataclass
class Epilogue:
    """The steps of one kernel: biases, then one residual and one activation in either order."""

    bias: bool = False
    activation: Activation = "NO_ACTIVATION"
    lost: list[str] = field(default_factory=list)  # A remark for each step that the case lacks.
    _kinds: set[str] = field(default_factory=set)

    def take(self, step: Step) -> bool:
        """Whether the next step is part of the kernel. If it is, it is kept or else listed."""
        closed_by = {"residual", "activation"} if step.kind == "bias" else {step.kind}
        if self._kinds & closed_by:
            return False
        self._kinds.add(step.kind)
        # A case with a later step but not an earlier one would be a kernel that nothing runs.
        keeps = not self.lost
        if keeps and step.kind == "bias":
            self.bias = True
        elif keeps and step.activation:
            self.activation = step.activation
        else:
            self.lost.append(f"the {step.name} that follows it is dropped")
        return True

    def after(self, conv: ConvProblem, quantization: Quantization | None = None) -> AnyConvProblem:
        """The problem of `conv` with the steps that were kept. Raises InvalidProblem."""
        return with_epilogue(
            conv, bias=self.bias, activation=self.activation, quantization=quantization
        )


def with_epilogue(
    conv: ConvProblem,
    *,
    bias: bool = False,
    activation: Activation = "NO_ACTIVATION",
    quantization: Quantization | None = None,
) -> AnyConvProblem:
    """The quantized, fused or plain problem that these make. Raises InvalidProblem."""
    if quantization or is_integer(conv.x.dtype):
        return QuantizedConvProblem.build(
            conv, bias=bias, activation=activation, quantization=quantization
        )
    if bias or activation != "NO_ACTIVATION":
        return FusedConvProblem.build(conv, bias=bias, activation=activation)
    return conv
