"""Coarse maps of where a result's wrong elements lie, for the report."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nvlibs_test.core.arrays import Array, Shape

_MAX_CELLS = 24  # The most cells that a map has along each axis.
_LEVELS = 9
# By rank, the pairs of axes to map. Together they show every axis.
_PLANES = {3: ((1, 2), (0, 1)), 4: ((2, 3), (0, 1)), 5: ((3, 4), (1, 2), (0, 1))}


class HeatMaps:
    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._cells = [min(size, _MAX_CELLS) for size in shape]
        self._counts = {
            (down, across): np.zeros((self._cells[down], self._cells[across]), np.int64)
            for down, across in _PLANES[len(shape)]
        }

    def add(self, indices: Sequence[Array]) -> None:
        """`indices` has, for each axis, the coordinate of each wrong element."""
        cell = [at * cells // size for at, cells, size in zip(indices, self._cells, self._shape)]
        for (down, across), counts in self._counts.items():
            flat = cell[down] * self._cells[across] + cell[across]
            counts += np.bincount(flat, minlength=counts.size).reshape(counts.shape)

    def planes(self, names: Sequence[str]) -> list[dict[str, Any]]:
        """A digit per cell: 0 if none of its elements is wrong, 9 where the most of them are."""
        planes = []
        for axes, counts in self._counts.items():
            density = counts / np.outer(*map(self._widths, axes))
            digits = np.ceil(density / density.max() * _LEVELS).astype(int)
            planes.append(
                {
                    "axes": [names[axis] for axis in axes],
                    "sizes": [self._shape[axis] for axis in axes],
                    "cells": ["".join(map(str, line)) for line in digits.tolist()],
                }
            )
        return planes

    def _widths(self, axis: int) -> Array:
        cells = self._cells[axis]
        return np.diff(-(-np.arange(cells + 1) * self._shape[axis] // cells))
