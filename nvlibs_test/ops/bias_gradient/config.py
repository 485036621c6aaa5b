"""Between a ConvolutionConfig that asks for CONVOLUTION_BWD_BIAS and its problem."""

import dataclasses

from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.core.tensor import Tensor, inherited_layout
from nvlibs_test.ops.bias_gradient.problem import BiasGradientProblem
from nvlibs_test.ops.conv import config as conv
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv import config as fused
from nvlibs_test.ops.operation import Config, Fields
from nvlibs_test.schema import nvlibs_test_pb2 as pb


def matches(config: Config) -> bool:
    return config.all_algos == pb.CONVOLUTION_BWD_BIAS


def read(config: Config) -> list[BiasGradientProblem]:
    """Of the convolution, only its output matters. `bias: true` may be stated, and adds nothing."""
    if config.activation != pb.NO_ACTIVATION or config.HasField("quantization"):
        raise InvalidProblem(
            "activation and quantization are forward only, but the config asks for bwd_bias",
            "all_algos",
        )
    for field in fused.own_fields(config):
        raise InvalidProblem(f"{field} is forward only, but the config asks for bwd_bias", field)
    p = conv.read_forward(config)
    if p.special_data != "ORDINARY_DATA":
        raise InvalidProblem("special_data is not for the bias gradient", "special_data")
    plain = BiasGradientProblem.build(
        p.y, alpha=p.alpha, beta=p.beta, compute_dtype=p.compute_dtype
    )
    return [dataclasses.replace(plain, non_finite=p.non_finite, may_saturate=p.may_saturate)]


def write(p: BiasGradientProblem) -> Fields:
    """As the simplest convolution with that output: one input channel and a filter of one tap."""
    batch, channels, *sizes = p.y.shape
    layout = inherited_layout(p.y)
    simplest = ConvProblem.build(
        Tensor.build((batch, 1, *sizes), p.y.dtype, layout),
        Tensor.build((channels, 1, *(1 for _ in sizes)), p.y.dtype, layout),
        y_layout=p.y.strides if p.y.layout == "strided" else p.y.layout,
        flip=True,  # The format's default, so that it is not written.
        alpha=p.alpha,
        beta=p.beta,
        compute_dtype=p.compute_dtype,
    )
    simplest = dataclasses.replace(simplest, y=p.y)  # With its offset.
    simplest = simplest.with_special(p.non_finite, may_saturate=p.may_saturate)
    return {**conv.write(simplest), "all_algos": "CONVOLUTION_BWD_BIAS"}
