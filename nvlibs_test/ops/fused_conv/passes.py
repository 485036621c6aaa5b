"""The passes that judge a convolution with a bias and an activation: the plain ones, extended.

An activation never stretches an error, so the bound on its argument holds for its result.
"""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import cast

from nvlibs_test.core.arrays import Array, convert
from nvlibs_test.core.element_types import DOUBLE
from nvlibs_test.numerics.data import Distribution, Negated, SmallIntegers
from nvlibs_test.numerics.passes import Block, Criteria, Pass
from nvlibs_test.ops.conv import passes as conv
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.problem import ACTIVATION_RANGES, FusedConvProblem

_INTEGER_BIAS = SmallIntegers(4)


def passes(problem: FusedConvProblem, criteria: Criteria) -> list[Pass]:
    floor, ceiling = ACTIVATION_RANGES[problem.activation]
    first, *exact = conv.passes(
        problem.conv,
        criteria,
        reserved=_INTEGER_BIAS.largest if problem.bias else 0,
        spread=ceiling,  # Wider sums would nearly all be clamped.
    )
    result = [_extended(first, problem, dict(first.data)["x"])]
    for plain in exact:
        result.append(extended := _extended(plain, problem, _INTEGER_BIAS))
        if floor > -math.inf:
            # The activation hides every negative sum, so each is seen again with its sign changed.
            data = tuple((n, d if n == "x" else Negated(d)) for n, d in extended.data)
            result.append(dataclasses.replace(extended, data=data))
    return result


def _extended(plain: Pass, problem: FusedConvProblem, bias: Distribution) -> Pass:
    problem = dataclasses.replace(problem, conv=cast(ConvProblem, plain.problem))
    return Pass(plain.name, problem, (*plain.data, ("bias", bias)), _expected, plain.bound)


def _expected(problem: FusedConvProblem, arrays: Mapping[str, Array]) -> Iterator[Block]:
    for block in conv.expected(problem.conv, arrays):
        values = block.values
        magnitudes = abs(values) if block.magnitudes is None else block.magnitudes
        if problem.bias:
            bias = convert(arrays["bias"][:, block.box[1]], DOUBLE)
            values, magnitudes = values + bias, magnitudes + abs(bias)
        yield Block(block.box, values.clip(*ACTIVATION_RANGES[problem.activation]), magnitudes)
