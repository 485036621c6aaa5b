"""Winograd's minimal filtering, for unit stride and dilation. Arrays are as in `direct`."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from nvlibs_test.backends.numpy.direct import Sweep
from nvlibs_test.core.arrays import Array, Shape, module_of

# Where the polynomials are evaluated, best conditioned first; infinity is always added.
_POINTS = (0, 1, -1, 2, -2, 1 / 2, -1 / 2, 4, -1 / 4, -3 / 4, 4 / 3, -4)


@functools.cache
def matrices(tile: int, taps: int) -> tuple[Array, Array, Array]:
    """Toom-Cook's maps from a tile of input, of taps and of output to the evaluation points."""

    def evaluation(terms: int) -> Array:
        finite = np.vander(np.array(_POINTS[: tile - 1], float), terms, increasing=True)
        return np.vstack([finite, np.eye(terms)[-1]])

    # Interpolation, transposed: row i is the polynomial that vanishes at every point but the i-th.
    points = np.array(_POINTS[: tile - 1], float)
    data, scale = np.zeros((tile, tile)), np.ones((tile, 1))
    for row in range(tile):
        others = points[np.arange(tile - 1) != row]
        data[row, : len(others) + 1] = np.polynomial.polynomial.polyfromroots(others)
        if row < tile - 1:
            scale[row] = np.prod(points[row] - others)
    return data, evaluation(taps) / scale, evaluation(tile - taps + 1)


class Winograd:
    """An axis with one tap needs no transform, and has tiles of one element."""

    def __init__(self, sweep: Sweep, tile: int) -> None:
        self._sweep = sweep
        self._tiles = tuple(tile if taps > 1 else 1 for taps in sweep.taps)
        self._steps = tuple(size - taps + 1 for size, taps in zip(self._tiles, sweep.taps))
        self._counts = tuple(-(-size // step) for size, step in zip(sweep.outputs, self._steps))
        self._data, self._filter, self._output = zip(*map(matrices, self._tiles, sweep.taps))
        # The positions of a tile are the taps of a sweep that moves a tile at a time.
        ones = (1,) * len(sweep.taps)
        self._inputs = Sweep(self._tiles, self._counts, self._steps, ones, sweep.accumulator)
        self._outputs = Sweep(self._steps, self._counts, self._steps, ones, sweep.accumulator)

    def forward(self, x: Array, w: Array, y: Array) -> None:
        data = self.transform(self._data, _cut(x, self._inputs))
        _paste(y, _adjoint(self._output, data @ self.transform(self._filter, w)), self._outputs)

    def data_gradient(self, x: Array, w: Array, y: Array) -> None:
        gradient = self.transform(self._output, _cut(y, self._outputs))
        product = gradient @ self.transform(self._filter, w).swapaxes(-1, -2)
        _paste(x, _adjoint(self._data, product), self._inputs)

    def filter_gradient(self, x: Array, w: Array, y: Array) -> None:
        data = self.transform(self._data, _cut(x, self._inputs)).swapaxes(-1, -2)
        w += _adjoint(self._filter, data @ self.transform(self._output, _cut(y, self._outputs)))

    @staticmethod
    def transform(maps: Sequence[Array], array: Array) -> Array:
        """Multiplies each tile axis of [group, *tile, rows, columns] by its matrix."""
        xp = module_of(array)
        for axis, matrix in enumerate(maps, 1):
            flat = array.reshape(math.prod(array.shape[:axis]), array.shape[axis], -1)
            product = xp.asarray(matrix.astype(array.dtype)) @ flat
            array = product.reshape(*array.shape[:axis], -1, *array.shape[axis + 1 :])
        return array


def _adjoint(maps: Sequence[Array], array: Array) -> Array:
    return Winograd.transform([matrix.T for matrix in maps], array)


def _cut(image: Array, tiles: Sweep) -> Array:
    """An image as [group, *tile, batch and tile number, channel], with zeros past its end."""
    groups, batch, *_, channels = image.shape
    cut = module_of(image).zeros(
        (groups, *tiles.taps, batch, *tiles.outputs, channels), image.dtype
    )
    for position, reads in tiles.windows():
        part = image[reads]
        cut[position][_corner(part.shape)] = part
    return cut.reshape(groups, *tiles.taps, -1, channels)


def _paste(image: Array, cut: Array, tiles: Sweep) -> None:
    """The adjoint of `_cut`."""
    cut = cut.reshape(len(image), *tiles.taps, image.shape[1], *tiles.outputs, -1)
    for position, reads in tiles.windows():
        part = image[reads]
        part += cut[position][_corner(part.shape)]


def _corner(shape: Shape) -> tuple[slice, ...]:
    return tuple(slice(size) for size in shape)
