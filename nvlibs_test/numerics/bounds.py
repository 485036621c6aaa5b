"""How far an honest sum of products may lie from its true value. docs/bounds.md derives it."""

import dataclasses
import math
from dataclasses import dataclass

from nvlibs_test.core.arrays import Array, module_of
from nvlibs_test.core.element_types import Format
from nvlibs_test.numerics.data import Uniform
from nvlibs_test.numerics.passes import Block

COARSE = 0.1  # A bound that allows this share of the typical result proves little.
# An exact pass keeps this many standard deviations of a sum within the whole numbers.
EXACT_DEVIATIONS = 12
# A partial sum is assumed to stay within this many standard deviations of its mean.
_DEVIATIONS = 8
# Multiples of one weight can all round the same way, so a shorter sum may be biased and honest.
_FEWEST_UNBIASED_TERMS = 9
_NEGLIGIBLE = 1 / 8  # Beside the rounding of the result, as a share of its unit roundoff.


@dataclass(frozen=True)
class DerivedBound:
    """distance = |found - expected| / (magnitude + scale)."""

    tolerance: float
    scale: float
    coarse: bool
    largest: float  # An honest kernel may overflow on a result of this magnitude.
    unbiased: bool = False  # Whether honest errors fall on both sides of the true value alike.

    def distances(self, found: Array, block: Block) -> Array:
        found -= block.values
        sizes = abs(block.values) if block.magnitudes is None else block.magnitudes.copy()
        sizes += self.scale
        found /= sizes
        return module_of(found).abs(found, out=found)

    def overflows(self, peak: float) -> bool:
        return not (peak + self.scale) * (1 + self.tolerance) < self.largest


@dataclass(frozen=True)
class ExactBound:
    """distance = |found - expected|."""

    tolerance: float = 0.0
    coarse: bool = False
    may_overflow: bool = False

    def distances(self, found: Array, block: Block) -> Array:
        found -= block.values
        return module_of(found).abs(found, out=found)

    def overflows(self, peak: float) -> bool:
        return self.may_overflow


@dataclass(frozen=True)
class EqualBound:
    """distance = |found - expected|, where an infinity equals itself and a NaN any NaN."""

    tolerance: float = 0.0
    coarse: bool = False

    def distances(self, found: Array, block: Block) -> Array:
        xp, values = module_of(found), block.values
        same = (found == values) | (xp.isnan(found) & xp.isnan(values))
        return xp.where(same, 0, abs(found - values))

    def overflows(self, peak: float) -> bool:
        return False


@dataclass(frozen=True)
class Summation:
    """How an algorithm forms alpha * (a sum of `terms` products) + beta * old."""

    terms: int
    operands: Format
    narrowed: Format | None  # What the operands are rounded to, if that loses anything.
    accumulator: Format
    output: Format
    truncates: bool = False
    gain: float | None = None  # How much a transform amplifies errors; None for a direct sum.
    rounds_before_scaling: bool = False
    truncates_result: bool = False
    without_tensor_cores: bool = False  # The case forbids them, so no sum truncates undeclared.

    def flushing(self) -> "Summation":
        """The same, where a subnormal operand, sum or result may become zero."""

        def flushed(format: Format) -> Format:
            return dataclasses.replace(format, tiny=format.smallest_normal)

        # For operands that are not narrowed, this is a narrowing that loses no precision.
        narrowed = self.narrowed or dataclasses.replace(self.operands, unit=0.0)
        tiny = max(f.smallest_normal for f in (self.operands, self.narrowed) if f)
        return dataclasses.replace(
            self,
            narrowed=dataclasses.replace(narrowed, tiny=tiny),
            accumulator=flushed(self.accumulator),
            output=flushed(self.output),
        )

    def relative_error(self, drift: float = 0, skew: float = 0) -> float:
        """The allowed error of the sum, as a share of its magnitude plus its spread.

        `drift` is the share of rounding errors that have one sign, and `skew` the mean product
        over the typical one.
        """
        roundings = 4 * math.sqrt(self.terms) + drift * self.terms
        if self.truncates:
            roundings += self.terms * (1 / 4 + skew / 2)
        error = roundings * self.accumulator.unit
        if self.narrowed:
            error += 6 * self.narrowed.unit
        return error * (self.gain or 1)

    def bound(self, data: Uniform, alpha: float, beta: float) -> DerivedBound:
        n, alpha = self.terms, abs(alpha)
        product = data.rms * data.rms
        skew = (data.mean / data.rms) ** 2 if data.rms else 0.0
        drift = self.drift(skew)
        spread = math.sqrt(n) * product
        typical = product * math.sqrt(n + n * (n - 1) * skew**2)

        # A transform mixes all outputs, so one at a border errs as much as one in the middle.
        relative = self.relative_error(drift, skew)
        absolute = relative * alpha * (typical if self.gain else spread)
        underflow = self.accumulator.tiny
        if self.narrowed:
            underflow += 2 * self.narrowed.tiny * data.rms
        absolute += alpha * (self.gain or 1) * underflow * (2 * math.sqrt(n) + skew * n)
        absolute += self.output.tiny * (1 + alpha if self.rounds_before_scaling else 1)
        # Scaling in the result's type rounds a factor as well as its product.
        factors = (alpha not in (0, 1)) + (abs(beta) not in (0, 1))
        absolute += (factors + abs(beta)) * max(self.output.tiny, self.accumulator.tiny)
        tolerance = (2 + factors) * self.output.unit + relative

        result = math.hypot(alpha * typical, beta * data.rms)
        coarse = not tolerance * result + absolute <= COARSE * result
        largest = min(self.output.largest, self.accumulator.largest)
        if not self._fits(data, n * skew * product, spread):
            largest = 0.0
        # Other data, or results that underflow, may round alike in every element.
        varied = data == Uniform(-1, 1) and result * self.output.unit > self.output.tiny
        unbiased = varied and n >= _FEWEST_UNBIASED_TERMS and self._rounds_to_nearest(alpha, beta)
        return DerivedBound(tolerance, absolute / tolerance, coarse, largest, unbiased)

    def _rounds_to_nearest(self, alpha: float, beta: float) -> bool:
        """Whether nothing that the algorithm may do would move all its results the same way."""
        # A factor that is rounded to the result's type makes every element too large or too small.
        mantissas = (math.frexp(factor)[0] / self.output.unit for factor in (alpha, beta))
        if self.truncates_result or not all(mantissa.is_integer() for mantissa in mantissas):
            return False
        if self.without_tensor_cores and not (self.narrowed or self.gain):
            return True
        return self.relative_error() <= _NEGLIGIBLE * self.output.unit

    def _fits(self, data: Uniform, mean: float, spread: float) -> bool:
        """Whether everything on the way to the scaled result stays finite."""
        gain = self.gain or 1
        if self.narrowed and max(-data.lower, data.upper) * gain > self.narrowed.largest:
            return False
        stores = [self.accumulator]
        if self.rounds_before_scaling:
            stores.append(self.output)
        return (mean + _DEVIATIONS * spread) * gain < min(store.largest for store in stores)

    def drift(self, skew: float) -> float:
        """The share of rounding errors that have one sign.

        It grows as the products become indistinguishable at the precision of their sum.
        """
        if skew >= 1:
            return 1.0
        likeness = skew / math.sqrt(1 - skew**2)  # The mean product over its deviation.
        grain = max(self.operands.unit, self.narrowed.unit if self.narrowed else 0)
        return min(1.0, likeness * (self.terms * self.accumulator.unit / 2 + grain))
