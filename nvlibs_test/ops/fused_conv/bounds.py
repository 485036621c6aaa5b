"""What an activation and a residual add to a convolution's bounds. See docs/fused.md."""

import math
from dataclasses import dataclass

from nvlibs_test.core.arrays import Array, module_of
from nvlibs_test.core.element_types import FLOAT, FORMATS, Format, is_fp8, weakest
from nvlibs_test.numerics.bounds import COARSE, DerivedBound
from nvlibs_test.numerics.fp8 import BEFORE_ROUNDING
from nvlibs_test.numerics.passes import Block
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem

# A function may be made of several operators, each of which rounds its result to the stored type.
_ROUNDED_STEPS = 4
# What a library's polynomial for exp, tanh or erf may err by, in roundoffs of its own arithmetic.
_APPROXIMATION = 16


@dataclass(frozen=True)
class ActivatedBound:
    """For exact sums: distance = |found - expected|, less what the epilogue itself may err by."""

    tolerance: float
    absolute: float
    per_magnitude: float
    coarse: bool = False

    def distances(self, found: Array, block: Block) -> Array:
        sizes = abs(block.values) if block.magnitudes is None else block.magnitudes
        allowed = self.absolute + self.per_magnitude * sizes
        return module_of(found).maximum(abs(found - block.values) - allowed, 0)

    def overflows(self, peak: float) -> bool:
        return False


def function_error(p: FusedConvProblem) -> float:
    """What the activation may err by on an exact argument z.

    It is absolute for one that saturates, and otherwise a share of |z|.
    """
    function, stored = p.activation_function, _stored(p)
    if function.is_clamp:
        return 0.0
    error = _ROUNDED_STEPS * stored.unit
    if function.is_curved:
        error += _APPROXIMATION * min(stored.unit, FORMATS[FLOAT].unit)
    return error if function.saturates else error * function.lipschitz


def rounding_bound(p: FusedConvProblem, plain: DerivedBound) -> DerivedBound:
    """`plain` bounds the activation's argument."""
    function = p.activation_function
    if function.is_clamp and not p.residual:
        return plain
    own_absolute, own_relative = _own_errors(p)
    if p.residual and not p.residual_last:  # One more sum may be rounded ahead of the activation.
        own_relative += function.lipschitz * _stored(p).unit
    tolerance = function.lipschitz * plain.tolerance + own_relative
    absolute = function.lipschitz * plain.tolerance * plain.scale + own_absolute
    coarse = plain.coarse or (function.saturates and absolute > COARSE)
    largest = plain.largest / max(1, function.lipschitz)
    return DerivedBound(tolerance, absolute / tolerance, coarse, largest)


def exact_bound(p: FusedConvProblem, noise: float) -> ActivatedBound:
    """`noise` is how far a transform may move the activation's argument."""
    return ActivatedBound(p.activation_function.lipschitz * noise, *_own_errors(p))


def finest_step(p: FusedConvProblem) -> float:
    """A power of two by which a sigmoid's argument cannot change unseen, between -3 and 3.

    The slope there is at least 1/22. The limits keep the data exact in every type, and dense.
    """
    unseen = max(function_error(p), FORMATS[p.y.dtype].unit)
    return 2.0 ** min(-2, max(-8, round(math.log2(16 * unseen))))


def _own_errors(p: FusedConvProblem) -> tuple[float, float]:
    """The error from the activation on: an absolute part, and a share of the magnitude."""
    function, stored = p.activation_function, _stored(p)
    last_sum = 2 * stored.unit if p.residual_last else 0.0
    underflow = _ROUNDED_STEPS * stored.tiny
    if function.saturates:
        return function_error(p) + last_sum + underflow, last_sum
    return underflow, function_error(p) + last_sum * function.lipschitz


def _stored(p: FusedConvProblem) -> Format:
    """The narrowest type that a step of the epilogue may be rounded to."""
    output = BEFORE_ROUNDING if is_fp8(p.y.dtype) else FORMATS[p.y.dtype]
    return weakest(output, FORMATS[p.conv.compute_dtype])
