"""Chooses the operation for a convolution that an importer has found."""

from typing import TypeAlias

from nvlibs_test.core.element_types import is_integer
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.problem import Activation, FusedConvProblem
from nvlibs_test.ops.quantized_conv.problem import Quantization, QuantizedConvProblem

AnyConvProblem: TypeAlias = ConvProblem | FusedConvProblem | QuantizedConvProblem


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
