"""The passes that `non_finite` and `special_data` add. docs/special-values.md explains each."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nvlibs_test.core.arrays import Array, convert
from nvlibs_test.core.backend import Algorithm
from nvlibs_test.core.case_data import CaseData
from nvlibs_test.core.element_types import DOUBLE, FLOAT, FORMATS, weakest
from nvlibs_test.numerics.bounds import EqualBound, Summation
from nvlibs_test.numerics.data import Distribution, Integers
from nvlibs_test.numerics.passes import Block, Criteria, Pass
from nvlibs_test.numerics.special import Allowed, Marked, Policy, Scaled, Zeroed, kinds_of
from nvlibs_test.ops.conv import passes as ordinary
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.conv.reference import convolve

_NAMES = {"x": "the input", "y": "the output gradient", "w": "the filter"}
_DECLARATIONS = {
    "SUBNORMALS": ("flushes_subnormals",),
    "OVERFLOW": ("saturates", "rounds_before_alpha"),
}
# Integers up to 4 stay subnormal in steps of this share of the smallest normal number. Such a step
# is coarse enough for every type, and for TF32.
_SUBNORMAL_STEP = 1 / 8
_FIRST_OVERFLOW = 16  # In the passes that overflow, sums of this many steps are too large.
_TERMS_NEAR_OVERFLOW = 2.5  # So many products of 1 to 4 by 1 to 4 come to about 16.
_SMALL_ALPHA = 2.0**-8


def passes(problem: ConvProblem, criteria: Criteria) -> list[Pass]:
    """The ordinary passes, and then the special ones."""
    plain, algorithm = ordinary.passes(problem, criteria), criteria.algorithm
    result = [*plain, *non_finite_passes(problem, algorithm), *zero_passes(problem, plain)]
    if algorithm.numerics.transform:  # Its intermediate values have other sizes than the sums.
        return result
    if problem.special_data == "SUBNORMALS" and not algorithm.numerics.flushes_subnormals:
        result += _subnormal_passes(problem, algorithm)
    if problem.special_data == "OVERFLOW":
        result += _overflow_passes(problem, algorithm)
    return result


def failure_notes(problem: ConvProblem, check: str | None) -> list[str]:
    """Names the declarations that a sound algorithm may lack."""
    fields = (
        ["transform", "spreads_nan", "saturates"] if problem.non_finite != "FINITE_ONLY" else []
    )
    fields += [f for f in _DECLARATIONS.get(problem.special_data, ()) if f not in fields]
    if check != "exact" or not fields:
        return []
    return [
        f"if this departure from IEEE arithmetic is meant, declare {' or '.join(fields)}"
        " in Numerics; see docs/special-values.md"
    ]


def non_finite_passes(
    problem: ConvProblem, algorithm: Algorithm, reserved: float = 0, spread: float = math.inf
) -> Iterator[Pass]:
    """Small integers, with special values in one operand and no zero in the other."""
    if problem.non_finite == "FINITE_ONLY":
        return
    # Libraries need not compute what an alpha of 0 discards.
    scaled = dataclasses.replace(problem, alpha=problem.alpha or 2)
    first, second = problem.operands
    first_kinds, kinds = (kinds_of(problem.non_finite, t.dtype) for t in problem.operands.values())
    together = tuple(value for values in kinds.values() for value in values)
    placements = [(first, *kind) for kind in first_kinds.items()]
    placements.append((second, " and ".join(kinds), together))
    for exact in _integer_passes(scaled, algorithm, reserved, spread):
        thinned, dense = _thinned_and_dense(exact)
        for name, kind, values in placements:
            reach = problem.multiply_adds / problem.tensors[name].size / problem.result.size
            data = {**dict(exact.data), first: dense, second: dense}
            data[name] = Marked.reaching(thinned, values, reach)
            expected = NonFiniteResult(name, Policy.of(algorithm.numerics, problem.may_saturate))
            about = f"with {kind} in {_NAMES[name]}"
            fills = tuple(data.items())
            yield Pass("exact", exact.problem, fills, expected, EqualBound(), about, special=True)


@dataclass(frozen=True)
class NonFiniteResult:
    """The expected values of a pass in which the operand `name` holds NaN or infinities."""

    name: str
    policy: Policy

    def __call__(self, problem: ConvProblem, arrays: Mapping[str, Array]) -> Iterator[Block]:
        for allowed in self.allowed(problem, arrays):
            yield allowed.stored(problem.result.dtype, self.policy)

    def allowed(self, p: ConvProblem, arrays: Mapping[str, Array]) -> Iterator[Allowed]:
        """Counts the special products of each element, so that no zero ever meets an infinity."""
        (other,) = set(p.operands) - {self.name}
        marked, signs = convert(arrays[self.name], FLOAT), np.sign(convert(arrays[other], FLOAT))
        finite = np.isfinite(marked)
        # A NaN counts as an infinity of each sign, whose sum it is.
        counts = (~finite).astype(FLOAT) + np.isnan(marked)
        directions = np.where(np.isinf(marked), np.sign(marked), 0)
        # A tap that lies in the padding may be skipped, or multiplied by zero, which gives NaN. In
        # a filter gradient either operand may be the one that a kernel pads.
        meets_padding = "w" in (self.name, p.result_name)
        in_channels = self._counts_by_element(p, counts) if meets_padding else None
        for (box, plain, _, _), (_, met), (_, balance) in zip(
            ordinary.expected(p, {**arrays, self.name: np.where(finite, marked, 0)}),
            convolve(p, {self.name: counts, other: abs(signs)}),
            convolve(p, {self.name: directions, other: signs}),
            strict=True,
        ):
            infinite = np.where(abs(balance) == met, np.copysign(np.inf, p.alpha * balance), np.nan)
            values = np.where(met > 0, infinite, plain)
            allowed = Allowed.of(box, values, self.policy)
            if in_channels is not None:
                padded = np.where(in_channels[box] > met, np.nan, values)
                allowed = allowed._replace(options=(*allowed.options, padded))
            yield allowed

    def _counts_by_element(self, p: ConvProblem, counts: Array) -> Array:
        """For each element of the result, the total of `counts` in the channels that it sums."""
        spatial = tuple(range(2, counts.ndim))
        totals = counts.sum(spatial, keepdims=True)
        if self.name != "w":
            totals = totals.sum(0, keepdims=True)
        # With one image of one pixel, and one tap, the same problem only routes the channels.
        ones, zeros = (1,) * len(spatial), (0,) * len(spatial)
        tensors = {
            name: dataclasses.replace(
                t, shape=(t.shape[0] if name == "w" else 1, t.shape[1], *ones)
            )
            for name, t in p.tensors.items()
        }
        routing = dataclasses.replace(
            p,
            **tensors,  # type: ignore[arg-type]
            pad_before=zeros,
            pad_after=zeros,
            stride=ones,
            dilation=ones,
            output_padding=zeros if p.transposed else (),
        )
        operands = {name: np.ones(tensors[name].shape) for name in p.operands}
        routed = np.empty(routing.result.shape)
        for box, values in convolve(routing, {**operands, self.name: totals}):
            routed[box] = values
        return np.broadcast_to(routed, p.result.shape)


def zero_passes(problem: ConvProblem, plain: Sequence[Pass]) -> Iterator[Pass]:
    """One of the `plain` passes again, with whole slices of each operand at zero."""
    if problem.special_data != "ZERO_SLICES":
        return
    base = next((one for one in plain if one.name == "exact"), plain[0])
    for name in problem.operands:
        for axis, slices in enumerate(("filters" if name == "w" else "images", "channels")):
            data = tuple((n, Zeroed(d, axis) if n == name else d) for n, d in base.data)
            about = f"when some {slices} of {name} are all zero"
            yield dataclasses.replace(base, data=data, about=about, special=True)


def _subnormal_passes(problem: ConvProblem, algorithm: Algorithm) -> Iterator[Pass]:
    """Subnormal operands under normal results, and then the reverse."""
    problem = dataclasses.replace(problem, alpha=1.0, beta=0.0)
    sums = ordinary.summation(problem, algorithm)
    first, second = problem.operands
    for exact in _integer_passes(problem, algorithm, spread=1 / _SUBNORMAL_STEP):
        thinned, dense = _thinned_and_dense(exact)
        wanted = []
        for name, other in ((first, second), (second, first)):
            normal = FORMATS[problem.tensors[name].dtype].smallest_normal
            step = normal * _SUBNORMAL_STEP
            product = max(normal, weakest(sums.accumulator, sums.output).smallest_normal)
            data = {name: Scaled(thinned, step), other: Scaled(dense, product / step)}
            wanted.append((data, f"with subnormal numbers in {_NAMES[name]}"))
        product = sums.output.smallest_normal * _SUBNORMAL_STEP
        wanted.append((_factors(problem, thinned, dense, product), "where results are subnormal"))
        for data, about in wanted:
            if _is_exact(problem, sums, data):
                yield _scaled_pass(problem, algorithm, data, about)


def _overflow_passes(problem: ConvProblem, algorithm: Algorithm) -> Iterator[Pass]:
    """All products have one sign, so a sum overflows in every order or in none."""
    unscaled = dataclasses.replace(problem, alpha=1.0, beta=0.0)
    sums = ordinary.summation(unscaled, algorithm)
    if sums.accumulator.largest < sums.output.largest:
        return
    sparse = Integers(1, 4, density=min(1.0, _TERMS_NEAR_OVERFLOW / sums.terms))
    step = 2.0 ** (math.frexp(sums.output.largest)[1] - 1) / (_FIRST_OVERFLOW / 2)
    positive = _factors(problem, sparse, Integers(1, 4), step)
    if not _is_exact(problem, sums, positive):
        return
    negative = _factors(problem, sparse, Integers(-4, -1), step)
    for data in (positive, negative):
        yield _scaled_pass(unscaled, algorithm, data, "where sums overflow the result's type")
    has_room = sums.accumulator.largest * _SMALL_ALPHA > sums.output.largest
    if 0 < abs(problem.alpha) < 1 and has_room and not sums.rounds_before_scaling:
        small = dataclasses.replace(unscaled, alpha=_SMALL_ALPHA)
        yield _scaled_pass(small, algorithm, positive, "where sums fit only after alpha")


@dataclass(frozen=True)
class _ScaledResult:
    """The expected values of a pass whose sums are exact unless they overflow."""

    policy: Policy

    def __call__(self, problem: ConvProblem, arrays: Mapping[str, Array]) -> Iterator[Block]:
        for box, values, _, _ in ordinary.expected(problem, arrays, DOUBLE):
            yield Allowed(box, (values,)).stored(problem.result.dtype, self.policy)


def _scaled_pass(
    problem: ConvProblem, algorithm: Algorithm, data: Mapping[str, Distribution], about: str
) -> Pass:
    numerics = algorithm.numerics
    # Rounding towards zero takes a sum that is too large to the largest finite number.
    truncates = numerics.truncates or numerics.truncates_result
    saturates = truncates or numerics.saturates or problem.may_saturate
    expected = _ScaledResult(Policy(spreads=False, saturates=saturates, activation_drops_nan=False))
    return Pass("exact", problem, tuple(data.items()), expected, EqualBound(), about, special=True)


def _factors(
    problem: ConvProblem, thinned: Distribution, dense: Distribution, product: float
) -> dict[str, Scaled]:
    """Scales both operands alike, so that their products come in steps of `product`."""
    first, second = problem.operands
    root = 2.0 ** (math.frexp(product)[1] // 2)
    return {first: Scaled(thinned, root), second: Scaled(dense, product / root)}


def _is_exact(problem: ConvProblem, sums: Summation, data: Mapping[str, Scaled]) -> bool:
    """Whether the types on the way hold such data, which mixed or narrowed ones may not."""
    for name, scaled in data.items():
        own = FORMATS[problem.tensors[name].dtype]
        held = weakest(own, sums.narrowed or own)
        if not held.tiny <= scaled.factor <= held.largest / 4:
            return False
    return math.prod(scaled.factor for scaled in data.values()) >= sums.accumulator.tiny


def _integer_passes(
    problem: ConvProblem, algorithm: Algorithm, reserved: float = 0, spread: float = math.inf
) -> list[Pass]:
    """The exact pass that the algorithm would get if it had no transform, where there is one."""
    numerics = dataclasses.replace(algorithm.numerics, transform=None)
    criteria = Criteria(dataclasses.replace(algorithm, numerics=numerics), CaseData(), None, False)
    return ordinary.passes(problem, criteria, reserved, spread)[1:]


def _thinned_and_dense(exact: Pass) -> list[Distribution]:
    data = dict(exact.data)
    return sorted((data[name] for name in exact.problem.operands), key=lambda d: d.density)  # type: ignore[attr-defined]
