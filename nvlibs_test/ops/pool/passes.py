"""The passes that judge pooling, sliding or adaptive. docs/pooling.md explains each."""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from nvlibs_test.core.arrays import Array, Box, boxes, convert, module_of
from nvlibs_test.core.backend import Algorithm
from nvlibs_test.core.element_types import DOUBLE, FORMATS, Format, weakest
from nvlibs_test.core.emulation import DIVISOR
from nvlibs_test.numerics.bounds import COARSE, EXACT_DEVIATIONS, EqualBound, Summation
from nvlibs_test.numerics.data import (
    Distribution,
    Integers,
    Lattice,
    SmallIntegers,
    Sprinkled,
    Uniform,
)
from nvlibs_test.numerics.passes import Block, Criteria, Pass
from nvlibs_test.numerics.upstream import UpstreamBound, default_tolerance
from nvlibs_test.ops.pool.problem import Pooling, is_maximum
from nvlibs_test.ops.pool.reference import average_gradient, max_gradient, max_gradient_limits, pool

_HOST_BLOCK, _DEVICE_BLOCK = 1 << 18, 1 << 24  # Elements of whole planes in one block.
_DIVISIONS = 4  # Roundings on the way to a quotient: one per axis, or a reciprocal, and a product.
# Partial sums that later cancel may lose this many roundings of the terms' magnitudes.
_WANDERING = 6
_NEGATIVE = Integers(-200, -1)  # A maximum that starts at 0, or pads with 0, gets these all wrong.
_POSITIVE = Integers(1, 4)
_SIGNED = SmallIntegers(2)
_SPECIAL_PER_WINDOW = 0.7  # So that about half the windows hold a special value.


@dataclass(frozen=True)
class SumBound:
    """distance = |found - expected| / (|expected| + share * the terms' magnitudes + scale)."""

    tolerance: float
    share: float
    scale: float
    coarse: bool
    largest: float
    unbiased: bool = False  # Whether honest errors fall on both sides of the true value alike.

    def distances(self, found: Array, block: Block) -> Array:
        size = abs(block.values) + self.share * block.magnitudes + self.scale  # type: ignore[operator]
        return abs(found - block.values) / size

    def overflows(self, peak: float) -> bool:
        return not peak * (1 + self.tolerance * (1 + self.share)) < self.largest


def passes(problem: Pooling, criteria: Criteria) -> list[Pass]:
    data, algorithm = criteria.uniform, criteria.algorithm
    fills = (("x", data), ("y", data))[: len(problem.operands)]
    special = _special_value_passes(problem, criteria.data.special_values)
    if criteria.has_fixed_tolerance:
        dtype = problem.x.dtype
        tolerance = default_tolerance(dtype) if criteria.tolerance is None else criteria.tolerance
        fixed = UpstreamBound(tolerance, dtype)
        return [Pass("tolerance", problem, fills, expected, fixed), *special]

    forward = problem.direction == "fwd"
    terms = math.prod(problem.widest if forward else _overlaps(problem))
    first = Pass("rounding", problem, fills, expected, _sum_bound(problem, algorithm, terms, data))
    if not is_maximum(problem.mode):
        # One-signed integers show a narrow accumulator or a wrong divisor in every window. Going
        # backward no two windows overlap, so the bound is sharp whatever holds the partial sums.
        integers = (("x", _POSITIVE), ("y", Lattice(_POSITIVE, _overlaps(problem))))
        alike = Uniform(_POSITIVE.upper, _POSITIVE.upper)
        bound = _sum_bound(problem, algorithm, terms if forward else 1, alike)
        return [first, Pass("exact", problem, integers[: len(problem.operands)], expected, bound)]

    # A comparison ignores a stray NaN, so here what lies around the operands is infinity.
    about = "on negative integers, with infinity around the operands"
    if forward:
        return [
            Pass("rounding", problem, fills, expected, EqualBound()),
            Pass("exact", problem, (("x", _NEGATIVE),), expected, EqualBound(), about, math.inf),
            *special,
        ]
    room = weakest(_accumulator(problem, algorithm), FORMATS[problem.x.dtype]).whole_numbers
    density = min(1.0, (room / EXACT_DEVIATIONS / _SIGNED.rms) ** 2 / terms)
    dense = (("x", _NEGATIVE), ("y", SmallIntegers(_SIGNED.largest, density)))
    return [
        first,
        Pass("exact", problem, dense, expected, EqualBound(), about, math.inf),
        _max_pass(problem, Integers(-2, -1), "where maxima tie and one must take the gradient"),
        *special,
    ]


def _special_value_passes(problem: Pooling, special: tuple[float, ...]) -> list[Pass]:
    if not special:
        return []
    density = _SPECIAL_PER_WINDOW / math.prod(problem.widest)
    named = "infinities and NaN" if any(map(math.isnan, special)) else "infinities"
    about = f"with {named} in the input"
    return [
        _max_pass(problem, Sprinkled(_NEGATIVE, special, density), about),
        _max_pass(problem, Sprinkled(Uniform(-math.inf, -math.inf), (-1.0,), density), about),
    ]


