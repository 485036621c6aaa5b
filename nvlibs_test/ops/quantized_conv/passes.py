"""The passes that judge an integer convolution. docs/quantized.md explains each."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from nvlibs_test.core.arrays import Array, convert, module_of
from nvlibs_test.core.backend import Requantization
from nvlibs_test.core.element_types import DOUBLE, FLOAT, FORMATS, INT32
from nvlibs_test.numerics.bounds import DerivedBound, ExactBound
from nvlibs_test.numerics.passes import Block, Bound, Criteria, Pass
from nvlibs_test.numerics.upstream import UpstreamBound
from nvlibs_test.ops.fused_conv.activations import ACTIVATION_RANGES
from nvlibs_test.ops.quantized_conv.data import Fills, fitted_fills, stated_fills, widest_fills
from nvlibs_test.ops.quantized_conv.problem import QuantizedConvProblem
from nvlibs_test.ops.quantized_conv.reference import (
    integer_sums,
    multipliers,
    round_in_two_steps,
    round_once,
)

# What scaling in float32 may lose, in any order: two roundings in the multiplier, three in a bias
# that is passed as a float, and one each in the conversion, the product and a last sum.
_FLOAT_NOISE = 8 * FORMATS[FLOAT].unit
# Each bit-exact rule: its rounding, and the types of input_scale * filter_scale and its quotient.
_RULES = {
    "once_float32": (round_once, [(FLOAT, FLOAT)]),
    "once_float64": (round_once, [(DOUBLE, DOUBLE)]),
    "two_step_float32": (round_in_two_steps, [(FLOAT, FLOAT)]),
    # LiteRT's uint8 kernels multiply the two scales in float32 before they widen them.
    "two_step_float64": (round_in_two_steps, [(DOUBLE, DOUBLE), (FLOAT, DOUBLE)]),
}


def passes(problem: QuantizedConvProblem, criteria: Criteria) -> list[Pass]:
    bounds = criteria.data.bounds
    rule = criteria.algorithm.numerics.requantization
    if problem.y.dtype == INT32:
        rule = "once_float64"  # Nothing is rounded.
    elif rule and not problem.quantization:
        rule = "once"  # There are no scales to treat differently, and libraries fuse the products.
    expected = _Expected(rule or "once_float64")

    first = stated_fills(problem, bounds) if bounds else fitted_fills(problem)
    if criteria.tolerance is not None:
        fixed = UpstreamBound(criteria.tolerance, problem.y.dtype)
        return [Pass("tolerance", problem, first.data, expected, fixed)]
    result = [Pass("rounding", problem, first.data, expected, _bound(problem, rule, first))]
    later = {"with the sums' signs changed": first.mirrored()} if _hides_a_sign(problem) else {}
    if not bounds and (widest := widest_fills(problem)) != first:
        later["over the operands' whole range"] = widest
    for about, fills in later.items():
        bound = _bound(problem, rule, fills)
        result.append(Pass("exact", problem, fills.data, expected, bound, about))
    return result


def _hides_a_sign(problem: QuantizedConvProblem) -> bool:
    """Whether most sums of one sign are clamped."""
    least, greatest = problem.steps
    return problem.activation != "NO_ACTIVATION" or min(-least, greatest) < (greatest - least) / 4


def _bound(problem: QuantizedConvProblem, rule: Requantization | None, fills: Fills) -> Bound:
    if problem.y.dtype != FLOAT:
        return ExactBound(0.0 if rule else 1.0, may_overflow=fills.may_overflow)
    limits = FORMATS[FLOAT]
    largest = 0.0 if fills.may_overflow else limits.largest
    return DerivedBound(_FLOAT_NOISE, 2 * limits.tiny / _FLOAT_NOISE, False, largest)


@dataclass(frozen=True)
class _Expected:
    """Equal for algorithms with the same rounding rule, so that they share one reference."""

    rule: Requantization

    def __call__(self, p: QuantizedConvProblem, arrays: Mapping[str, Array]) -> Iterator[Block]:
        xp, zero = module_of(arrays["x"]), p.zero_points[2]
        exact = xp.asarray(multipliers(p, DOUBLE, DOUBLE))
        for box, sums in integer_sums(p, arrays):
            channels = (slice(None), box[1])
            bias = convert(arrays["bias"][channels], DOUBLE) if p.bias else 0.0
            if p.quantization and self.rule != "once":
                least, greatest = self._rounded(p, sums + bias, channels)
            else:
                # A bias counts in units of the sum with quantization, and of the output without.
                terms = [sums * exact[channels], bias * exact[channels] if p.quantization else bias]
                if p.conv.beta:
                    terms.append(p.conv.beta * convert(arrays["y"][box], DOUBLE))
                values, magnitudes = sum(terms), sum(map(abs, terms))
                if p.y.dtype == FLOAT:
                    clamped = xp.clip(values, *ACTIVATION_RANGES[p.activation])
                    yield Block(box, clamped, magnitudes)
                    continue
                least = greatest = xp.rint(values)
                # At a tie, or within float32's error of one, either neighbour is right.
                if self.rule == "once":
                    noise = _FLOAT_NOISE * (magnitudes + abs(zero))
                    least, greatest = xp.ceil(values - noise - 0.5), xp.floor(values + noise + 0.5)
            floor, ceilings = p.steps[0], _ceilings(p)
            yield Block.between(
                box, least.clip(floor, ceilings[0]) + zero, greatest.clip(floor, ceilings[1]) + zero
            )

    def _rounded(
        self, p: QuantizedConvProblem, sums: Array, channels: tuple[slice, slice]
    ) -> tuple[Array, Array]:
        rounding, variants = _RULES[self.rule]
        results = [rounding(sums, multipliers(p, *types)[channels]) for types in variants]
        xp = module_of(sums)
        return xp.minimum(results[0], results[-1]), xp.maximum(results[0], results[-1])


def _ceilings(p: QuantizedConvProblem) -> tuple[float, float]:
    """The output's greatest value. There are two where RELU6's limit lies halfway between them."""
    room = np.iinfo(p.y.dtype).max - p.zero_points[2]
    limit = min(p.activation_range[1], room)
    noise = _FLOAT_NOISE * limit if limit < room else 0
    return math.ceil(limit - noise - 0.5), math.floor(limit + noise + 0.5)
