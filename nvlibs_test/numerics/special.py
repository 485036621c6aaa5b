"""Data with special values in it, and what a kernel may make of it. See docs/special-values.md."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nvlibs_test.core.arrays import Array, Box
from nvlibs_test.core.backend import Numerics
from nvlibs_test.core.case_data import NonFinite
from nvlibs_test.core.element_types import ELEMENT_TYPES, FORMATS, DType, is_fp8
from nvlibs_test.numerics.data import Distribution, Edited
from nvlibs_test.numerics.fp8 import unrounded
from nvlibs_test.numerics.passes import Block

_INFINITIES = (math.inf, -math.inf)
# The share of the result that special values should reach. The rest shows whether they spread.
_REACHED = 0.4
_AT_AN_END = 0.4  # How often a special value is put at the first or last index of an axis.


@dataclass(frozen=True)
class Marked(Edited):
    """The draws of `plain`, with `values` in turn at `count` places.

    Many lie at the ends of an axis, since those are what a kernel reads to fill up a vector.
    """

    values: tuple[float, ...]
    count: int

    @classmethod
    def reaching(cls, plain: Distribution, values: tuple[float, ...], reach: float) -> "Marked":
        """`reach` is the share of the result that one element of the tensor contributes to."""
        return cls(plain, values, max(1, round(_REACHED / reach)))

    def edit(self, target: Array, rng: np.random.Generator) -> None:
        index = []
        for size in target.shape:
            anywhere = rng.integers(size, size=self.count)
            end = rng.choice((0, size - 1), self.count)
            index.append(np.where(rng.random(self.count) < _AT_AN_END, end, anywhere))
        target[tuple(index)] = np.resize(rng.permutation(self.values), self.count)


@dataclass(frozen=True)
class Zeroed(Edited):
    """The draws of `plain`, with zeros at the first half of the indices along `axis`.

    Of four indices or more, the last is zero too.
    """

    axis: int

    def edit(self, target: Array, rng: np.random.Generator) -> None:
        slices = np.moveaxis(target, self.axis, 0)
        slices[: max(1, len(slices) // 2)] = 0
        if len(slices) >= 4:
            slices[-1] = 0


@dataclass(frozen=True)
class Scaled:
    """The draws of `plain` times a power of two."""

    plain: Distribution
    factor: float

    def draw(self, rng: np.random.Generator, count: int, dtype: DType) -> Array:
        return self.plain.draw(rng, count, dtype).astype(np.float64) * self.factor


def kinds_of(non_finite: NonFinite, dtype: DType) -> dict[str, tuple[float, ...]]:
    """The values of each pass, by name. NaN gets its own, where it cannot hide an infinity."""
    kinds: dict[str, tuple[float, ...]] = {}
    if non_finite != "FINITE_ONLY" and ELEMENT_TYPES[dtype].has_infinity:
        kinds["infinities"] = _INFINITIES
    if non_finite == "INFINITIES_AND_NAN":
        kinds["NaN"] = (math.nan,)
    return kinds


@dataclass(frozen=True)
class Policy:
    """The declarations that change what a pass with NaN or infinity accepts."""

    spreads: bool
    saturates: bool
    activation_drops_nan: bool

    @classmethod
    def of(cls, numerics: Numerics, may_saturate: bool) -> "Policy":
        spreads = numerics.spreads_nan or numerics.transform is not None
        return cls(spreads, numerics.saturates or may_saturate, numerics.activation_drops_nan)


class Allowed(NamedTuple):
    """Part of a result on the host. Each element may equal that of any one of `options`."""

    box: Box
    options: tuple[Array, ...]  # The first is what IEEE arithmetic makes of the definition.
    unchecked: Array | bool = False  # Where any value will do.
    slack: Array | float = 0.0  # How far an element may lie from a finite option.

    @classmethod
    def of(cls, box: Box, values: Array, policy: Policy) -> "Allowed":
        """An algorithm that spreads special values is held only to losing none."""
        if not policy.spreads:
            return cls(box, (values,))
        any_special = (np.full_like(values, value) for value in (math.nan, *_INFINITIES))
        return cls(box, (values, *any_special), unchecked=np.isfinite(values))

    def or_else(self, change: Callable[[Array], Array]) -> "Allowed":
        return self._replace(options=(*self.options, *map(change, self.options)))

    def then(self, change: Callable[[Array], Array]) -> "Allowed":
        return self._replace(options=tuple(map(change, self.options)))

    def stored(self, dtype: DType, policy: Policy) -> Block:
        """What to expect once the values are in the result's type."""
        top = FORMATS[dtype].largest
        allowed = self.then(lambda v: np.where(abs(v) > top, np.copysign(np.inf, v), v))
        if policy.saturates:
            allowed = allowed.or_else(lambda values: values.clip(-top, top))
        return Block(
            self.box, allowed.options[0], nearest=functools.partial(allowed._nearest, dtype)
        )

    def _nearest(self, dtype: DType, found: Array) -> Array:
        accepted = self.unchecked
        for option in self.options:
            meant = unrounded(found, option, dtype) if is_fp8(dtype) else found
            accepted = accepted | (meant == option) | (np.isnan(meant) & np.isnan(option))
            with np.errstate(invalid="ignore"):  # The difference of two infinities.
                accepted = accepted | (abs(meant - option) <= self.slack)
        return np.where(accepted, found, self.options[0])