def _max_pass(problem: Pooling, x: Distribution, about: str) -> Pass:
    """Going backward no two windows with a gradient overlap, so each one's choice can be read."""
    if problem.direction == "fwd":
        return Pass("exact", problem, (("x", x),), expected, EqualBound(), about)
    fills = (("x", x), ("y", Lattice(_POSITIVE, _overlaps(problem))))
    return Pass("exact", problem, fills, _expected_choices, EqualBound(), about)


def _overlaps(problem: Pooling) -> tuple[int, ...]:
    """Per axis, a bound on the windows that share one input."""
    return tuple(map(min, problem.spacing, problem.y.shape[2:]))


def _accumulator(problem: Pooling, algorithm: Algorithm) -> Format:
    """Only a gradient may keep its partial sums in the tensors' own type, if it declares so."""
    own = FORMATS[DOUBLE if problem.x.dtype == DOUBLE else "float32"]
    declared = algorithm.numerics.partial_sums if problem.direction == "bwd" else None
    permitted = declared and FORMATS[declared].holds(FORMATS[problem.x.dtype])
    return weakest(own, FORMATS[declared]) if declared and permitted else own


def _sum_bound(problem: Pooling, algorithm: Algorithm, terms: int, data: Uniform) -> SumBound:
    stored, accumulator = FORMATS[problem.x.dtype], _accumulator(problem, algorithm)
    sums = Summation(terms, stored, None, accumulator, stored)
    skew = abs(data.mean) / data.rms if data.rms else 0.0
    tolerance = 2 * stored.unit + sums.relative_error(sums.drift(skew), skew)
    tolerance += _DIVISIONS * accumulator.unit
    wandering = _WANDERING * accumulator.unit
    underflow = stored.tiny + accumulator.tiny * terms * _DIVISIONS
    peak = max(-data.lower, data.upper)
    fits = peak * terms < accumulator.largest
    if DIVISOR in algorithm.emulated:  # The adapter rescales values that were already rounded.
        window = problem.window_taps
        wandering += 2 * stored.unit
        underflow += stored.tiny * (window + terms)
        fits &= peak * window < stored.largest
    cancellation = 1 / max(skew, 1 / math.sqrt(terms))  # The terms' magnitudes over their sum's.
    return SumBound(
        tolerance,
        wandering / tolerance,
        underflow / tolerance,
        coarse=tolerance + wandering * cancellation > COARSE,
        largest=stored.largest if fits else 0.0,
        unbiased=data == Uniform(-1, 1) and _only_the_store_rounds(problem, algorithm),
    )


def _only_the_store_rounds(problem: Pooling, algorithm: Algorithm) -> bool:
    """In a 16-bit average by powers of two. Any other reciprocal may be rounded, for all alike."""
    if problem.direction != "fwd" or is_maximum(problem.mode) or problem.x.dtype.itemsize > 2:
        return False
    if algorithm.numerics.truncates_result or DIVISOR in algorithm.emulated:
        return False
    return not any((bins.divisor & (bins.divisor - 1)).any() for bins in problem.bins)


def expected(problem: Pooling, arrays: Mapping[str, Array]) -> Iterator[Block]:
    for box, x, y in plane_blocks(problem, arrays):
        if problem.direction == "bwd" and is_maximum(problem.mode):
            least, greatest, magnitudes = max_gradient_limits(problem, x, y)
            yield Block.between(box, least, greatest, magnitudes)
        elif problem.direction == "bwd":
            yield Block(box, *_with_magnitudes(functools.partial(average_gradient, problem), y))
        elif is_maximum(problem.mode):
            yield Block(box, pool(problem, x))
        else:
            yield Block(box, *_with_magnitudes(functools.partial(pool, problem), x))


def _expected_choices(problem: Pooling, arrays: Mapping[str, Array]) -> Iterator[Block]:
    """Expects each window's whole gradient at the tied maximum to which the kernel gave most."""
    for box, x, y in plane_blocks(problem, arrays):
        nearest = functools.partial(max_gradient, problem, x, y)
        yield Block(box, nearest(module_of(x).zeros(x.shape)), nearest=nearest)


def _with_magnitudes(linear: "functools.partial[Array]", operand: Array) -> tuple[Array, Array]:
    operand = convert(operand, DOUBLE)
    return linear(operand), linear(abs(operand))


def plane_blocks(
    problem: Pooling, arrays: Mapping[str, Array]
) -> Iterator[tuple[Box, Array, Array]]:
    """Boxes of whole planes of the result, with those planes of x and y."""
    elements = _HOST_BLOCK if module_of(arrays["x"]) is np else _DEVICE_BLOCK
    plane = max(math.prod(tensor.shape[2:]) for tensor in (problem.x, problem.y))
    for planes in boxes(problem.x.shape[:2], elements // plane):
        box = (*planes, *(slice(0, size) for size in problem.result.shape[2:]))
        yield box, arrays["x"][planes], arrays["y"][planes]
