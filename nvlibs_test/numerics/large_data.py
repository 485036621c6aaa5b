"""The data of a large problem, which is drawn where it is needed and is the same everywhere."""

import math
from typing import cast

import numpy as np

from nvlibs_test.core.arrays import Array, bits, boxes, convert, extent, module_of
from nvlibs_test.core.element_types import FLOAT, is_integer
from nvlibs_test.core.problem import Problem
from nvlibs_test.numerics.counter_generator import CounterGenerator
from nvlibs_test.numerics.data import (
    Distribution,
    Integers,
    Lattice,
    Negated,
    SmallIntegers,
    Uniform,
)

# Changing this changes the data of cases, on which known-failure files depend.
MAX_STREAMED_ELEMENTS = 1 << 22
# Elements drawn at once: few on the host, to stay in cache; many on a device, to save launches.
_HOST_CHUNK, _DEVICE_CHUNK = 1 << 16, 1 << 24


def is_large(problem: Problem) -> bool:
    return any(tensor.size > MAX_STREAMED_ELEMENTS for tensor in problem.tensors.values())


def is_elementwise(distribution: Distribution) -> bool:
    """Whether each element is drawn by itself, which `fill_by_index` needs."""
    if isinstance(distribution, Negated | Lattice):
        return is_elementwise(distribution.plain)
    return type(distribution) in (Uniform, SmallIntegers, Integers)


def fill_by_index(target: Array, distribution: Distribution, key: str) -> None:
    """Each element's value depends on `key` and on its index in N, C, spatial order."""
    xp, dtype, first = module_of(target), target.dtype, 0
    for box in boxes(target.shape, _HOST_CHUNK if xp is np else _DEVICE_CHUNK):
        count = math.prod(extent(box))
        if isinstance(distribution, Uniform) and distribution.lower == distribution.upper:
            values = xp.full(count, float(distribution.lower))
        else:
            rng = cast(np.random.Generator, CounterGenerator(xp, key, first))
            values = distribution.draw(rng, count, dtype)
        values = values.reshape(extent(box))
        if isinstance(distribution, Lattice):
            values *= distribution.mask(box, target.shape[1], xp)
        _store(target[box], values)
        first += count
    if isinstance(distribution, SmallIntegers) and distribution.keeps_ends:
        for end in (0, -1):
            channels = target[(end, slice(None), *(end,) * (target.ndim - 2))]
            values = convert(channels, FLOAT)
            _store(channels, xp.where(values == 0, FLOAT.type(1), values))


def _store(target: Array, values: Array) -> None:
    """A narrow type is reached through float, since only that rounds alike in NumPy and CuPy."""
    with np.errstate(over="ignore"):
        if target.dtype.itemsize < FLOAT.itemsize and not is_integer(target.dtype):
            values = convert(values, FLOAT)
        bits(target)[...] = bits(convert(values, target.dtype))
