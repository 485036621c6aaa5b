"""Pooling and its gradients, for sliding and adaptive windows alike.

A problem's `bins` say which inputs each output reads. Padding is never read: it only counts in
the divisor of an average. A NaN is the maximum of every window that holds one.

Each function takes any number of images and channels, and returns float64. Inside, an array is
indexed [*spatial, plane] or [position, plane], and a tile of windows [tap, output, plane].
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nvlibs_test.core.arrays import Array, Shape, assign, boxes, module_of
from nvlibs_test.core.element_types import DOUBLE, FLOAT
from nvlibs_test.ops.pool.problem import Bins, Pooling, is_maximum

_HOST_TILE, _DEVICE_TILE = 1 << 18, 1 << 25  # Elements in one tile of windows.


class _Tile(NamedTuple):
    outputs: slice
    # [tap, output]: the position that each tap reads. A tap that is not `inside` repeats another
    # position of its window.
    reads: Array
    inside: Array  # [tap, output]: whether the tap lies inside both the image and its window.


def pool(problem: Pooling, x: Array) -> Array:
    if is_maximum(problem.mode):
        return _images(_reduce(_planes(x, exact=True), problem.bins, True).astype(DOUBLE), x)
    return _images(_reduce(_planes(x), problem.bins) / _divisors(problem, x), x)


def average_gradient(problem: Pooling, dy: Array) -> Array:
    shares = _planes(dy) / _divisors(problem, dy)
    if all(axis.step == 1 for axis in problem.bins):
        return _images(_reduce(shares, list(map(_readers, problem.bins, problem.x.shape[2:]))), dy)
    shares, dx = _flat(shares), _zero_gradient(problem, dy)
    for tile in _tiles(problem, shares):
        _Taps(tile, module_of(dy).repeat(tile.inside, shares.shape[1], 2)).add(dx, shares)
    return _images(dx, dy, problem.x.shape)


def max_gradient(problem: Pooling, x: Array, dy: Array, preference: Array) -> Array:
    """Of a window's tied maxima, the first with the highest `preference` takes its gradient."""
    xp, gradient, ranks = module_of(x), _flat(_planes(dy)), _flat(_planes(preference))
    inputs, dx = _flat(_planes(x, exact=True)), _zero_gradient(problem, x)
    ranks = xp.where(xp.isfinite(ranks), ranks, 0)
    for tile in _tiles(problem, inputs):
        chosen = xp.where(_maxima(inputs, tile), ranks[tile.reads], -np.inf).argmax(axis=0)
        mask = xp.arange(len(tile.reads))[:, None, None] == chosen
        _Taps(tile, mask, one_each=True).add(dx, gradient)
    return _images(dx, x, problem.x.shape)


def max_gradient_limits(problem: Pooling, x: Array, dy: Array) -> tuple[Array, Array, Array]:
    """Each element's least and greatest gradient over all ways to break ties, and that of |dy|."""
    xp, inputs, gradient = module_of(x), _flat(_planes(x, exact=True)), _flat(_planes(dy))
    least, magnitudes, tied = _zero_gradient(problem, x), _zero_gradient(problem, x), None
    sizes = abs(gradient)
    for tile in _tiles(problem, inputs):
        maxima = _maxima(inputs, tile)
        ties_here = int(xp.count_nonzero(maxima)) > maxima[0].size
        taps = _Taps(tile, maxima, one_each=not ties_here)
        taps.add(least, gradient)
        taps.add(magnitudes, sizes)
        if ties_here:
            tied = tied or [xp.zeros_like(least), xp.zeros_like(least)]
            ties = _Taps(tile, maxima & (maxima.sum(axis=0) > 1))
            ties.add(tied[0], xp.maximum(gradient, 0))
            ties.add(tied[1], xp.minimum(gradient, 0))
    # So far each tied maximum has its window's whole gradient. It may also get none of it.
    limits = (least - tied[0], least - tied[1]) if tied else (least, least)
    least, greatest, magnitudes = (_images(a, x, problem.x.shape) for a in (*limits, magnitudes))
    return least, greatest, magnitudes


def max_positions(problem: Pooling, x: Array, preferred: Array) -> Array:
    """Where each window's maximum lies in its plane: at `preferred` if one is there, else first."""
    xp, inputs, wishes = module_of(x), _flat(_planes(x, exact=True)), _flat(_planes(preferred))
    positions = xp.empty_like(wishes)
    for tile in _tiles(problem, inputs):
        maxima, reads, wish = _maxima(inputs, tile), tile.reads[..., None], wishes[tile.outputs]
        first = xp.where(maxima, reads, len(inputs)).min(axis=0)
        positions[tile.outputs] = xp.where((maxima & (reads == wish)).any(axis=0), wish, first)
    return _images(positions, x, problem.y.shape)


