"""Random data that depends on the seed and the shapes alone, never on layout or device."""

import abc
import functools
import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from nvlibs_test.core.arrays import Array, Box, Shape, boxes, extent, module_of
from nvlibs_test.core.element_types import DOUBLE, FLOAT, DType
from nvlibs_test.numerics.counter_generator import CounterGenerator

_CHUNK = 1 << 16


class Distribution(Protocol):
    def draw(self, rng: np.random.Generator, count: int, dtype: DType) -> Array:
        """Values that will be stored as `dtype`, in any type."""


@dataclass(frozen=True)
class Uniform:
    """Full-mantissa values, which are rounded to the tensor's type as they are stored."""

    lower: float
    upper: float

    @property
    def mean(self) -> float:
        return self.lower / 2 + self.upper / 2

    @property
    def deviation(self) -> float:
        return (self.upper / 2 - self.lower / 2) / math.sqrt(3)

    @property
    def rms(self) -> float:
        return math.hypot(self.mean, self.deviation)

    def draw(self, rng: np.random.Generator, count: int, dtype: DType) -> Array:
        if self.lower == self.upper:
            return np.full(count, self.lower)
        width = 8 if dtype == DOUBLE else 4
        unscaled = (self.lower, self.upper) == (-1, 1)
        # Scaling by a power of two is exact, so floats are rounded once either way.
        work = FLOAT if unscaled and dtype == FLOAT else DOUBLE
        values = _random_integers(rng, count, width).astype(work)
        values *= 2.0 ** (1 - 8 * width)
        if not unscaled:
            values *= self.upper / 2 - self.lower / 2
            values += self.mean
        return values


@dataclass(frozen=True)
class SmallIntegers:
    """Plus or minus 1 to `largest` with probability `density`, and otherwise zero."""

    largest: int  # A power of two, so that a random byte gives a value.
    density: float = 1.0
    keeps_ends: bool = False  # No channel is zero at the first or last position of the batch.

    @property
    def rms(self) -> float:
        return math.sqrt(self.density * (self.largest + 1) * (2 * self.largest + 1) / 6)

    def draw(self, rng: np.random.Generator, count: int, dtype: DType) -> Array:
        values = _random_integers(rng, count, 1)
        values &= 2 * self.largest - 1
        values -= self.largest
        values += (values >= 0).view(np.int8)
        if self.density < 1:
            values *= rng.random(count) < self.density
        return values


@dataclass(frozen=True)
class Integers:
    """`lower` to `upper`, both included, with probability `density`, and otherwise `zero`."""

    lower: int
    upper: int
    zero: int = 0  # The stored value that stands for 0. `mean` and `rms` count from it.
    density: float = 1.0

    @property
    def mean(self) -> float:
        return self.density * ((self.lower + self.upper) / 2 - self.zero)

    @property
    def rms(self) -> float:
        variance = ((self.upper - self.lower + 1) ** 2 - 1) / 12
        return math.sqrt(self.density * variance + self.mean**2 / self.density)

    def draw(self, rng: np.random.Generator, count: int, dtype: DType) -> Array:
        values = rng.integers(self.lower, self.upper, count, np.int32, endpoint=True)
        if self.density < 1:
            is_kept = rng.random(count) < self.density
            values = module_of(values).where(is_kept, values, np.int32(self.zero))
        return values


@dataclass(frozen=True)
class Piecewise:
    """Each box of a tensor has its own distribution. `fill` draws them one by one."""

    pieces: tuple[tuple[Box, Distribution], ...]

    def draw(self, rng: np.random.Generator, count: int, dtype: DType) -> Array:
        raise TypeError("its values depend on their places")


@dataclass(frozen=True)
class Negated:
    """The draws of `plain` with their signs changed; for Integers, as far as their range allows."""

    plain: Distribution

    def draw(self, rng: np.random.Generator, count: int, dtype: DType) -> Array:
        values = self.plain.draw(rng, count, dtype)
        if isinstance(self.plain, Integers):
            return np.clip(2 * self.plain.zero - values, self.plain.lower, self.plain.upper)
        return -values


@dataclass(frozen=True)
class Sprinkled:
    """The draws of `plain`, with about a share `density` of them replaced by `values` in turn."""

    plain: Distribution
    values: tuple[float, ...]
    density: float

    def draw(self, rng: np.random.Generator, count: int, dtype: DType) -> Array:
        values = self.plain.draw(rng, count, dtype).astype(np.float64)
        chosen = min(count, max(len(self.values), round(self.density * count)))
        values[rng.choice(count, chosen, replace=False)] = np.resize(self.values, chosen)
        return values


@dataclass(frozen=True)
class Lattice:
    """The draws of `plain` at every `steps`-th spatial position, and zero between."""

    plain: Distribution
    steps: Shape

    def draw(self, rng: np.random.Generator, count: int, dtype: DType) -> Array:
        return self.plain.draw(rng, count, dtype)

    def mask(self, box: Box, channels: int, xp: Any = np) -> Array:
        """Each plane shifts the lattice, so that enough of them cover every position."""
        image, channel, *positions = xp.ogrid[box]
        shift, mask = image * channels + channel, True
        for position, step in zip(positions, self.steps):
            mask = mask & (position % step == shift % step)
            shift = shift // step
        return mask


@dataclass(frozen=True)
class Edited(abc.ABC):
    """The draws of `plain`, which a subclass changes once the whole tensor is filled."""

    plain: Distribution

    def draw(self, rng: np.random.Generator, count: int, dtype: DType) -> Array:
        return self.plain.draw(rng, count, dtype)

    @abc.abstractmethod
    def edit(self, target: Array, rng: np.random.Generator) -> None:
        """`target` is on the host, and indexed N, C, spatial."""


def _random_integers(rng: np.random.Generator | CounterGenerator, count: int, width: int) -> Array:
    """Random signed integers of `width` bytes each."""
    if isinstance(rng, CounterGenerator):
        return rng.signed(count, width)
    return rng.bit_generator.random_raw(-(-count * width // 8)).view(f"i{width}")[:count]


def generator(seed: int, shapes: Iterable[Shape]) -> np.random.Generator:
    key = " ".join(map(str, [seed, *(size for shape in shapes for size in shape)]))
    return np.random.Generator(np.random.SFC64(_seed_of(key)))  # NumPy's fastest bit generator.


@functools.lru_cache(maxsize=8)  # An item's passes share a key.
def _seed_of(key: str) -> np.random.SeedSequence:
    return np.random.SeedSequence(np.frombuffer(hashlib.sha256(key.encode()).digest(), "<u4", 4))


def fill(target: Array, distribution: Distribution, rng: np.random.Generator) -> None:
    """Draws in N, C, spatial order, whatever the order in memory."""
    if isinstance(distribution, Piecewise):
        for box, piece in distribution.pieces:
            fill(target[box], piece, rng)
        return
    for box in boxes(target.shape, _CHUNK):
        shape = extent(box)
        values = distribution.draw(rng, math.prod(shape), target.dtype).reshape(shape)
        if isinstance(distribution, Lattice):
            values *= distribution.mask(box, target.shape[1])
        with np.errstate(over="ignore"):
            target[box] = values
    if isinstance(distribution, SmallIntegers) and distribution.keeps_ends:
        for end in (0, -1):
            channels = target[(end, slice(None), *(end,) * (target.ndim - 2))]
            channels[channels == 0] = 1
    if isinstance(distribution, Edited):
        distribution.edit(target, rng)
