"""Convolution as matrix products: one per filter tap, or one over an unfolded input.

Arrays are channels-last and split by group: images [group, N, *spatial, channel] and filters
[group, *taps, C, K]. The input is already padded. They hold float or double values; a half
accumulator is had by rounding after each short block of products, as a tensor core does.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from nvlibs_test.core.arrays import Array, Shape, module_of
from nvlibs_test.core.element_types import HALF, DType

_HALF_BLOCK = 16
_MAX_HALF_BLOCKS = 64  # Longer sums take longer blocks, to bound the time spent in Python.


@dataclass(frozen=True)
class Sweep:
    """How a filter moves over a padded input, and what it sums in."""

    taps: Shape
    outputs: Shape
    stride: Shape
    dilation: Shape
    accumulator: DType

    def windows(self) -> Iterator[tuple[Any, Any]]:
        """For each tap, its index into a filter and the index of what it reads in the input."""
        whole = [slice(None)]
        reads = (
            [slice(t * d, t * d + (count - 1) * s + 1, s) for t in range(taps)]
            for taps, count, s, d in zip(self.taps, self.outputs, self.stride, self.dilation)
        )
        in_filter = itertools.product(whole, *map(range, self.taps))
        return zip(in_filter, itertools.product(whole, whole, *reads))

    def product(self, a: Array, b: Array) -> Array:
        depth = a.shape[-1]
        if self.accumulator != HALF:
            return a * b if depth == 1 else a @ b
        step = max(_HALF_BLOCK, depth // _MAX_HALF_BLOCKS)
        total = (a[..., :step] @ b[:, :step]).astype(HALF)
        for start in range(step, depth, step):
            total += a[..., start : start + step] @ b[:, start : start + step]
        return total


class ImplicitGemm:
    """One product per tap, with no workspace."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep

    def forward(self, x: Array, w: Array, y: Array) -> None:
        for tap, reads in self._sweep.windows():
            y += self._sweep.product(_matrix(x[reads]), w[tap]).reshape(y.shape)

    def data_gradient(self, x: Array, w: Array, y: Array) -> None:
        rows = _matrix(y)
        for tap, reads in self._sweep.windows():
            share = self._sweep.product(rows, w[tap].swapaxes(1, 2))
            x[reads] += share.reshape(*y.shape[:-1], -1)

    def filter_gradient(self, x: Array, w: Array, y: Array) -> None:
        rows = _matrix(y)
        for tap, reads in self._sweep.windows():
            w[tap] += self._sweep.product(_matrix(x[reads]).swapaxes(1, 2), rows)


class Gemm:
    """One product over all taps, with the windows unfolded into the workspace."""

    def __init__(self, sweep: Sweep, workspace: Array) -> None:
        self._sweep = sweep
        self._workspace = workspace

    def forward(self, x: Array, w: Array, y: Array) -> None:
        y += self._sweep.product(self._unfold(x), _matrix(w)).reshape(y.shape)

    def data_gradient(self, x: Array, w: Array, y: Array) -> None:
        columns = self._columns(x, y.dtype)
        shares = self._sweep.product(_matrix(y), _matrix(w).swapaxes(1, 2))
        columns[...] = shares.reshape(columns.shape)
        for number, (_, reads) in enumerate(self._sweep.windows()):
            x[reads] += columns[..., number, :]

    def filter_gradient(self, x: Array, w: Array, y: Array) -> None:
        w += self._sweep.product(self._unfold(x).swapaxes(1, 2), _matrix(y)).reshape(w.shape)

    def _columns(self, x: Array, dtype: DType) -> Array:
        shape = (*x.shape[:2], *self._sweep.outputs, math.prod(self._sweep.taps), x.shape[-1])
        return self._workspace[: math.prod(shape) * dtype.itemsize].view(dtype).reshape(shape)

    def _unfold(self, x: Array) -> Array:
        columns = self._columns(x, x.dtype)
        for number, (_, reads) in enumerate(self._sweep.windows()):
            columns[..., number, :] = x[reads]
        return columns.reshape(len(x), -1, columns.shape[-2] * columns.shape[-1])


def _matrix(array: Array) -> Array:
    """[group, everything between, last axis]."""
    return module_of(array).ascontiguousarray(array).reshape(len(array), -1, array.shape[-1])
