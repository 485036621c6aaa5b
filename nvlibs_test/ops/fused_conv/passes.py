"""The passes that judge a fused convolution: the plain ones, extended.

docs/fused.md explains each.
"""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import cast

from nvlibs_test.core.arrays import Array, convert
from nvlibs_test.core.element_types import DOUBLE
from nvlibs_test.numerics.bounds import DerivedBound
from nvlibs_test.numerics.data import Distribution, Negated, SmallIntegers
from nvlibs_test.numerics.passes import Block, Criteria, Pass
from nvlibs_test.numerics.special import Scaled
from nvlibs_test.ops.conv import passes as conv
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv import bounds
from nvlibs_test.ops.fused_conv.activations import ACTIVATION_RANGES
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem

_INTEGER_TERM = SmallIntegers(4)  # The bias and the residual of an exact pass.
# Sums in steps of 1/8, with a deviation of 3, cover the part of each function that is curved.
_CURVE_STEP, _CURVE_DEVIATION = 1 / 8, 3
_MIN_SPREAD = 4  # In steps. Thinner data would leave most sums empty.


def passes(problem: FusedConvProblem, criteria: Criteria) -> list[Pass]:
    plain = conv.passes(problem.conv, criteria)[0]
    first = _extended(plain, problem, dict(plain.data)["x"])
    if criteria.has_fixed_tolerance:
        return [first]
    bound = bounds.rounding_bound(problem, cast(DerivedBound, plain.bound))
    return [dataclasses.replace(first, bound=bound), *_exact_passes(problem, criteria)]


def _exact_passes(problem: FusedConvProblem, criteria: Criteria) -> Iterator[Pass]:
    function = problem.activation_function
    if function.saturates:
        step = bounds.finest_step(problem)
        # tanh(z) is a sigmoid of 2 z.
        unit = step / 2 if problem.activation == "TANH" else step
        yield from _on_multiples(problem, criteria, unit, spread=1 / step)
        yield from _on_multiples(problem, criteria, 1, spread=math.inf)  # Here exp may overflow.
    else:
        for one in _on_multiples(problem, criteria, 1, _visible_spread(problem)):
            yield one
            if problem.activation != "NO_ACTIVATION":
                yield _mirrored(one, problem)
    if function.is_curved:
        yield from _on_multiples(problem, criteria, _CURVE_STEP, _CURVE_DEVIATION / _CURVE_STEP)


def _visible_spread(problem: FusedConvProblem) -> float:
    """How large a typical sum may be, if an error of 1 in it is to show in the result."""
    if problem.activation_function.is_clamp:
        return ACTIVATION_RANGES[problem.activation][1]  # Wider sums would nearly all be clamped.
    # At four deviations, the function may then err by a half.
    return max(_MIN_SPREAD, 1 / (8 * bounds.function_error(problem)))


def _on_multiples(
    problem: FusedConvProblem, criteria: Criteria, step: float, spread: float
) -> Iterator[Pass]:
    """The activation's argument is an exact multiple of `step`, typically `spread` at most."""
    reserved = _INTEGER_TERM.largest * (bool(problem.bias) + bool(problem.residual))
    for plain in conv.passes(problem.conv, criteria, reserved, spread)[1:]:
        one = _extended(plain, problem, _INTEGER_TERM)
        if step != 1:
            data = tuple((name, d if name == "w" else Scaled(d, step)) for name, d in one.data)
            one = dataclasses.replace(one, data=data, about=f"on multiples of 1/{1 / step:g}")
        if not problem.activation_function.is_clamp:
            bound = bounds.exact_bound(problem, noise=plain.bound.tolerance * step)
            one = dataclasses.replace(one, bound=bound)
        yield one


def _mirrored(one: Pass, problem: FusedConvProblem) -> Pass:
    """The activation hides every negative sum, so each is seen again with its sign changed."""
    kept = "w" if problem.residual_is_input else "x"
    data = tuple((name, d if name == kept else Negated(d)) for name, d in one.data)
    return dataclasses.replace(one, data=data)


def _extended(plain: Pass, problem: FusedConvProblem, added: Distribution) -> Pass:
    problem = dataclasses.replace(problem, conv=cast(ConvProblem, plain.problem))
    data = (*plain.data, ("bias", added), ("residual", added))
    return Pass(plain.name, problem, data, _expected, plain.bound)


def _expected(p: FusedConvProblem, arrays: Mapping[str, Array]) -> Iterator[Block]:
    for block in conv.expected(p.conv, arrays):
        magnitudes = abs(block.values) if block.magnitudes is None else block.magnitudes
        bias = convert(arrays["bias"][:, block.box[1]], DOUBLE) if p.bias else None
        residual = convert(arrays[p.residual_name][block.box], DOUBLE) if p.residual else None
        for term in (bias, residual):
            if term is not None:
                magnitudes = magnitudes + abs(term)
        yield Block(block.box, p.finish(block.values, bias, residual), magnitudes)