def _reduce(planes: Array, bins: Sequence[Bins], maximum: bool = False) -> Array:
    """The sum or maximum of each window, taken along one axis after another."""
    xp = module_of(planes)
    combine = xp.maximum if maximum else xp.add
    for number, axis in enumerate(bins):
        lead, trail = planes.shape[:number], planes.shape[number + 1 :]
        lines = planes.reshape(math.prod(lead), planes.shape[number], -1)
        total = None
        per_tap = len(lines) * len(axis.first) * lines.shape[2]
        for (span,) in boxes([max(1, axis.count.max())], _tile_elements(planes) // per_tap):
            reads, inside = _reads(axis, slice(None), span, lines.shape[1])
            windows = lines.take(xp.asarray(reads), axis=1)
            if not maximum and not inside.all():
                taps, outputs = map(xp.asarray, np.nonzero(~inside))
                windows[:, taps, outputs] = 0
            part = windows[:, 0] if len(reads) == 1 else (xp.max if maximum else xp.sum)(windows, 1)
            total = part if total is None else combine(total, part, out=total)
        planes = total.reshape(*lead, -1, *trail)  # type: ignore[union-attr]
    return planes


def _reads(axis: Bins, outputs: slice, taps: slice, size: int) -> tuple[Array, Array]:
    """Two [tap, output] tables: the position that is read, and whether it counts.

    A short window repeats its last position.
    """
    tap, count = np.arange(taps.start, taps.stop)[:, None], axis.count[outputs]
    reads = axis.first[outputs] + np.minimum(tap, count - 1) * axis.step
    return np.clip(reads, 0, size - 1), tap < count


def _readers(axis: Bins, size: int) -> Bins:
    """For undilated windows: the run of outputs that read each input."""
    inputs = np.arange(size)
    first = np.searchsorted(axis.first + axis.count, inputs, "right")
    count = np.searchsorted(axis.first, inputs, "right") - first
    return Bins(first, count, 1, count)


def _divisors(problem: Pooling, like: Array) -> Array:
    product = functools.reduce(np.multiply.outer, (axis.divisor for axis in problem.bins))
    return module_of(like).asarray(product[..., None].astype(DOUBLE))


class _Taps:
    """The taps of a tile at which a [tap, output, plane] mask is true."""

    def __init__(self, tile: _Tile, mask: Array, one_each: bool = False) -> None:
        """`one_each` says that each window has exactly one, which is quicker to find."""
        xp, (taps, count, planes) = module_of(mask), mask.shape
        if one_each and taps <= 1 << 8:
            numbers = xp.arange(taps, dtype=np.uint8)[:, None, None]
            tap = (mask.view(np.uint8) * numbers).max(axis=0)
            self._sources: Array = slice(tile.outputs.start * planes, tile.outputs.stop * planes)
            reads = (tile.reads.T * planes).take(tap + xp.arange(0, count * taps, taps)[:, None])
            self._targets = (reads + xp.arange(planes)).ravel()
            return
        chosen = xp.flatnonzero(mask)
        row = chosen // planes
        outputs = xp.broadcast_to(xp.arange(tile.outputs.start, tile.outputs.stop), mask.shape[:2])
        rows = xp.arange(tile.reads.size)
        self._sources = chosen + ((outputs.ravel() - rows) * planes).take(row)
        self._targets = chosen + ((tile.reads.ravel() - rows) * planes).take(row)

    def add(self, target: Array, values: Array) -> None:
        """Adds to what each tap reads in `target` its window's element of `values`."""
        module_of(target).add.at(target.reshape(-1), self._targets, values.ravel()[self._sources])


def _tiles(problem: Pooling, planes: Array) -> Iterator[_Tile]:
    xp, done = module_of(planes), 0
    limit = _tile_elements(planes) // math.prod(problem.widest) // planes.shape[1]
    for box in boxes(problem.y.shape[2:], limit):
        reads, inside = np.zeros((1, 1), np.int64), np.ones((1, 1), bool)
        for axis, span, size in zip(problem.bins, box, problem.x.shape[2:]):
            positions, counts = _reads(axis, span, slice(0, max(1, axis.count[span].max())), size)
            reads = _outer(np.add, reads * size, positions)
            inside = _outer(np.logical_and, inside, counts)
        outputs = slice(done, done := done + reads.shape[1])
        yield _Tile(outputs, xp.asarray(reads), xp.asarray(inside[..., None]))


def _tile_elements(array: Array) -> int:
    return _HOST_TILE if module_of(array) is np else _DEVICE_TILE


def _outer(combine: np.ufunc, first: Array, second: Array) -> Array:
    """Extends a [tap, output] table by one more spatial axis."""
    table = combine(first[:, None, :, None], second[None, :, None, :])
    return table.reshape(len(first) * len(second), -1)


def _maxima(inputs: Array, tile: _Tile) -> Array:
    xp, windows = module_of(inputs), inputs.take(tile.reads, axis=0)
    largest = windows.max(axis=0)
    maxima = windows == largest
    if xp.isnan(largest).any():
        maxima |= xp.isnan(windows)
    return maxima if tile.inside.all() else maxima & tile.inside


def _planes(images: Array, exact: bool = False) -> Array:
    """In float64, or with `exact` in any type that holds the values."""
    xp, dtype = module_of(images), FLOAT if exact and images.dtype != DOUBLE else DOUBLE
    moved = xp.moveaxis(images, (0, 1), (-2, -1))
    return assign(xp.empty(moved.shape, dtype), moved).reshape(*images.shape[2:], -1)


def _flat(planes: Array) -> Array:
    return planes.reshape(-1, planes.shape[-1])


def _zero_gradient(problem: Pooling, like: Array) -> Array:
    return module_of(like).zeros((math.prod(problem.x.shape[2:]), math.prod(like.shape[:2])))


def _images(planes: Array, like: Array, shape: Shape | None = None) -> Array:
    spatial = shape[2:] if shape else planes.shape[:-1]
    return _flat(planes).T.reshape(*like.shape[:2], *spatial)
