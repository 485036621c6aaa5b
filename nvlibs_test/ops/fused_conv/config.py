"""Between a ConvolutionConfig with a bias, a residual or an activation and its problem."""

from typing import cast

import numpy as np

from nvlibs_test.core.tensor import Tensor, inherited_layout
from nvlibs_test.ops.conv import config as conv
from nvlibs_test.ops.fused_conv.activations import DEFAULT_SLOPE, Activation
from nvlibs_test.ops.fused_conv.problem import ConvWithEpilogue, FusedConvProblem
from nvlibs_test.ops.operation import Config, Fields
from nvlibs_test.schema import nvlibs_test_pb2 as pb
from nvlibs_test.schema.tensors import read_tensor, tensor_fields


def matches(config: Config) -> bool:
    return config.bias or config.activation != pb.NO_ACTIVATION or bool(own_fields(config))


def own_fields(config: Config) -> list[str]:
    """The stated fields that no other operation has."""
    present = [name for name in ("activation_slope", "residual") if config.HasField(name)]
    switches = ("gelu_tanh", "residual_is_input", "residual_last")
    return present + [name for name in switches if getattr(config, name)]


def read(config: Config) -> list[FusedConvProblem]:
    plain = conv.read_one(config)
    problem = FusedConvProblem.build(
        plain,
        bias=config.bias,
        activation=read_activation(config),
        activation_slope=config.activation_slope if config.HasField("activation_slope") else None,
        gelu_tanh=config.gelu_tanh,
        residual=_read_residual(config, plain.y),
        residual_last=config.residual_last,
        residual_is_input=config.residual_is_input,
    )
    return [problem]


def read_activation(config: Config) -> Activation:
    return cast(Activation, pb.Activation.Name(config.activation))


def _read_residual(config: Config, y: Tensor) -> Tensor | None:
    if not config.HasField("residual"):
        return None
    descriptor = pb.TensorDescriptor()
    descriptor.CopyFrom(config.residual)
    if not descriptor.dimension:
        descriptor.dimension.extend(y.shape)
    return read_tensor(descriptor, "residual", y.dtype, inherited_layout(y))


def write(p: ConvWithEpilogue) -> Fields:
    """The fields that fused and quantized convolutions share."""
    return {
        **conv.write(p.conv),
        "bias": True if p.bias else None,
        "activation": None if p.activation == "NO_ACTIVATION" else p.activation,
    }


def write_fused(p: FusedConvProblem) -> Fields:
    fields = write(p)
    if p.activation_slope != DEFAULT_SLOPE:
        # NumPy prints the shortest text that reads back as the same float32.
        fields["activation_slope"] = str(np.float32(p.activation_slope))
    fields["gelu_tanh"] = p.gelu_tanh or None
    if p.residual_is_input:
        fields["residual_is_input"] = True
    elif p.residual:
        # A format is written even if it is the default, since an empty message would be left out.
        layout = {} if p.residual.layout == "strided" else {"format": f"TENSOR_{p.residual.layout}"}
        fields["residual"] = {**layout, **tensor_fields(p.residual, p.y.dtype, "NCHW")}
    return {**fields, "residual_last": p.residual_last or None}
