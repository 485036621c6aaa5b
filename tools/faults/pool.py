"""An honest pooling kernel, the facts that a fault's condition reads, and ways to go wrong."""

import functools
import math
from types import SimpleNamespace

import numpy as np

from nvlibs_test.backends.lowering.store import store
from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, FLOAT, HALF
from nvlibs_test.ops.pool.problem import Bins
from nvlibs_test.ops.pool.reference import average_gradient, max_gradient, pool
from tools.faults.planting import Fault


class Facts:
    def __init__(self, p):
        self.p, self.rank = p, len(p.x.shape) - 2
        self.fwd, self.bwd = p.direction == "fwd", p.direction == "bwd"
        self.max, self.average = p.mode == "max", p.mode != "max"
        self.counts_pads = p.mode == "avg_include_pad"
        self.n, self.c = p.x.shape[:2]
        self.float, self.half, self.bfloat16, self.double = (
            p.x.dtype == t for t in (FLOAT, HALF, BFLOAT16, DOUBLE)
        )
        self.nchw, self.nhwc = (p.x.layout == p.y.layout == name for name in ("NCHW", "NHWC"))
        self.terms = math.prod(p.widest)
        self.whole_image = math.prod(p.y.shape[2:]) == 1
        if p.operation == "pool":
            self.D, self.H, self.W = (None, None, *p.axes)[-3:]
            self.padded = max(p.pad_before + p.pad_after) > 0
            self.dilated = any(axis.reach > axis.taps for axis in p.axes)
            self.overlapping = max(p.spacing) > 1


facts = functools.lru_cache(maxsize=1 << 12)(Facts)


def fault(operation, name, when, faulty):
    return Fault(name, operation, lambda p: bool(when(facts(p))), faulty, honest)


def computed(call, bins=None, x=None):
    """The result in float64, under other windows or of another input if given."""
    p, x = call.problem, call.x if x is None else x
    if bins:
        widest = tuple(max(1, axis.count.max()) for axis in bins)
        p = SimpleNamespace(x=p.x, y=p.y, mode=p.mode, bins=bins, widest=widest)
    with np.errstate(all="ignore"):
        if call.problem.direction == "fwd":
            return pool(p, x)
        if p.mode == "max":
            return max_gradient(p, x, call.y, np.zeros(x.shape))
        return average_gradient(p, call.y)


def honest(call):
    store(call.result, computed(call))


def rebinned(change, axis=None):
    """Runs with `change(bins, problem, number)` for the windows of one axis, or of all."""

    def kernel(call):
        p = call.problem
        bins = [
            change(own, p, number) if axis is None or number == axis % len(p.bins) else own
            for number, own in enumerate(p.bins)
        ]
        store(call.result, computed(call, bins))

    return kernel


def spans(first, end, size):
    """Undilated windows from `first` up to `end`, kept inside the image and never empty."""
    first = np.clip(first, 0, size - 1).astype(int)
    count = np.clip(end, first + 1, size).astype(int) - first
    return Bins(first, count, 1, count)


def on_input(change):
    def kernel(call):
        with np.errstate(all="ignore"):
            x = change(np.array(call.x, DOUBLE))
        store(call.result, computed(call, x=x))

    return kernel


def on_result(change):
    """Stores `change(values, call)`."""

    def kernel(call):
        with np.errstate(all="ignore"):
            store(call.result, change(computed(call), call))

    return kernel


def unwritten(where):
    """Part `where(facts)` of the result keeps what it held."""

    def kernel(call):
        index = where(facts(call.problem))
        old = call.result[index].copy()
        honest(call)
        call.result[index] = old

    return kernel


def summed_in(dtype):
    """A forward average that adds one input after another in `dtype`."""

    def kernel(call):
        bins = call.problem.bins
        for output in np.ndindex(call.y.shape[2:]):
            own = [(b.first[o], b.count[o], b.step, b.divisor[o]) for b, o in zip(bins, output)]
            window = call.x[(..., *(slice(f, f + n * s, s) for f, n, s, _ in own))]
            with np.errstate(all="ignore"):
                terms = window.reshape(*window.shape[:2], -1).astype(dtype)
                total = np.add.accumulate(terms, -1)[..., -1].astype(DOUBLE) if terms.size else 0
                call.y[(..., *output)] = total / math.prod(divisor for *_, divisor in own)

    return kernel
