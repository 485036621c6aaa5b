"""Between a ConvolutionConfig with a bias or an activation and its problem."""

from typing import cast

from nvlibs_test.ops.conv import config as conv
from nvlibs_test.ops.fused_conv.problem import Activation, ConvWithEpilogue, FusedConvProblem
from nvlibs_test.ops.operation import Config, Fields
from nvlibs_test.schema import nvlibs_test_pb2 as pb


def matches(config: Config) -> bool:
    return config.bias or config.activation != pb.NO_ACTIVATION


def read(config: Config) -> list[FusedConvProblem]:
    plain, activation = conv.read_one(config), read_activation(config)
    return [FusedConvProblem.build(plain, bias=config.bias, activation=activation)]


def read_activation(config: Config) -> Activation:
    return cast(Activation, pb.Activation.Name(config.activation))


def write(p: ConvWithEpilogue) -> Fields:
    return {
        **conv.write(p.conv),
        "bias": True if p.bias else None,
        "activation": None if p.activation == "NO_ACTIVATION" else p.activation,
    }
