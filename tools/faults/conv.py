"""An honest convolution kernel, the facts that a fault's condition reads, and ways to go wrong."""

import dataclasses
import functools
import math

import numpy as np

from nvlibs_test.backends.lowering.store import store
from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, FLOAT, HALF
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.conv.reference import convolve
from tools.faults.planting import Fault


class Facts:
    """Short names for a problem. `c` and `k` are of one group; `W`, `H` and `D` are its axes."""

    def __init__(self, p):
        self.p = p
        self.fwd, self.bwd_data, self.bwd_filter = (
            p.direction == name for name in ("fwd", "bwd_data", "bwd_filter")
        )
        self.n, self.g, self.c = p.x.shape[0], p.groups, p.w.shape[1]
        self.k = p.w.shape[0] // p.groups
        self.rank, self.axes, self.taps = len(p.axes), p.axes, p.w.shape[2:]
        self.D, self.H, self.W = (None, None, *p.axes)[-3:]
        self.flat = self.rank == 2
        self.float, self.half, self.bfloat16, self.double = (
            p.x.dtype == p.w.dtype == p.y.dtype == t for t in (FLOAT, HALF, BFLOAT16, DOUBLE)
        )
        self.narrow = self.half or self.bfloat16
        self.nchw, self.nhwc = (
            p.x.layout == p.w.layout == p.y.layout == name for name in ("NCHW", "NHWC")
        )
        self.dense, self.depthwise = self.g == 1, self.g > 1 and self.c == 1
        self.strided, self.dilated = max(p.stride) > 1, max(p.dilation) > 1
        self.unit = not self.strided and not self.dilated
        self.padded = any(p.pad_before + p.pad_after)
        self.pointwise = max(self.taps) == 1
        self.pixels = math.prod(p.y.shape[2:])
        reduced = self.c if self.fwd else self.k
        self.terms = self.n * self.pixels if self.bwd_filter else reduced * math.prod(self.taps)


facts = functools.lru_cache(maxsize=1 << 14)(Facts)


def fault(name, when, faulty, workspace_bytes=0):
    """`when` takes the problem's Facts."""
    return Fault(name, "conv", lambda p: bool(when(facts(p))), faulty, honest, workspace_bytes)


def sums(call, problem=None, **operands):
    """The result before alpha and beta, of another problem or other operands if given."""
    p = problem or call.problem
    working = DOUBLE if p.compute_dtype == DOUBLE else FLOAT
    arrays = {name: operands.get(name, getattr(call, name)) for name in p.operands}
    values = np.empty(p.result.shape, working)
    with np.errstate(all="ignore"):
        for box, block in convolve(p, arrays, working):
            values[box] = block
    return values


def finish(call, values):
    store(call.result, values, call.alpha, call.beta)


def honest(call):
    finish(call, sums(call))


def as_if(change):
    """Runs with the fields that `change(facts)` gives, keeping every shape."""

    def kernel(call):
        p = dataclasses.replace(call.problem, **change(facts(call.problem)))
        after = tuple(
            (count - 1) * axis.stride + axis.reach - axis.size - axis.before
            for count, axis in zip(p.y.shape[2:], p.axes)
        )
        finish(call, sums(call, dataclasses.replace(p, pad_after=after)))

    return kernel


def with_axis(values, axis, value):
    changed = list(values)
    changed[axis] = value
    return tuple(changed)


def altered(name, change):
    """Runs with `change(array, facts)` in place of a tensor: an operand, or else the sums."""

    def kernel(call):
        f = facts(call.problem)
        with np.errstate(all="ignore"):
            if name in ("result", call.problem.result_name):
                finish(call, change(sums(call), f))
            else:
                wide = np.array(getattr(call, name), DOUBLE)
                finish(call, sums(call, **{name: change(wide, f)}))

    return kernel


def scaled(name, where, factor):
    """The products that involve part `where(facts)` of a tensor count `factor` times."""

    def change(array, f):
        array[where(f)] *= factor
        return array

    return altered(name, change)


def dropped(name, where):
    return scaled(name, where, 0)


def unwritten(where):
    """Part `where(facts)` of the result keeps what it held."""

    def kernel(call):
        index = where(facts(call.problem))
        old = call.result[index].copy()
        honest(call)
        call.result[index] = old

    return kernel


def on_padded_input(pad):
    """Runs on `pad(x, pairs of pads)`. Not for the data gradient, nor for negative pads."""

    def kernel(call):
        p = call.problem
        x = pad(np.array(call.x, DOUBLE), [(0, 0), (0, 0), *zip(p.pad_before, p.pad_after)])
        none = (0,) * len(p.axes)
        bare = dataclasses.replace(
            p, x=Tensor.build(x.shape, DOUBLE), pad_before=none, pad_after=none
        )
        finish(call, sums(call, bare, x=x))

    return kernel


def tail(size, width):
    """What is left of `size` after whole tiles."""
    return slice(size // width * width, None)
