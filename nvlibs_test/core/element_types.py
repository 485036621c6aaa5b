"""The element types that a tensor can have: one row of `ELEMENT_TYPES` each."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

DType: TypeAlias = np.dtype[Any]

DOUBLE: DType = np.dtype(np.float64)
FLOAT: DType = np.dtype(np.float32)
HALF: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
E4M3: DType = np.dtype(ml_dtypes.float8_e4m3fn)
E5M2: DType = np.dtype(ml_dtypes.float8_e5m2)
INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)


@dataclass(frozen=True)
class Format:
    """The limits of a floating-point format."""

    unit: float  # The unit roundoff: the largest relative error of rounding to nearest.
    tiny: float  # The smallest subnormal.
    largest: float

    @classmethod
    def of(cls, dtype: DType) -> "Format":
        info = ml_dtypes.finfo(dtype)
        return cls(float(info.eps) / 2, float(info.smallest_subnormal), float(info.max))

    @property
    def whole_numbers(self) -> float:
        """Every integer up to this is representable."""
        return 1 / self.unit

    @property
    def smallest_normal(self) -> float:
        return self.tiny / (2 * self.unit)

    def holds(self, other: "Format") -> bool:
        """Whether converting from `other` loses nothing."""
        return self.unit <= other.unit and self.tiny <= other.tiny


@dataclass(frozen=True)
class ElementType:
    schema_name: str  # Its value of the schema's DataType.
    format: Format | None  # None for an integer.
    # The bits that a result starts with. For a floating-point type they are a NaN of their own,
    # which tells an element that was never written from a stray read.
    poison: int
    has_infinity: bool


ELEMENT_TYPES: dict[DType, ElementType] = {
    DOUBLE: ElementType("DATA_DOUBLE", Format.of(DOUBLE), 0x7FFA5A5A5A5A5A5A, has_infinity=True),
    FLOAT: ElementType("DATA_FLOAT", Format.of(FLOAT), 0x7FDA5A5A, has_infinity=True),
    HALF: ElementType("DATA_HALF", Format.of(HALF), 0x7E5A, has_infinity=True),
    BFLOAT16: ElementType("DATA_BFLOAT16", Format.of(BFLOAT16), 0x7FDA, has_infinity=True),
    # E4M3 has one NaN of each sign, so its poison is also what a kernel's own NaN may be.
    E4M3: ElementType("DATA_FP8_E4M3", Format.of(E4M3), 0x7F, has_infinity=False),
    E5M2: ElementType("DATA_FP8_E5M2", Format.of(E5M2), 0x7D, has_infinity=True),
    INT8: ElementType("DATA_INT8", None, 0xA5, has_infinity=False),
    UINT8: ElementType("DATA_UINT8", None, 0xA5, has_infinity=False),
    INT32: ElementType("DATA_INT32", None, 0xA5A5A5A5, has_infinity=False),
}

# By dtype, and by the names that `Numerics` uses.
FORMATS: dict[DType | str, Format] = {
    **{dtype: row.format for dtype, row in ELEMENT_TYPES.items() if row.format},
    **{dtype.name: row.format for dtype, row in ELEMENT_TYPES.items() if row.format},
    "tf32": Format(2.0**-11, 2.0**-136, Format.of(FLOAT).largest),
    # A float with 13 bits of mantissa, which is what tensor cores sum FP8 products in.
    "float22": Format(2.0**-14, 2.0**-139, Format.of(FLOAT).largest),
}


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_fp8(dtype: DType) -> bool:
    return dtype in (E4M3, E5M2)


def weakest(*formats: Format) -> Format:
    """The worst of each limit: what holds for a value that passes through them all."""
    return Format(
        max(f.unit for f in formats), max(f.tiny for f in formats), min(f.largest for f in formats)
    )
