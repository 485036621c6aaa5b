"""Pooling one spatial axis at a time, summed in float (double for double).

Along an axis, the work is a list of moves: pairs of equally long slices of the outputs and of
the inputs that they read. They come from the problem's fields, not from its `bins`.
"""

from typing import NamedTuple

import numpy as np

from nvlibs_test.backends import emulation
from nvlibs_test.core.arrays import Array, boxes, convert, module_of
from nvlibs_test.core.element_types import DOUBLE, FLOAT
from nvlibs_test.core.window import Axis
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.pool.call import PoolCall
from nvlibs_test.ops.pool.problem import PoolProblem

_SLICE_ELEMENTS = 1 << 20


class _Line(NamedTuple):
    size: int
    moves: list[tuple[slice, slice]]
    divisor: Array  # One per output.


def run_pooling(call: PoolCall) -> None:
    p, lines = call.problem, _lines(call.problem)
    working = DOUBLE if p.x.dtype == DOUBLE else FLOAT
    plane = max(p.x.size, p.y.size) // (p.x.shape[0] * p.x.shape[1])
    for planes in boxes(p.x.shape[:2], _SLICE_ELEMENTS // plane):
        # Each step works on the first axis and moves it to the end, so the order comes round.
        stages = [_spatial_first(convert(call.x[planes], working))]
        if p.direction == "fwd" or p.mode == "max":
            for line in lines:
                reduce = _maximum if p.mode == "max" else _average
                stages.append(_rotated(reduce(stages[-1], line), len(lines)))
        values = stages.pop()
        if p.direction == "bwd":
            pooled, values = values, _spatial_first(convert(call.y[planes], working))
            for line in reversed(lines):
                values = _unrotated(values, len(lines))
                if p.mode == "max":
                    maxima, pooled = _unrotated(pooled, len(lines)), stages.pop()
                    values = _route(values, pooled, maxima, line)
                else:
                    values = _spread(values, line)
        emulation.store(call.result[planes], module_of(values).moveaxis(values, (-2, -1), (0, 1)))


def _maximum(x: Array, line: _Line) -> Array:
    xp = module_of(x)
    y = xp.full((len(line.divisor), *x.shape[1:]), -np.inf, x.dtype)
    for outputs, inputs in line.moves:
        y[outputs] = xp.maximum(y[outputs], x[inputs])
    return y


def _average(x: Array, line: _Line) -> Array:
    y = module_of(x).zeros((len(line.divisor), *x.shape[1:]), x.dtype)
    for outputs, inputs in line.moves:
        y[outputs] += x[inputs]
    return _divided(y, line)


def _spread(dy: Array, line: _Line) -> Array:
    dx, shares = module_of(dy).zeros((line.size, *dy.shape[1:]), dy.dtype), _divided(dy, line)
    for outputs, inputs in line.moves:
        dx[inputs] += shares[outputs]
    return dx


def _route(dy: Array, x: Array, y: Array, line: _Line) -> Array:
    """The first maximum of each window takes its gradient."""
    xp = module_of(dy)
    dx, left = xp.zeros_like(x), dy.copy()
    for outputs, inputs in line.moves:
        taken = ((x[inputs] == y[outputs]) | xp.isnan(x[inputs])) * left[outputs]
        dx[inputs] += taken
        left[outputs] -= taken
    return dx


def _divided(y: Array, line: _Line) -> Array:
    return y / module_of(y).asarray(line.divisor.astype(y.dtype)).reshape(-1, *[1] * (y.ndim - 1))


def _spatial_first(array: Array) -> Array:
    xp = module_of(array)
    return xp.ascontiguousarray(xp.moveaxis(array, (0, 1), (-2, -1)))


def _rotated(array: Array, rank: int) -> Array:
    return module_of(array).moveaxis(array, 0, rank - 1)


def _unrotated(array: Array, rank: int) -> Array:
    return module_of(array).moveaxis(array, rank - 1, 0)


def _lines(p: PoolProblem | AdaptivePoolProblem) -> list[_Line]:
    sliding = p if isinstance(p, PoolProblem) else p.sliding
    if not sliding:
        return list(map(_adaptive_line, p.x.shape[2:], p.y.shape[2:]))
    include = p.mode == "avg_include_pad"
    return [_sliding_line(axis, n, include) for axis, n in zip(sliding.axes, p.y.shape[2:])]


def _sliding_line(axis: Axis, outputs: int, include_padding: bool) -> _Line:
    moves, divisor = [], np.zeros(outputs)
    for tap in range(axis.taps):
        start = tap * axis.dilation - axis.before
        reads = range(start, start + outputs * axis.stride, axis.stride)
        first = len(range(start, min(0, reads.stop), axis.stride))
        stop = len(range(start, min(axis.size + min(0, axis.after), reads.stop), axis.stride))
        if inside := reads[first:stop]:
            moves.append((slice(first, stop), slice(inside.start, inside.stop, inside.step)))
        if include_padding:
            first, stop = 0, len(range(start, axis.size + axis.after, axis.stride))
        divisor[first:stop] += 1
    return _Line(axis.size, moves, divisor)


def _adaptive_line(size: int, outputs: int) -> _Line:
    windows = [range(o * size // outputs, -(-(o + 1) * size // outputs)) for o in range(outputs)]
    moves = [(slice(o, o + 1), slice(i, i + 1)) for o, reads in enumerate(windows) for i in reads]
    return _Line(size, moves, np.array([len(reads) for reads in windows]))
