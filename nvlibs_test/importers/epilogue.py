"""What follows a convolution in one fused kernel, and the operation that the two make.

A reader turns the operators after a convolution into `Step`s. `Epilogue` alone decides which of
them belong to the kernel, and which of those a case can state.
"""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from nvlibs_test.core.arrays import Shape
from nvlibs_test.core.element_types import is_integer
from nvlibs_test.core.tensor import Layout, Tensor, inherited_layout
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.activations import Activation, ActivationFunction
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem
from nvlibs_test.ops.quantized_conv.problem import Quantization, QuantizedConvProblem

AnyConvProblem: TypeAlias = ConvProblem | FusedConvProblem | QuantizedConvProblem


@dataclass(frozen=True)
class Addend:
    """What a residual addition adds."""

    is_input: bool = False  # Whether it is the convolution's own input.
    layout: Layout | Shape | None = None  # None if it is laid out as the output is.


@dataclass(frozen=True)
class Step:
    """One operation on a convolution's result."""

    kind: Literal["scale", "bias", "residual", "activation"]
    name: str  # What a remark calls it.
    activation: ActivationFunction | None = None  # None for an activation that the schema lacks.
    addend: Addend | None = None  # None for a residual that no case can state.


def residual(addend: Addend | None) -> Step:
    return Step("residual", "residual addition", addend=addend)


# Engines fold an inference-time batch normalization into the filter and the bias, so it is BIAS.
BIAS = Step("bias", "bias")
SCALE = Step("scale", "scale")  # It is folded into the filter, and so leaves the case as it is.
RELU = Step("activation", "ReLU", ActivationFunction("RELU"))
RELU6 = Step("activation", "ReLU6", ActivationFunction("RELU6"))
_NO_ACTIVATION = ActivationFunction("NO_ACTIVATION")


def arithmetic_step(
    name: str, shape: Shape, other: Shape, channel_axis: int, addend: Addend | None
) -> Step | None:
    """The step that combines a result of this shape with another operand, if it is one.

    `name` is add, sub, mul or div, and a divisor is the other operand. `addend` describes that
    operand, in case it has the result's shape.
    """
    other = (1,) * (len(shape) - len(other)) + other
    if len(other) != len(shape) or any(n not in (1, size) for n, size in zip(other, shape)):
        return None
    if all(n == 1 for axis, n in enumerate(other) if axis != channel_axis % len(shape)):
        return BIAS if name in ("add", "sub") else SCALE
    return residual(addend if other == shape else None) if name == "add" else None


@dataclass
class Epilogue:
    """One kernel's steps: scales and biases, then a residual and an activation in either order."""

    integers: bool = False  # Then a case can state only a bias and a clamp.
    bias: bool = False
    activation: ActivationFunction = _NO_ACTIVATION
    addend: Addend | None = None
    residual_last: bool = False
    lost: list[str] = field(default_factory=list)  # A remark for each step that the case lacks.
    _kinds: set[str] = field(default_factory=set)

    def take(self, step: Step) -> bool:
        """Whether the next step is part of the kernel. If it is, it is kept or else listed."""
        is_folded = step.kind in ("scale", "bias")
        if self._kinds & ({"residual", "activation"} if is_folded else {step.kind}):
            return False
        if step.kind == "scale":
            return not self.integers
        self._kinds.add(step.kind)
        # A case with a later step but not an earlier one would be a kernel that nothing runs.
        keeps = not self.lost
        if keeps and step.kind == "bias":
            self.bias = True
        elif keeps and step.activation and (step.activation.is_clamp or not self.integers):
            self.activation = step.activation
        elif keeps and step.addend and not self.integers:
            self.addend, self.residual_last = step.addend, "activation" in self._kinds
        else:
            self.lost.append(f"the {step.name} that follows it is dropped")
        return True

    @property
    def suits_integers(self) -> bool:
        """Whether an integer case can state every step."""
        return self.activation.is_clamp and not self.addend and not self.lost

    def after(self, conv: ConvProblem, quantization: Quantization | None = None) -> AnyConvProblem:
        """The problem of `conv` with the steps that were kept. Raises InvalidProblem."""
        function, addend, y = self.activation, self.addend, conv.y
        if function.is_clamp and not addend:
            return with_epilogue(
                conv, bias=self.bias, activation=function.name, quantization=quantization
            )
        tensor = None
        if addend:
            layout = addend.layout or inherited_layout(y)
            tensor = Tensor.build(y.shape, y.dtype, layout, "residual")
        fits_input = (conv.x.shape, conv.x.dtype) == (y.shape, y.dtype)
        return FusedConvProblem.build(
            conv,
            bias=self.bias,
            activation=function.name,
            activation_slope=function.slope if function.name == "LEAKY_RELU" else None,
            gelu_tanh=function.gelu_tanh,
            residual=tensor,
            residual_last=self.residual_last,
            residual_is_input=bool(addend and addend.is_input and fits_input),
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
