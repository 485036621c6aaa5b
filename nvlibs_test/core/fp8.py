"""The two 8-bit floating-point types, handled as bytes, since CuPy has no kernels for them."""

import functools
from typing import Any

import ml_dtypes
import numpy as np

from nvlibs_test.core.element_types import ELEMENT_TYPES, FLOAT, FORMATS, DType

SIGN_BIT = 0x80
_FLOAT_MANTISSA, _FLOAT_BIAS = 23, 127


@functools.cache
def values(dtype: DType) -> Any:
    """What each of the 256 bytes stands for, as a float."""
    return np.arange(256, dtype=np.uint8).view(dtype).astype(FLOAT)


def overflow_code(dtype: DType) -> int:
    """The byte after that of the largest finite value: infinity, or NaN where there is none."""
    return int(np.isfinite(values(dtype)[:SIGN_BIT]).sum())


def decode(xp: Any, codes: Any, dtype: DType) -> Any:
    """Floats from bytes. `xp` is NumPy or CuPy."""
    return xp.asarray(values(dtype))[codes]


def encode(xp: Any, floats: Any, dtype: DType) -> Any:
    """Bytes from floats, as ml_dtypes converts: to nearest, ties to even, without saturation."""
    info, sizes = ml_dtypes.finfo(dtype), abs(floats)
    dropped, bias = _FLOAT_MANTISSA - info.nmant, 1 - info.minexp
    wide = sizes.view(np.uint32).astype(np.int64)
    rounded = (wide + (1 << (dropped - 1)) - 1 + ((wide >> dropped) & 1)) >> dropped
    normal = rounded - ((_FLOAT_BIAS - bias) << info.nmant)
    is_small = sizes < float(info.smallest_normal)
    subnormal = xp.rint(xp.where(is_small, sizes, 0) / FORMATS[dtype].tiny).astype(np.int64)
    codes = xp.minimum(xp.where(is_small, subnormal, normal), overflow_code(dtype))
    if ELEMENT_TYPES[dtype].has_infinity:
        codes = xp.where(xp.isnan(floats), overflow_code(dtype) + 2, codes)  # The quiet NaN.
    return (codes + SIGN_BIT * (floats.view(np.int32) < 0)).astype(np.uint8)
