"""Convolution and its two gradients, as matrix products over tiles.

The definition, for group g of output channel k, with x zero outside the image:

    y[n, k, o] = sum over c, t of x[n, g * C/G + c, o * stride + t * dilation - pad] * w[k, c, t]

`flip` reverses t. Each gradient is the adjoint of this map in one operand.

Inside a tile, axes are ordered group, channel, tap, batch, position. The result comes in blocks,
so that neither it nor an operand is ever held whole in float64.
"""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nvlibs_test.core.arrays import (
    Array,
    Box,
    Shape,
    assign,
    boxes,
    convert,
    extent,
    module_of,
    shifted,
)
from nvlibs_test.core.element_types import DOUBLE, DType
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.conv.transposed import exchanged
from nvlibs_test.ops.conv.window_tiles import gather, outputs_touching, scatter_add

Blocks = Iterator[tuple[Box, Array]]


@dataclass(frozen=True)
class Tiling:
    """Sizes in elements."""

    tile: int  # What one matrix product's moving operand should hold, to stay in cache.
    columns: int  # A tile grows to this many columns, since fewer make the matrix product slow.
    block: int  # The limit on that growth, and on the part of the filter that is in use.

    def positions(self, filters: int, depth: int) -> int:
        """How many columns go into one tile, for a filter matrix of this shape."""
        rows = max(filters, depth)
        columns = max(self.columns, _MIN_ASPECT * min(filters, depth))
        return max(1, self.tile // rows, min(columns, self.block // rows))


# BLAS repacks the filter matrix for each tile, so a tile is this many times its shorter side.
_MIN_ASPECT = 16
# A data gradient of unit stride gathers windows of the output, which beats scattering into the
# input unless the output has more than this many times the channels.
_MAX_GATHER_GROWTH = 4
_MIN_SCATTERED = 1 << 14  # Elements per tap that make a scatter's Python overhead small.
HOST_TILING = Tiling(tile=1 << 17, columns=1024, block=1 << 22)
# A device is fastest with few, large launches.
DEVICE_TILING = Tiling(tile=1 << 25, columns=4096, block=1 << 25)


def convolve(
    problem: ConvProblem,
    operands: Mapping[str, Array],
    dtype: DType = DOUBLE,
    tiling: Tiling | None = None,
) -> Blocks:
    """Yields disjoint boxes that cover the result, with their values before alpha and beta."""
    if problem.transposed:
        problem, operands = problem.ordinary, exchanged(operands)
    first, second = (operands[name] for name in problem.operands)
    tiling = tiling or (HOST_TILING if module_of(first) is np else DEVICE_TILING)
    direction = {"fwd": _forward, "bwd_data": _data_gradient, "bwd_filter": _filter_gradient}
    return direction[problem.direction](problem, first, second, dtype, tiling)


def _forward(p: ConvProblem, x: Array, w: Array, dtype: DType, tiling: Tiling) -> Blocks:
    per_group, depth = p.w.shape[0] // p.groups, math.prod(p.w.shape[1:])
    for gs, ks in boxes((p.groups, per_group), tiling.block // depth):
        weights = _weights(w[_channels(gs, ks, per_group)], dtype).reshape(*extent((gs, ks)), depth)
        for local, g, n, outputs in _output_tiles(p, gs, ks, tiling):
            product = _matmul(weights[local], _columns(p, x, g, n, outputs, dtype))
            block = product.reshape(-1, *extent((n, *outputs))).swapaxes(0, 1)
            yield (n, _channels(g, ks, per_group), *outputs), block


def _filter_gradient(p: ConvProblem, x: Array, y: Array, dtype: DType, tiling: Tiling) -> Blocks:
    xp, per_group, depth = module_of(x), p.w.shape[0] // p.groups, math.prod(p.w.shape[1:])
    for gs, ks in boxes((p.groups, per_group), tiling.block // depth):
        total = _empty_product(xp, (*extent((gs, ks)), depth), dtype, tiling)
        part = xp.empty_like(total)
        for local, g, n, outputs in _output_tiles(p, gs, ks, tiling):
            gradient = _rows(y[(n, _channels(g, ks, per_group), *outputs)], g, dtype)
            columns = _columns(p, x, g, n, outputs, dtype).swapaxes(1, 2)
            if any(span.start for span in (n, *outputs)):
                total[local] += xp.matmul(gradient, columns, out=part[local])
            else:  # The first tile of these groups.
                xp.matmul(gradient, columns, out=total[local])
        box = (_channels(gs, ks, per_group), *(slice(0, size) for size in p.w.shape[1:]))
        yield box, total.reshape(extent(box))


def _data_gradient(p: ConvProblem, y: Array, w: Array, dtype: DType, tiling: Tiling) -> Blocks:
    if max(p.stride) == 1 and p.w.shape[0] <= _MAX_GATHER_GROWTH * p.x.shape[1]:
        return _forward(_as_forward(p), y, _swap_channels(p, w), dtype, tiling)
    return _scattered(p, y, w, dtype, tiling)


def _as_forward(p: ConvProblem) -> ConvProblem:
    """The forward problem that equals a data gradient of unit stride."""
    shape = (p.x.shape[1], p.w.shape[0] // p.groups, *p.w.shape[2:])
    return dataclasses.replace(
        p,
        x=p.y,
        w=dataclasses.replace(p.w, shape=shape),
        y=p.x,
        pad_before=tuple(axis.reach - 1 - axis.before for axis in p.axes),
        pad_after=tuple(axis.reach - 1 - axis.after for axis in p.axes),
        flip=not p.flip,
    )


def _swap_channels(p: ConvProblem, w: Array) -> Array:
    grouped = w.reshape(p.groups, -1, *w.shape[1:]).swapaxes(1, 2)
    return grouped.reshape(-1, *grouped.shape[2:])


def _scattered(p: ConvProblem, y: Array, w: Array, dtype: DType, tiling: Tiling) -> Blocks:
    xp = module_of(y)
    filters, per_group, taps = p.w.shape[0] // p.groups, p.w.shape[1], p.w.shape[2:]
    every_filter, tap_count = slice(0, filters), math.prod(taps)
    image = math.prod(p.x.shape[2:])
    # Splitting an image recomputes the windows on each cut, so it is done only to bound memory.
    thinning = math.prod(p.stride)
    for gs, cs in boxes((p.groups, per_group), tiling.block // (filters * tap_count)):
        groups, channels = extent((gs, cs))
        weights = convert(w[_channels(gs, every_filter, filters), cs], dtype)
        weights = weights.reshape(groups, filters, -1).swapaxes(1, 2)
        rows = max(channels * tap_count, filters)
        positions = max(
            tiling.positions(filters, channels * tap_count),
            min(_MIN_SCATTERED // channels, tiling.block // rows),
        )
        limit = min(max(image, positions * thinning), tiling.block // channels)
        for local, n, *inputs in boxes((groups, p.x.shape[0], *p.x.shape[2:]), limit):
            g, box = shifted(local, gs), tuple(inputs)
            count, batch = extent((g, n))
            block = xp.zeros((count * channels, batch, *extent(box)), dtype)
            touching = outputs_touching(p.axes, box)
            for part in _parts(touching, positions // (count * batch)):
                gradient = _rows(y[(n, _channels(g, every_filter, filters), *part)], g, dtype)
                windows = _matmul(weights[local], gradient)
                windows = windows.reshape(-1, *taps, batch, *extent(part))
                windows = _oriented(p, xp.moveaxis(windows, 1 + len(taps), 1))
                scatter_add(block, windows, p.axes, part, box)
            yield (n, _channels(g, cs, per_group), *box), block.swapaxes(0, 1)


def _output_tiles(
    p: ConvProblem, gs: slice, ks: slice, tiling: Tiling
) -> Iterator[tuple[slice, slice, slice, Box]]:
    """Tiles of the output of groups `gs`: their groups within `gs` and in all, batch, positions."""
    groups, filters = extent((gs, ks))
    limit = tiling.positions(filters, math.prod(p.w.shape[1:]))
    for local, n, *outputs in boxes((groups, p.y.shape[0], *p.y.shape[2:]), limit):
        yield local, shifted(local, gs), n, tuple(outputs)


def _columns(p: ConvProblem, x: Array, g: slice, n: slice, outputs: Box, dtype: DType) -> Array:
    """The windows of a tile as [group, channel and tap, batch and position]."""
    per_group, rank = p.w.shape[1], len(outputs)
    windows = gather(x[n, _channels(g, slice(0, per_group), per_group)], p.axes, outputs, dtype)
    windows = _oriented(p, windows).transpose(
        *range(1, 2 + rank), 0, *range(2 + rank, 2 + 2 * rank)
    )
    windows = assign(module_of(x).empty(windows.shape, dtype), windows)
    return windows.reshape(g.stop - g.start, math.prod(p.w.shape[1:]), -1)


def _rows(y: Array, g: slice, dtype: DType) -> Array:
    """A tile of the output as [group, channel, batch and position]."""
    groups, rows = g.stop - g.start, y.swapaxes(0, 1)
    rows = assign(module_of(y).empty(rows.shape, dtype), rows)
    return rows.reshape(groups, len(rows) // groups, -1)


def _matmul(a: Array, b: Array) -> Array:
    return a * b if a.shape[-1] == 1 else a @ b  # NumPy's outer products bypass BLAS.


def _empty_product(xp: Any, shape: Shape, dtype: DType, tiling: Tiling) -> Array:
    """An empty array for a matrix product, in the memory order that BLAS fills fastest.

    That is along the longer axis, in whole vectors. Only a small product is transposed for it.
    """
    groups, filters, depth = shape
    if filters * depth <= 4 * tiling.tile and (filters > depth or depth % 8 > filters % 8):
        return xp.empty((groups, depth, filters), dtype).swapaxes(1, 2)
    return xp.empty(shape, dtype)


def _weights(w: Array, dtype: DType) -> Array:
    """Filters as [filter, channel and tap], stored in the order that is cheaper to copy."""
    xp = module_of(w)
    if w.shape[1] == 1 or w.strides[0] >= w.strides[1]:
        return assign(xp.empty(w.shape, dtype), w).reshape(len(w), -1)
    w = xp.moveaxis(w, 0, -1)
    return assign(xp.empty(w.shape, dtype), w).reshape(-1, w.shape[-1]).T


def _oriented(p: ConvProblem, windows: Array) -> Array:
    """Reversing the taps of [_, _, *taps, *outputs] flips the filter, and copies nothing."""
    return (
        windows[(slice(None),) * 2 + (slice(None, None, -1),) * len(p.stride)]
        if p.flip
        else windows
    )


def _channels(groups: slice, within: slice, per_group: int) -> slice:
    """The channels of part of one group, or of several whole groups."""
    return slice(
        groups.start * per_group + within.start, (groups.stop - 1) * per_group + within.stop
    )


def _parts(box: Box, limit: int) -> Iterator[Box]:
    if all(extent(box)):
        for part in boxes(extent(box), limit):
            yield tuple(map(shifted, part, box))
