"""The passes that judge a floating-point convolution."""

import dataclasses
import math
from collections.abc import Iterator, Mapping

import numpy as np

from nvlibs_test.core.arrays import Array, convert
from nvlibs_test.core.backend import Algorithm, Numerics, Transform
from nvlibs_test.core.element_types import DOUBLE, FLOAT, FORMATS, DType, Format, is_fp8, weakest
from nvlibs_test.core.emulation import ALPHA_BETA
from nvlibs_test.numerics.bounds import EXACT_DEVIATIONS, ExactBound, Summation
from nvlibs_test.numerics.data import Distribution, SmallIntegers
from nvlibs_test.numerics.fp8 import BEFORE_ROUNDING
from nvlibs_test.numerics.passes import Block, Criteria, Fills, Pass
from nvlibs_test.numerics.upstream import UpstreamBound, upstream_tolerance
from nvlibs_test.ops.conv import freivalds
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.conv.reference import convolve

# Every transform doubles the allowance, and Winograd multiplies it again on each axis.
# tools/benchmarks/calibrate.py measures the margin that this leaves.
_TRANSFORM_GAIN = 2.0
_WINOGRAD_GAINS: dict[Transform, float] = {
    "winograd_4x4": 1.3,
    "winograd_6x6": 4.5,
    "winograd_13x13": 110.0,
}
_FFT_TERMS = 16  # The butterflies round about as much as a sum this long.
_LARGEST_OPERAND = 4
_OLD_RESULT = SmallIntegers(2)
_ROUNDS_TO_IT = 0.499


def passes(
    problem: ConvProblem, criteria: Criteria, reserved: float = 0, spread: float = math.inf
) -> list[Pass]:
    """The exact pass leaves room to add `reserved`, and keeps a typical sum within `spread`."""
    data, algorithm = criteria.uniform, criteria.algorithm
    fills = _fills(problem, data, data, data)
    if criteria.has_fixed_tolerance:
        tolerance = criteria.tolerance
        if tolerance is None:
            tolerance = upstream_tolerance(algorithm.name, problem.w.dtype, problem.math_type)
        fixed = UpstreamBound(tolerance, problem.result.dtype)
        return [Pass("tolerance", problem, fills, expected, fixed)]
    sums = summation(problem, algorithm)
    bound = sums.bound(data, problem.alpha, problem.beta)
    rounding = Pass("rounding", problem, fills, expected, bound)
    exact = _exact_pass(problem, sums, reserved, spread)
    # With alpha 0 a result of zeros is right, so one more pass makes the kernel show a real sum.
    if not (problem.alpha or problem.beta):
        exact += _exact_pass(dataclasses.replace(problem, alpha=2), sums, reserved, spread)
    return [rounding, *exact]


def summation(problem: ConvProblem, algorithm: Algorithm) -> Summation:
    """The arithmetic that an algorithm declares, as far as the case permits it."""
    numerics = algorithm.numerics
    operands = [FORMATS[tensor.dtype] for tensor in problem.operands.values()]
    compute = FORMATS[problem.compute_dtype]
    narrowings = [] if all(map(compute.holds, operands)) else [compute]
    if declared := _permitted_inputs(problem, numerics, weakest(*operands)):
        lossless = not numerics.transform and all(map(declared.holds, operands))
        narrowings += [] if lossless else [declared]
    stored = [FORMATS[numerics.partial_sums]] if numerics.partial_sums else []
    # Declared partial sums count only if they are in one of the case's own types.
    if problem.math_type != "TENSOR_OP_MATH_ALLOW_CONVERSION":
        own = weakest(*operands, FORMATS[problem.result.dtype])
        stored = [declared for declared in stored if declared.holds(own)]
    sums = Summation(
        terms=_terms(problem, numerics.transform),
        operands=weakest(*operands),
        narrowed=weakest(*narrowings) if narrowings else None,
        accumulator=weakest(compute, *stored),
        output=BEFORE_ROUNDING if is_fp8(problem.result.dtype) else FORMATS[problem.result.dtype],
        truncates=numerics.truncates and problem.math_type != "FMA_MATH",
        gain=_gain(problem, numerics.transform),
        rounds_before_scaling=ALPHA_BETA in algorithm.emulated or numerics.rounds_before_alpha,
        truncates_result=numerics.truncates_result,
        without_tensor_cores=problem.math_type == "FMA_MATH",
    )
    return sums.flushing() if numerics.flushes_subnormals else sums


def _permitted_inputs(problem: ConvProblem, numerics: Numerics, own: Format) -> Format | None:
    if numerics.inputs is None:
        return None
    declared = FORMATS[numerics.inputs]
    if declared.holds(own) or problem.math_type == "TENSOR_OP_MATH_ALLOW_CONVERSION":
        return declared
    return FORMATS["tf32"] if own == FORMATS[FLOAT] and problem.math_type != "FMA_MATH" else None


