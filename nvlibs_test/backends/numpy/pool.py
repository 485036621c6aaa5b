"""Pooling one spatial axis at a time, summed in float (double for double).

Along an axis, the work is a list of moves: pairs of equally long slices of the outputs and of
the inputs that they read. They come from the problem's fields, not from its `bins`.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nvlibs_test.backends.adapter import Adapter
from nvlibs_test.backends.lowering.store import store
from nvlibs_test.backends.refusals import require_known
from nvlibs_test.core.arrays import Array, boxes, convert, module_of
from nvlibs_test.core.backend import Algorithm, Kernel, Numerics
from nvlibs_test.core.element_types import DOUBLE, FLOAT
from nvlibs_test.core.problem import EMPTY
from nvlibs_test.core.window import Axis
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.pool.call import PoolCall
from nvlibs_test.ops.pool.problem import Pooling, PoolProblem
from nvlibs_test.ops.pool_indices.call import PoolIndicesCall
from nvlibs_test.ops.pool_indices.problem import PoolIndicesProblem

_SLICE_ELEMENTS = 1 << 20


class _Line(NamedTuple):
    size: int
    moves: list[tuple[slice, slice]]
    divisor: Array  # One per output.


class Pool(Adapter[PoolProblem]):
    problem_type = PoolProblem
    directions = ("fwd", "bwd")
    extensions = (EMPTY,)

    def algorithms(self, problem: PoolProblem) -> list[Algorithm]:
        return _algorithms(problem)

    def prepare(self, problem: PoolProblem, algorithm: Algorithm) -> Kernel:
        return functools.partial(_run, _sliding_lines(problem))


class AdaptivePool(Adapter[AdaptivePoolProblem]):
    problem_type = AdaptivePoolProblem
    directions = ("fwd", "bwd")
    extensions = (EMPTY,)

    def algorithms(self, problem: AdaptivePoolProblem) -> list[Algorithm]:
        return _algorithms(problem)

    def prepare(self, problem: AdaptivePoolProblem, algorithm: Algorithm) -> Kernel:
        return functools.partial(_run, _adaptive_lines(problem))


class PoolIndices(Adapter[PoolIndicesProblem]):
    problem_type = PoolIndicesProblem
    extensions = (EMPTY,)

    def algorithms(self, problem: PoolIndicesProblem) -> list[Algorithm]:
        return _algorithms(problem.pool)

    def prepare(self, problem: PoolIndicesProblem, algorithm: Algorithm) -> Kernel:
        pool = problem.pool
        lines = _sliding_lines(pool) if isinstance(pool, PoolProblem) else _adaptive_lines(pool)
        return functools.partial(_run_with_indices, lines)


def _algorithms(problem: Pooling) -> list[Algorithm]:
    require_known(problem.mode, _MODES)
    return [Algorithm("separable", Numerics(deterministic=True))]


def _run(lines: list[_Line], call: PoolCall) -> None:
    p, mode = call.problem, _MODES[call.problem.mode]
    working = DOUBLE if p.x.dtype == DOUBLE else FLOAT
    if p.is_empty:  # No window reads any input, so a gradient is zero.
        store(call.result, module_of(call.x).zeros(p.result.shape, working))
        return
    plane = max(p.x.size, p.y.size) // (p.x.shape[0] * p.x.shape[1])
    for planes in boxes(p.x.shape[:2], _SLICE_ELEMENTS // plane):
        x = _spatial_first(convert(call.x[planes], working))
        if p.direction == "fwd":
            values = _stages(x, lines, mode.reduce)[-1]
        else:
            values = mode.gradient(x, _spatial_first(convert(call.y[planes], working)), lines)
        store(call.result[planes], module_of(values).moveaxis(values, (-2, -1), (0, 1)))


def _run_with_indices(lines: list[_Line], call: PoolIndicesCall) -> None:
    p, xp = call.problem, module_of(call.x)
    if p.is_empty:
        return
    working, area = DOUBLE if p.x.dtype == DOUBLE else FLOAT, math.prod(p.x.shape[2:])
    for planes in boxes(p.x.shape[:2], _SLICE_ELEMENTS // max(area, math.prod(p.y.shape[2:]))):
        x = _spatial_first(convert(call.x[planes], working))
        indices = xp.broadcast_to(xp.arange(area).reshape(*p.x.shape[2:], 1, 1), x.shape)
        for line in lines:
            x, indices = (_rotated(a, len(lines)) for a in _last_maximum(x, indices, line))
        for result, values in ((call.y, x), (call.indices, indices)):
            store(result[planes], xp.moveaxis(values, (-2, -1), (0, 1)))


def _last_maximum(x: Array, indices: Array, line: _Line) -> tuple[Array, Array]:
    """The maxima, and the index that goes with each. Of tied ones it takes the last."""
    xp, y = module_of(x), _maximum(x, line)
    chosen = xp.zeros(y.shape, indices.dtype)
    for outputs, inputs in line.moves:
        is_maximum = (x[inputs] == y[outputs]) | xp.isnan(x[inputs])
        chosen[outputs] = xp.where(is_maximum, indices[inputs], chosen[outputs])
    return y, chosen


def _stages(x: Array, lines: list[_Line], reduce: Callable[[Array, _Line], Array]) -> list[Array]:
    """Each step works on the first axis and moves it to the end, so the order comes round."""
    stages = [x]
    for line in lines:
        stages.append(_rotated(reduce(stages[-1], line), len(lines)))
    return stages


def _maximum_gradient(x: Array, dy: Array, lines: list[_Line]) -> Array:
    stages = _stages(x, lines, _maximum)
    for line in reversed(lines):
        maxima = _unrotated(stages.pop(), len(lines))
        dy = _route(_unrotated(dy, len(lines)), stages[-1], maxima, line)
    return dy


def _average_gradient(x: Array, dy: Array, lines: list[_Line]) -> Array:
    for line in reversed(lines):
        dy = _spread(_unrotated(dy, len(lines)), line)
    return dy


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


def _sliding_lines(p: PoolProblem) -> list[_Line]:
    counted = _MODES[p.mode].counts_padding
    return [_sliding_line(axis, outputs, counted) for axis, outputs in zip(p.axes, p.y.shape[2:])]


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


def _adaptive_lines(p: AdaptivePoolProblem) -> list[_Line]:
    if p.sliding:
        return _sliding_lines(p.sliding)
    return list(map(_adaptive_line, p.x.shape[2:], p.output_size))


def _adaptive_line(size: int, outputs: int) -> _Line:
    windows = [range(o * size // outputs, -(-(o + 1) * size // outputs)) for o in range(outputs)]
    moves = [(slice(o, o + 1), slice(i, i + 1)) for o, reads in enumerate(windows) for i in reads]
    return _Line(size, moves, np.array([len(reads) for reads in windows]))


class _Mode(NamedTuple):
    reduce: Callable[[Array, _Line], Array]
    gradient: Callable[[Array, Array, list[_Line]], Array]
    counts_padding: bool = False


_MODES = {
    "max": _Mode(_maximum, _maximum_gradient),
    "avg_include_pad": _Mode(_average, _average_gradient, counts_padding=True),
    "avg_exclude_pad": _Mode(_average, _average_gradient),
}
