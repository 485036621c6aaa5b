"""The mistakes that are common in an epilogue, and in the convolution before it."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import cast

from nvlibs_test.core.arrays import Array
from nvlibs_test.numerics.mistakes import Mistake
from nvlibs_test.ops.conv import mistakes as conv
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.activations import DEFAULT_SLOPE
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem


def mistakes(p: FusedConvProblem, arrays: Mapping[str, Array]) -> Iterator[Mistake]:
    if p.bias:
        yield Mistake("the bias is ignored", dataclasses.replace(p, bias=None))
    if p.activation != "NO_ACTIVATION":
        plain = dataclasses.replace(p, activation="NO_ACTIVATION", gelu_tanh=False)
        yield Mistake("the activation is ignored", plain)
    if p.activation == "GELU":
        form = "defined by erf" if p.gelu_tanh else "approximated by tanh"
        yield Mistake(f"GELU is {form}", dataclasses.replace(p, gelu_tanh=not p.gelu_tanh))
    if p.activation == "LEAKY_RELU":
        for slope in (0, DEFAULT_SLOPE):
            other = dataclasses.replace(p, activation_slope=slope)
            yield Mistake(f"the slope is {slope:g}", other)
    if p.residual:
        yield Mistake("the residual is ignored", p.without_residual())
        order = "before" if p.residual_last else "after"
        other = dataclasses.replace(p, residual_last=not p.residual_last)
        yield Mistake(f"the residual is added {order} the activation", other)
    for mistake in conv.mistakes(p.conv, arrays):
        fused = dataclasses.replace(p, conv=cast(ConvProblem, mistake.problem))
        yield dataclasses.replace(mistake, problem=fused)