def longest_sum(problem: ConvProblem) -> int:
    """The most products in one element's direct sum."""
    return _terms(problem, None)


def _terms(problem: ConvProblem, transform: Transform | None) -> int:
    """The most products in one element's sum. A transform also sums those with padding."""
    problem = problem.ordinary
    extra = _FFT_TERMS if transform == "fft" else 0
    if problem.direction == "bwd_filter":
        reads = (
            axis.outputs if transform else min(axis.outputs, -(-axis.size // axis.stride))
            for axis in problem.axes
        )
        return problem.x.shape[0] * math.prod(reads) + extra
    if problem.direction == "fwd":
        channels = problem.w.shape[1]
        limits = [-(-axis.size // axis.dilation) for axis in problem.axes]
    else:
        channels = problem.w.shape[0] // problem.groups
        limits = [
            min(axis.outputs, -(-axis.taps * math.gcd(axis.stride, axis.dilation) // axis.stride))
            for axis in problem.axes
        ]
    taps = problem.w.shape[2:]
    return channels * math.prod(taps if transform else map(min, taps, limits)) + extra


def _gain(problem: ConvProblem, transform: Transform | None) -> float | None:
    if transform is None:
        return None
    axes = sum(taps > 1 for taps in problem.w.shape[2:])
    return _TRANSFORM_GAIN * _WINOGRAD_GAINS.get(transform, 1) ** axes


def _exact_pass(
    problem: ConvProblem, sums: Summation, reserved: float, spread: float
) -> list[Pass]:
    """A pass on the densest integers whose sums stay exact.

    There is none if Winograd or FFT would err even on the sparsest.
    """
    alpha = problem.alpha if problem.alpha in (0, 1) else math.copysign(2, problem.alpha)
    beta = problem.beta if problem.beta in (0, 1) else math.copysign(4, problem.beta)
    # Float is in the list because the reference of this pass sums in it.
    room = weakest(sums.accumulator, sums.output, FORMATS[FLOAT]).whole_numbers
    room = (room - reserved - abs(beta) * _OLD_RESULT.largest) / max(1, abs(alpha))
    if is_fp8(problem.result.dtype):  # Most sums should be where an error of 1 still shows.
        spread = min(spread, FORMATS[problem.result.dtype].whole_numbers / 2)
    deviation = min(room / EXACT_DEVIATIONS, spread / max(1, abs(alpha)))
    if sums.gain:  # A transform's error goes with the typical sum, not with the element's own.
        deviation = min(deviation, _ROUNDS_TO_IT / (3 * sums.relative_error() * max(1, abs(alpha))))
    if deviation < 1:
        return []

    for largest in (_LARGEST_OPERAND, 2, 1):
        dense = SmallIntegers(largest)
        density = (deviation / dense.rms**2) ** 2 / sums.terms
        if density >= 1:
            break
    # A power of two, so that similar algorithms share their data.
    density = min(1.0, 2.0 ** math.floor(math.log2(density)))
    # A filter gradient has few sums, so chance alone could leave the ends of all of them at zero.
    thinned = SmallIntegers(largest, density, keeps_ends=problem.direction == "bwd_filter")
    exact = dataclasses.replace(problem, alpha=alpha, beta=beta)
    fills = _fills(exact, thinned, dense, _OLD_RESULT)
    bound = ExactBound(_ROUNDS_TO_IT if sums.gain else 0.0)
    return [Pass("exact", exact, fills, _expected_integers, bound, confirms=confirms_integers)]


def _fills(
    problem: ConvProblem, thinned: Distribution, dense: Distribution, old: Distribution
) -> Fills:
    """The data of each operand. The filter is not thinned where that would leave a tap untested."""
    sparse = "x" if problem.direction == "fwd" else "y"
    fills = tuple((name, thinned if name == sparse else dense) for name in problem.operands)
    return (*fills, (problem.result_name, old)) if problem.beta else fills


def expected(
    problem: ConvProblem, arrays: Mapping[str, Array], dtype: DType = DOUBLE
) -> Iterator[Block]:
    """The result with alpha and beta applied."""
    for box, values in convolve(problem, arrays, dtype):
        if problem.alpha != 1:
            values = problem.alpha * values
        if not problem.beta:
            yield Block(box, values)
            continue
        old = problem.beta * convert(arrays[problem.result_name][box], dtype)
        yield Block(box, values + old, abs(values) + abs(old))


def _expected_integers(problem: ConvProblem, arrays: Mapping[str, Array]) -> Iterator[Block]:
    return expected(problem, arrays, FLOAT)


def confirms_integers(
    problem: ConvProblem, arrays: Mapping[str, Array], result: Array, rng: np.random.Generator
) -> bool:
    largest = max(1, abs(problem.alpha)) * _terms(problem, None) * _LARGEST_OPERAND**2
    largest += abs(problem.beta) * _OLD_RESULT.largest
    return freivalds.confirms(problem, arrays, result, rng, largest)
