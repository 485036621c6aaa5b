"""Reads and writes outside the result, stale state, and races."""

import itertools

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tools.faults.conv import fault, finish, honest, sums

_WORKSPACE = 256


def _beyond(array, offset):
    """The element `offset` past the array's last, or before its first if negative."""
    corner = array[(slice(-1, None) if offset > 0 else slice(1),) * array.ndim]
    return as_strided(corner, (2,), (offset * array.itemsize,))[1:]


def _then(action):
    def kernel(call):
        honest(call)
        action(call)

    return kernel


def _masked_by_product(name):
    """Loads past an operand's end and multiplies by zero, rather than masking the load."""

    def kernel(call):
        values = sums(call)
        values[(-1,) * values.ndim] += 0 * float(_beyond(getattr(call, name), 1)[0])
        finish(call, values)

    return kernel


def _discarded_read(name, offset):
    """Loads an element outside a tensor, as a vector load does whose extra lanes are masked."""
    return _then(lambda call: _beyond(getattr(call, name), offset).copy())


def _flip_and_restore(call):
    _flip_in_place(call)
    _flip_in_place(call)


def _clear_span(call):
    span = as_strided(call.result, (call.problem.result.span,), (call.result.itemsize,))
    span[...] = 0
    honest(call)


def _flip_in_place(call):
    call.w[...] = call.w[..., ::-1].copy()


def _sum_in_workspace(call):
    values = sums(call)
    values[(0,) * values.ndim] += call.workspace.view(np.float32)[0]
    finish(call, values)


def _unordered(calls):
    """Every other run rounds its way to the neighbouring value, as atomics may."""

    def kernel(call):
        values = sums(call)
        finish(call, np.nextafter(values, 2 * values) if next(calls) % 2 else values)

    return kernel


def _cached_filter(cache):
    def kernel(call):
        finish(call, sums(call, w=cache.setdefault(call.problem.w, call.w.copy())))

    return kernel


FAULTS = [
    fault(
        "a vector store overruns the result: NHWC half, a filter tail",
        lambda f: f.fwd and f.nhwc and f.half and f.k % 8,
        _then(lambda call: _beyond(call.result, 1).fill(0)),
    ),
    fault(
        "a gradient is added before the start: padded, strided, 1-D",
        lambda f: f.bwd_data and f.rank == 1 and f.strided and f.W.before > 0,
        _then(lambda call: _beyond(call.result, -1).__iadd__(call.result.dtype.type(1))),
    ),
    fault(
        "a whole tile of rows is stored past the end: one output row, depthwise",
        lambda f: f.fwd and f.depthwise and f.H and f.H.outputs == 1,
        _then(lambda call: _beyond(call.result, min(call.y.shape[-1], 256)).fill(0)),
    ),
    fault(
        "the input is over-read and masked by a product: a channel tail, bfloat16",
        lambda f: f.fwd and f.bfloat16 and f.nhwc and f.c % 2,
        _masked_by_product("x"),
    ),
    fault(
        "the filter is over-read and masked by a product: 5 taps, data gradient",
        lambda f: f.bwd_data and f.W.taps == 5 and f.float,
        _masked_by_product("w"),
    ),
    fault(
        "the input is over-read and the value discarded: a channel tail, float, NHWC",
        lambda f: f.fwd and f.float and f.nhwc and f.c % 4,
        _discarded_read("x", 1),
    ),
    fault(
        "the element before the input is read and discarded: padded rows, depthwise",
        lambda f: f.fwd and f.depthwise and f.nchw and f.W.before > 0,
        _discarded_read("x", -1),
    ),
    fault(
        "the filter is flipped in place and flipped back: half data gradient",
        lambda f: f.bwd_data and f.half and f.p.flip,
        _then(_flip_and_restore),
    ),
    fault(
        "a sum is added past the end of the output gradient: strided filter gradient",
        lambda f: f.bwd_filter and f.float and f.strided,
        _then(lambda call: _beyond(call.y, 1).__iadd__(1)),
    ),
    fault(
        "the result is cleared with its gaps: strided data gradient",
        lambda f: f.bwd_data and f.strided and not f.p.beta and f.p.x.span > f.p.x.size,
        _clear_span,
    ),
    fault(
        "the filter is flipped in place and left so: grouped data gradient",
        lambda f: f.bwd_data and f.g > 1 and f.p.flip,
        _then(_flip_in_place),
    ),
    fault(
        "the output gradient is scaled in place: filter gradient with alpha",
        lambda f: f.bwd_filter and f.p.alpha != 1 and f.double,
        _then(lambda call: call.y.__imul__(call.alpha)),
    ),
    fault(
        "the workspace is taken to be zero: half, 1x1 at stride 2, data gradient",
        lambda f: f.bwd_data and f.half and f.pointwise and f.W.stride == 2,
        _sum_in_workspace,
        _WORKSPACE,
    ),
    fault(
        "the workspace is sized without the dilation",
        lambda f: f.dilated and f.fwd and f.rank == 3,
        _then(lambda call: _beyond(call.workspace, 1).__iadd__(1)),
        _WORKSPACE,
    ),
    fault(
        "atomics in a kernel declared deterministic: float filter gradient, batch over 8",
        lambda f: f.bwd_filter and f.float and f.n > 8,
        _unordered(itertools.count()),
    ),
    fault(
        "a packed filter is cached by its shape: 3x3, NHWC",
        lambda f: f.fwd and f.nhwc and f.taps == (3, 3) and f.unit,
        _cached_filter({}),
    ),
]
