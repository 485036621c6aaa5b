"""The passes that judge a bias gradient: the two of a convolution, for a sum with no products."""

import dataclasses
import math
from collections.abc import Iterator, Mapping

from nvlibs_test.core.arrays import Array, boxes, convert, module_of
from nvlibs_test.core.backend import Algorithm
from nvlibs_test.core.element_types import DOUBLE, FORMATS, weakest
from nvlibs_test.core.emulation import ALPHA_BETA
from nvlibs_test.numerics.bounds import EXACT_DEVIATIONS, EqualBound, ExactBound, Summation
from nvlibs_test.numerics.data import Distribution, SmallIntegers, Uniform
from nvlibs_test.numerics.passes import Block, Criteria, Fills, Pass
from nvlibs_test.numerics.special import Allowed, Marked, Policy, kinds_of
from nvlibs_test.numerics.upstream import UpstreamBound, default_tolerance
from nvlibs_test.ops.bias_gradient.problem import BiasGradientProblem

_SUMMED_AT_ONCE = 1 << 22  # Elements, so that y is never held whole in float64.
_OLD_RESULT = SmallIntegers(2)


def passes(problem: BiasGradientProblem, criteria: Criteria) -> list[Pass]:
    return [*_ordinary_passes(problem, criteria), *_non_finite_passes(problem, criteria.algorithm)]


def _non_finite_passes(problem: BiasGradientProblem, algorithm: Algorithm) -> Iterator[Pass]:
    scaled = dataclasses.replace(problem, alpha=problem.alpha or 2)
    for kind, values in kinds_of(problem.non_finite, problem.y.dtype).items():
        exact = _exact_pass(scaled, summation(problem, algorithm))
        (_, plain), *old = exact.data
        data = (("y", Marked.reaching(plain, values, 1 / problem.db.size)), *old)
        stored = _NonFiniteResult(Policy.of(algorithm.numerics, problem.may_saturate))
        about = f"with {kind} in the output gradient"
        yield Pass("exact", exact.problem, data, stored, EqualBound(), about, special=True)


@dataclasses.dataclass(frozen=True)
class _NonFiniteResult:
    policy: Policy

    def __call__(self, p: BiasGradientProblem, arrays: Mapping[str, Array]) -> Iterator[Block]:
        for box, values, _, _ in expected(p, arrays):
            yield Allowed.of(box, values, self.policy).stored(p.db.dtype, self.policy)


def _ordinary_passes(problem: BiasGradientProblem, criteria: Criteria) -> list[Pass]:
    data, dtype = criteria.uniform, problem.y.dtype
    fills = _fills(problem, data, data)
    if criteria.has_fixed_tolerance:
        tolerance = default_tolerance(dtype) if criteria.tolerance is None else criteria.tolerance
        return [Pass("tolerance", problem, fills, expected, UpstreamBound(tolerance, dtype))]
    sums = summation(problem, criteria.algorithm)
    bound = sums.bound(_as_factors(data), problem.alpha, problem.beta)
    result = [Pass("rounding", problem, fills, expected, bound), _exact_pass(problem, sums)]
    if problem.scaling == (0, 0):  # Zeros are the right result, so one more pass must show a sum.
        result.append(_exact_pass(dataclasses.replace(problem, alpha=2), sums))
    return result


def summation(problem: BiasGradientProblem, algorithm: Algorithm) -> Summation:
    """Partial sums may be declared to be stored in y's type, but in none that is narrower."""
    own, compute = FORMATS[problem.y.dtype], FORMATS[problem.compute_dtype]
    declared = algorithm.numerics.partial_sums
    stored = [FORMATS[declared]] if declared and FORMATS[declared].holds(own) else []
    return Summation(
        terms=problem.terms,
        operands=own,
        narrowed=None if compute.holds(own) else compute,
        accumulator=weakest(compute, *stored),
        output=own,
        truncates=algorithm.numerics.truncates,
        rounds_before_scaling=ALPHA_BETA in algorithm.emulated
        or algorithm.numerics.rounds_before_alpha,
        truncates_result=algorithm.numerics.truncates_result,
    )


def _as_factors(data: Uniform) -> Uniform:
    """Data whose products have the mean and the size that `data` itself has.

    The bound is derived for a sum of products, and it depends on nothing else about them.
    """
    mean = math.sqrt(abs(data.mean))
    half_width = math.sqrt(3 * max(0, data.rms - abs(data.mean)))
    return Uniform(mean - half_width, mean + half_width)


def _exact_pass(problem: BiasGradientProblem, sums: Summation) -> Pass:
    """The densest small integers whose sums stay exact."""
    alpha = problem.alpha if problem.alpha in (0, 1) else math.copysign(2, problem.alpha)
    beta = problem.beta if problem.beta in (0, 1) else math.copysign(4, problem.beta)
    room = weakest(sums.accumulator, sums.output).whole_numbers - abs(beta) * _OLD_RESULT.largest
    deviation = room / max(1, abs(alpha)) / EXACT_DEVIATIONS
    for largest in (4, 2, 1):
        density = (deviation / SmallIntegers(largest).rms) ** 2 / problem.terms
        if density >= 1:
            break
    exact = dataclasses.replace(problem, alpha=alpha, beta=beta)
    y = SmallIntegers(largest, min(1.0, density), keeps_ends=True)
    return Pass("exact", exact, _fills(exact, y, _OLD_RESULT), expected, ExactBound())


def _fills(problem: BiasGradientProblem, y: Distribution, old: Distribution) -> Fills:
    return (("y", y), ("db", old)) if problem.beta else (("y", y),)


def expected(problem: BiasGradientProblem, arrays: Mapping[str, Array]) -> Iterator[Block]:
    y = arrays["y"]
    sums = module_of(y).zeros(problem.db.shape, DOUBLE)
    for box in boxes(y.shape, _SUMMED_AT_ONCE):
        sums[:, box[1]] += convert(y[box], DOUBLE).sum((0, *range(2, y.ndim)), keepdims=True)
    sums *= problem.alpha
    whole = tuple(slice(0, size) for size in problem.db.shape)
    if problem.beta:
        old = problem.beta * convert(arrays["db"], DOUBLE)
        yield Block(whole, sums + old, abs(sums) + abs(old))
    else:
        yield Block(whole, sums)
