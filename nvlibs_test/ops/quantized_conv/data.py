"""Data for an integer convolution. Random bytes would saturate nearly every output."""

import dataclasses
import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from nvlibs_test.core.element_types import FLOAT, INT8, INT32, is_integer
from nvlibs_test.core.item import whole_values
from nvlibs_test.numerics.data import Distribution, Integers, Negated, Piecewise, Uniform
from nvlibs_test.ops.conv.passes import longest_sum
from nvlibs_test.ops.quantized_conv.problem import QuantizedConvProblem

# A typical sum, and the largest bias, take this share of the output's range each: most outputs
# then lie inside it, and some saturate.
_SHARE = 1 / 4
_DEVIATIONS = 8  # A sum is assumed to stay within this many standard deviations of its mean.
_ACCUMULATOR = 2**31
_MAX_THINNING = 24  # How many times the input's density may be halved.
_Weights: TypeAlias = list[Integers]  # One for each of the filter's zero points.


@dataclass(frozen=True)
class Fills:
    data: tuple[tuple[str, Distribution], ...]
    may_overflow: bool  # Whether a sum, or the sum scaled up, may not fit in 32 bits.

    def mirrored(self) -> "Fills":
        """The same draws, with the sign of each sum changed as far as the types allow."""
        data = tuple((name, d if name == "x" else _negated(d)) for name, d in self.data)
        return dataclasses.replace(self, data=data)


def _negated(plain: Distribution) -> Distribution:
    if isinstance(plain, Piecewise):
        return Piecewise(tuple((box, Negated(piece)) for box, piece in plain.pieces))
    return Negated(plain)


def stated_fills(problem: QuantizedConvProblem, values: tuple[float, float]) -> Fills:
    """The case's bounds are on the stored integers of the input and the filter."""
    x = Integers(*whole_values(values, problem.x.dtype), problem.zero_points[0])
    stored = whole_values(values, problem.w.dtype)
    return _fills(problem, x, [Integers(*stored, zero) for zero in _filter_zeros(problem)])


def fitted_fills(problem: QuantizedConvProblem) -> Fills:
    """The widest data whose outputs mostly lie inside their range."""
    for x, w in _narrowing(problem):
        fills = _fills(problem, x, w)
        if math.hypot(*_moments(problem, x, w)) <= _room(problem) and not fills.may_overflow:
            break
    return fills


def widest_fills(problem: QuantizedConvProblem) -> Fills:
    """The widest data whose sums fit the accumulator."""
    for x, w in _narrowing(problem):
        if not (fills := _fills(problem, x, w)).may_overflow:
            break
    return fills


def _filter_zeros(problem: QuantizedConvProblem) -> tuple[int, ...]:
    return problem.quantization.filter_zero_points if problem.quantization else (0,)


def _narrowing(problem: QuantizedConvProblem) -> Iterator[tuple[Integers, _Weights]]:
    """Ever narrower data: from the types' whole ranges to the zero points' neighbours, and then
    ever sparser.
    """
    (zx, zw, _), x, w = problem.zero_points, np.iinfo(problem.x.dtype), np.iinfo(problem.w.dtype)
    # Symmetric weights leave out -128, and libraries rely on that.
    least = w.min + bool(problem.quantization and problem.w.dtype == INT8 and not zw)

    def pair(x_reach: int, w_reach: int, density: float = 1) -> tuple[Integers, _Weights]:
        return (
            Integers(max(x.min, zx - x_reach), min(x.max, zx + x_reach), zx, density),
            [
                Integers(max(least, zero - w_reach), min(w.max, zero + w_reach), zero)
                for zero in _filter_zeros(problem)
            ],
        )

    for step in range(17):
        yield pair(256 >> step // 2, 256 >> (step + 1) // 2)
    for step in range(1, _MAX_THINNING + 1):
        yield pair(1, 1, 0.5**step)


def _moments(problem: QuantizedConvProblem, x: Integers, w: _Weights) -> tuple[float, float]:
    """The mean of a sum, and a bound on its standard deviation, in the worst channel."""
    terms = longest_sum(problem.conv)
    mean, rms = max((one.mean for one in w), key=abs), max(one.rms for one in w)
    return terms * x.mean * mean, math.sqrt(terms) * x.rms * rms


def _multipliers(problem: QuantizedConvProblem) -> tuple[float, ...]:
    q = problem.quantization
    return q.multipliers if q else (abs(problem.conv.alpha),)


def _room(problem: QuantizedConvProblem) -> float:
    """How large a sum may typically be."""
    least, greatest = problem.steps
    multiplier = statistics.median(_multipliers(problem))
    return _SHARE * max(1, greatest - least) / multiplier if multiplier else math.inf


def _fills(problem: QuantizedConvProblem, x: Integers, w: _Weights) -> Fills:
    mean, deviation = _moments(problem, x, w)
    peak = abs(mean) + _DEVIATIONS * deviation
    # The two-step rule shifts a sum left before it multiplies by a fraction.
    largest = max(_multipliers(problem))
    growth = 2 * largest if largest > 1 and problem.y.dtype != FLOAT else 1
    data: dict[str, Distribution] = {"x": x, "w": w[0]}
    if len(w) > 1:
        data["w"] = Piecewise(tuple((problem.filter_box(k), one) for k, one in enumerate(w)))
    least, greatest = problem.steps
    if problem.bias and problem.bias.dtype == INT32:
        reach = _room(problem) if problem.y.dtype != INT32 else deviation
        reach = max(1, int(min(reach, _SHARE * _ACCUMULATOR / growth)))
        data["bias"], peak = Integers(-reach, reach), peak + reach
    span = _SHARE * (greatest - least)
    # With a float output, the added terms must be as large as the sum, or rounding would hide them.
    if span == math.inf:
        span = max(1, largest * deviation)
    if problem.bias and problem.bias.dtype == FLOAT:
        data["bias"] = Uniform(-span, span)
    if problem.conv.beta and is_integer(problem.y.dtype):
        limits = np.iinfo(problem.y.dtype)
        data["y"] = Integers(limits.min, limits.max)
    elif problem.conv.beta:
        data["y"] = Uniform(-span, span)
    return Fills(tuple(data.items()), peak * growth >= _ACCUMULATOR)
