"""NumPy source text for arrays. NumPy has no bfloat16, so a script holds that as its bits."""

import itertools
from collections.abc import Iterable

import numpy as np

from nvlibs_test.core.arrays import Array, bits
from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, is_integer
from nvlibs_test.search.scripts.tracing import literal

BFLOAT16_FUNCTION = "bfloat16 = lambda v: (np.float32(v).view(np.int32) >> 16).astype(np.int16)"


def number_text(value: float, digits: int = 17) -> str:
    if not np.isfinite(value):
        return str(literal(float(value)))
    if value == 0 and np.signbit(value):
        return "-0.0"
    return repr(float(f"{value:.{digits}g}")).removesuffix(".0")


def list_text(array: Array) -> str:
    """The shortest flat list that gives these values again in the array's type."""
    if is_integer(array.dtype) or array.dtype.kind in "biu":
        texts = list(map(str, array.ravel().tolist()))
    elif array.dtype in (DOUBLE, BFLOAT16):
        digits = 17 if array.dtype == DOUBLE else 9
        texts = [number_text(value, digits) for value in array.astype(DOUBLE).ravel()]
    else:
        narrow = array if array.dtype.kind == "f" and array.itemsize > 1 else array.astype("f4")
        texts = [number_text(float(str(value))) for value in narrow.ravel()]
    if len(texts) > 3 and len(set(texts)) == 1:
        return f"[{texts[0]}] * {len(texts)}"
    return f"[{', '.join(texts)}]"


def array_literal(array: Array) -> str:
    values = list_text(array)
    if array.dtype == BFLOAT16:
        return f"bfloat16({values}).view({literal(array.dtype)}).reshape({array.shape})"
    if array.ndim == 0:
        return f"np.array({values[1:-1]}, {literal(array.dtype)})"
    text = f"np.array({values}, {literal(array.dtype)})"
    return text if array.ndim == 1 else f"{text}.reshape({array.shape})"


def view_text(array: Array, sources: Iterable[tuple[str, Array]]) -> str | None:
    """`array` as a view of the same memory as one of the named `sources`."""
    for text, source in sources:
        if source.ctypes.data == array.ctypes.data:
            for suffix, view in _arrangements(source, array):
                if _steps(view) == _steps(array):
                    return text + suffix
    return None


def copy_text(array: Array, sources: Iterable[tuple[str, Array]]) -> str | None:
    """A packed `array` as a copy of one of the named `sources`."""
    for text, source in sources if array.flags.c_contiguous else ():
        for suffix, view in _arrangements(source, array):
            if np.array_equal(bits(view), bits(array)):
                return f"{text}{suffix}.copy()"
    return None


def _arrangements(source: Array, like: Array) -> Iterable[tuple[str, Array]]:
    """The ways to give `source` the shape and the type of `like`, each with its method calls."""
    if (source.size, source.itemsize) != (like.size, like.itemsize):
        return
    cast = "" if source.dtype == like.dtype else f".view({literal(like.dtype)})"
    for order in itertools.permutations(range(source.ndim)):
        view = source.transpose(order)
        turn = "" if order == tuple(range(source.ndim)) else f".transpose{order}"
        if view.shape == like.shape:
            yield turn + cast, view
    if source.shape != like.shape:
        yield f".reshape({like.shape}){cast}", source.reshape(like.shape)


def _steps(array: Array) -> list[int]:
    return [stride for stride, size in zip(array.strides, array.shape) if size > 1]
