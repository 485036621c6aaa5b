"""The mistakes that are common in a bias or an activation, and in the convolution before them."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import cast

from nvlibs_test.core.arrays import Array
from nvlibs_test.numerics.mistakes import Mistake
from nvlibs_test.ops.conv import mistakes as conv
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem


def mistakes(p: FusedConvProblem, arrays: Mapping[str, Array]) -> Iterator[Mistake]:
    if p.bias:
        yield Mistake("the bias is ignored", dataclasses.replace(p, bias=None))
    if p.activation != "NO_ACTIVATION":
        plain = dataclasses.replace(p, activation="NO_ACTIVATION")
        yield Mistake("the activation is ignored", plain)
    for mistake in conv.mistakes(p.conv, arrays):
        fused = dataclasses.replace(p, conv=cast(ConvProblem, mistake.problem))
        yield dataclasses.replace(mistake, problem=fused)
