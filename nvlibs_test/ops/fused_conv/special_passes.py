"""A convolution's passes with special values, followed by its epilogue."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import cast

import numpy as np

from nvlibs_test.core.arrays import Array, convert
from nvlibs_test.core.element_types import DOUBLE, FORMATS
from nvlibs_test.numerics.data import SmallIntegers
from nvlibs_test.numerics.passes import Block, Criteria, Pass
from nvlibs_test.numerics.special import Allowed, Policy
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.conv.special_passes import NonFiniteResult, non_finite_passes, zero_passes
from nvlibs_test.ops.fused_conv import bounds
from nvlibs_test.ops.fused_conv import passes as ordinary
from nvlibs_test.ops.fused_conv.activations import ActivationFunction
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem

_BIAS = SmallIntegers(4)
_UNSATURATED = 4  # A typical sum at which a sigmoid still differs from that of an infinity.


def passes(problem: FusedConvProblem, criteria: Criteria) -> list[Pass]:
    """The ordinary passes, and then the special ones."""
    plain = ordinary.passes(problem, criteria)
    reserved = _BIAS.largest * (2 if problem.residual else 1)
    spread = _UNSATURATED if problem.activation_function.saturates else math.inf
    non_finite = [
        dataclasses.replace(
            one,
            problem=dataclasses.replace(problem, conv=cast(ConvProblem, one.problem)),
            data=(*one.data, ("bias", _BIAS), ("residual", _BIAS)),
            expected=_AfterEpilogue(cast(NonFiniteResult, one.expected), criteria.tolerance or 0),
        )
        for one in non_finite_passes(problem.conv, criteria.algorithm, reserved, spread)
    ]
    return [*plain, *non_finite, *zero_passes(problem.conv, plain)]


@dataclass(frozen=True)
class _AfterEpilogue:
    sums: NonFiniteResult
    tolerance: float  # The case's own, or 0. It covers an activation that rounds.

    def __call__(self, p: FusedConvProblem, arrays: Mapping[str, Array]) -> Iterator[Block]:
        for allowed in self.sums.allowed(p.conv, arrays):
            with np.errstate(invalid="ignore"):  # A residual that is the input has infinities too.
                finished = self._finished(p, arrays, allowed)
            yield finished.stored(p.y.dtype, self.sums.policy)

    def _finished(
        self, p: FusedConvProblem, arrays: Mapping[str, Array], allowed: Allowed
    ) -> Allowed:
        if p.bias:
            bias = convert(arrays["bias"][:, allowed.box[1]], DOUBLE)
            allowed = allowed.then(functools.partial(np.add, bias))
        residual = convert(arrays[p.residual_name][allowed.box], DOUBLE) if p.residual else 0.0
        before, after = (0.0, residual) if p.residual_last else (residual, 0.0)
        allowed = allowed.then(functools.partial(np.add, before))
        sizes = _finite_size(allowed.options[0]) + _finite_size(after)
        if self.sums.policy.saturates and not p.activation_function.is_clamp:
            # The sum may be stored, and so saturate, before an operator of its own activates it.
            top, is_infinite = FORMATS[p.y.dtype].largest, np.isinf(allowed.options[0])
            allowed = allowed.or_else(lambda z: z.clip(-top, top))
            stored = p.activation_function(allowed.options[0].clip(-top, top))
            sizes = sizes + np.where(is_infinite, _finite_size(stored), 0)
        allowed = _activated(allowed, p.activation_function, self.sums.policy)
        allowed = allowed.then(functools.partial(np.add, after))
        if not p.activation_function.is_clamp:
            own = bounds.exact_bound(p, noise=0)
            stated = self.tolerance * (_finite_size(allowed.options[0]) + 1)
            slack = np.maximum(own.absolute + own.per_magnitude * sizes, stated)
            allowed = allowed._replace(slack=slack)
        return allowed._replace(unchecked=allowed.unchecked & np.isfinite(residual))


def _activated(allowed: Allowed, function: ActivationFunction, policy: Policy) -> Allowed:
    floor, ceiling = function(np.array([-np.inf, np.inf]))
    results = allowed.then(function)
    if np.isnan(floor):  # Minus infinity times a gate of 0. The function's limit is right too.
        floor = 0.0
        limits = allowed.then(lambda z: np.where(z == -np.inf, 0.0, function(z)))
        results = results._replace(options=(*results.options, *limits.options))
    if policy.activation_drops_nan:
        # Which limit it becomes depends on the order of the two comparisons.
        for limit in filter(np.isfinite, (floor, ceiling)):
            results = results.or_else(functools.partial(_nan_as, limit))
    return results


def _finite_size(values: Array) -> Array:
    return np.where(np.isfinite(values), abs(values), 0)


def _nan_as(limit: float, values: Array) -> Array:
    return np.where(np.isnan(values), limit, values)
