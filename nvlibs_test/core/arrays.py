"""The few array operations that must work alike on NumPy and CuPy."""

import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from nvlibs_test.core import fp8
from nvlibs_test.core.element_types import (
    BFLOAT16,
    FLOAT,
    DType,
    is_fp8,
)

Array: TypeAlias = Any  # numpy.ndarray or cupy.ndarray
Shape: TypeAlias = tuple[int, ...]
Box: TypeAlias = tuple[slice, ...]


ALIGNMENT = 256  # Bytes, of every array that a kernel gets. With less, libraries hide fast kernels.
LANES = 4  # Channels in one vector of NCHW_VECT_C.


def module_of(array: Array) -> Any:
    """NumPy or CuPy, whichever owns `array`."""
    on_host = type(array) is np.ndarray or not hasattr(array, "__cuda_array_interface__")
    return np if on_host else sys.modules["cupy"]


def to_host(array: Array) -> Array:
    """`array` in host memory; no copy if it is there already."""
    if module_of(array) is np:
        return array
    return bits(array).get().view(array.dtype) if is_fp8(array.dtype) else array.get()


def aligned_zeros(xp: Any, count: int, dtype: DType) -> Array:
    """A flat array of `xp`, which is NumPy or CuPy, at an aligned address."""
    nbytes = count * dtype.itemsize
    if xp is not np:  # CUDA aligns every allocation.
        return xp.zeros(nbytes, np.uint8).view(dtype)
    block = np.zeros(nbytes + ALIGNMENT, np.uint8)
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + nbytes].view(dtype)


def bits(array: Array) -> Array:
    """The same memory as unsigned integers, where NaN equals NaN and -0 differs from 0."""
    return array.view(f"u{array.dtype.itemsize}")


def strided_view(array: Array, shape: Shape, strides: Shape) -> Array:
    """`as_strided`, with strides in bytes. NumPy's own cannot describe E5M2, so it gets bits."""
    tricks = module_of(array).lib.stride_tricks
    if is_fp8(array.dtype):
        return tricks.as_strided(bits(array), shape, strides).view(array.dtype)
    return tricks.as_strided(array, shape, strides)


def convert(array: Array, dtype: DType) -> Array:
    """`array` as `dtype`, rounded to nearest; no copy if it has that type already."""
    xp = module_of(array)
    if xp is not np and (is_fp8(array.dtype) or is_fp8(dtype)):
        return _convert_fp8(xp, array, dtype)
    if xp is np or BFLOAT16 not in (array.dtype, dtype) or array.dtype == dtype:
        return array.astype(dtype, copy=False)
    # CuPy's bfloat16 support is partial, so on a device it moves as the top half of a float.
    if array.dtype == BFLOAT16:
        return (bits(array).astype(np.uint32) << 16).view(FLOAT).astype(dtype, copy=False)
    wide = bits(array.astype(FLOAT))
    rounded = (wide + 0x7FFF + ((wide >> 16) & 1)) >> 16
    return xp.where(xp.isnan(array), 0x7FC0, rounded).astype(np.uint16).view(BFLOAT16)


def _convert_fp8(xp: Any, array: Array, dtype: DType) -> Array:
    if array.dtype == dtype:
        return array
    if is_fp8(array.dtype):
        return convert(fp8.decode(xp, bits(array), array.dtype), dtype)
    return fp8.encode(xp, convert(array, FLOAT), dtype).view(dtype)


def assign(target: Array, source: Array) -> Array:
    """Converts and copies `source` into `target`, in one sweep on the host. Returns `target`."""
    if is_fp8(target.dtype):  # CuPy cannot even copy it, and NumPy not from the other FP8 type.
        bits(target)[...] = bits(convert(convert(source, FLOAT), target.dtype))
    else:
        target[...] = source if module_of(source) is np else convert(source, target.dtype)
    return target


def from_vectors(array: Array) -> Array:
    """An NCHW_VECT_C array, indexed N, C / 4, spatial, lane, as N, C, spatial. May be a copy."""
    batch, vectors, *sizes, _ = array.shape
    return module_of(array).moveaxis(array, -1, 2).reshape(batch, vectors * LANES, *sizes)


def to_vectors(array: Array) -> Array:
    """The inverse of `from_vectors`."""
    batch, channels, *sizes = array.shape
    return module_of(array).moveaxis(array.reshape(batch, channels // LANES, LANES, *sizes), 2, -1)


def boxes(shape: Sequence[int], limit: int) -> Iterator[Box]:
    """Covers `shape` in C order with boxes of at most `limit` elements (and at least one)."""
    if math.prod(shape) <= limit:
        return iter([tuple([slice(0, size) for size in shape])])
    steps = []
    for size in reversed(shape):
        pieces = -(-size // max(1, limit))
        steps.append(-(-size // pieces))  # Even pieces, so that the last is no sliver.
        limit //= size
    return itertools.product(
        *(
            [slice(start, min(start + step, size)) for start in range(0, size, step)]
            for size, step in zip(shape, reversed(steps))
        )
    )


def extent(box: Sequence[slice]) -> Shape:
    """The shape of a box."""
    return tuple([span.stop - span.start for span in box])


def shifted(span: slice, origin: slice) -> slice:
    """`span`, which counts from the start of `origin`, counted from zero."""
    return slice(origin.start + span.start, origin.start + span.stop)
