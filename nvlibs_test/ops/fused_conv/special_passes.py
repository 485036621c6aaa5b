"""A convolution's passes with special values, followed by its epilogue."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import cast

import numpy as np

from nvlibs_test.core.arrays import Array, convert
from nvlibs_test.core.element_types import DOUBLE, FORMATS
from nvlibs_test.numerics.data import SmallIntegers
from nvlibs_test.numerics.passes import Block, Criteria, Pass
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.conv.special_passes import NonFiniteResult, non_finite_passes, zero_passes
from nvlibs_test.ops.fused_conv import passes as ordinary
from nvlibs_test.ops.fused_conv.activations import ACTIVATION_RANGES
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem

_BIAS = SmallIntegers(4)


def passes(problem: FusedConvProblem, criteria: Criteria) -> list[Pass]:
    """The ordinary passes, and then the special ones."""
    plain = ordinary.passes(problem, criteria)
    reserved = _BIAS.largest * (2 if problem.residual else 1)
    non_finite = [
        dataclasses.replace(
            one,
            problem=dataclasses.replace(problem, conv=cast(ConvProblem, one.problem)),
            data=(*one.data, ("bias", _BIAS), ("residual", _BIAS)),
            expected=_AfterEpilogue(cast(NonFiniteResult, one.expected)),
        )
        for one in non_finite_passes(problem.conv, criteria.algorithm, reserved)
    ]
    return [*plain, *non_finite, *zero_passes(problem.conv, plain)]


@dataclass(frozen=True)
class _AfterEpilogue:
    sums: NonFiniteResult

    def __call__(self, p: FusedConvProblem, arrays: Mapping[str, Array]) -> Iterator[Block]:
        policy, (floor, ceiling) = self.sums.policy, ACTIVATION_RANGES[p.activation]
        for allowed in self.sums.allowed(p.conv, arrays):
            if p.bias:
                bias = convert(arrays["bias"][:, allowed.box[1]], DOUBLE)
                allowed = allowed.then(functools.partial(np.add, bias))
            residual = convert(arrays["residual"][allowed.box], DOUBLE) if p.residual else None
            if p.residual and not p.residual_last:
                allowed = allowed.then(functools.partial(np.add, residual))
            allowed = allowed.then(lambda values: values.clip(floor, ceiling))
            if policy.activation_drops_nan and p.activation != "NO_ACTIVATION":
                # Which limit it becomes depends on the order of the two comparisons.
                for limit in filter(np.isfinite, (floor, ceiling)):
                    allowed = allowed.or_else(functools.partial(_nan_as, limit))
            if p.residual_last:
                allowed = allowed.then(functools.partial(np.add, residual))
            yield allowed.stored(FORMATS[p.y.dtype], policy)


def _nan_as(limit: float, values: Array) -> Array:
    return np.where(np.isnan(values), limit, values)
