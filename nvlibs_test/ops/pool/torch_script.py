"""Pooling's part of a standalone torch script."""

import dataclasses
import math
from collections.abc import Mapping
from typing import cast

import numpy as np

from nvlibs_test.core import emulation
from nvlibs_test.core.element_types import FLOAT, FORMATS
from nvlibs_test.core.item import Item
from nvlibs_test.core.row import Row
from nvlibs_test.ops.pool.problem import Pooling, PoolProblem, is_maximum
from nvlibs_test.ops.script_parts import Parts, as_passed, float_judging

_DEFINITION = '''\
def pool(x):
    """The definition. WINDOWS has, for each axis and output, the inputs read and a divisor."""
    outputs = []
    for windows in itertools.product(*WINDOWS):
        reads, divisors = zip(*windows)
        values = x[(..., *reads)].flatten(2)
        outputs.append({reduction})
    return torch.stack(outputs, 2).unflatten(2, [len(axis) for axis in WINDOWS])
'''
_FORWARD = """\
def library(x):
    return {call}


reference = pool
"""
_GRADIENT = """\
def library(x, dy):
    x.requires_grad_()
    return torch.autograd.grad({call}, x, dy)[0]


def reference(x, dy):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(pool(x), x, dy)[0]
"""


def torch_parts(item: Item, row: Row) -> Parts:
    p = cast(PoolProblem, item.problem)
    if emulation.PADS in row.emulated:
        p = _without_pads(p, rescaled=emulation.DIVISOR in row.emulated)
    options: dict[str, object] = {"kernel_size": p.window, "stride": p.stride}
    options |= {"padding": p.pad_before, "ceil_mode": p.ceil_mode}
    if is_maximum(p.mode):
        options["dilation"] = p.dilation
    else:
        options["count_include_pad"] = p.mode == "avg_include_pad"
    return pooling_parts(item, p, "", options)


def pooling_parts(item: Item, p: Pooling, prefix: str, options: Mapping[str, object]) -> Parts:
    """The parts that call the function of torch.nn.functional whose name starts with `prefix`."""
    maximum, forward = is_maximum(p.mode), p.direction == "fwd"
    name = f"{prefix}{'max' if maximum else 'avg'}_pool{len(p.bins)}d"
    calls = (_FORWARD if forward else _GRADIENT).format(
        call=f"torch.nn.functional.{name}(x, **OPTIONS)"
    )
    # Of tied maxima, both this and torch's kernels take the first.
    reduction = (
        "values.max(2).values" if maximum else "values.sum(2) / torch.tensor(divisors).prod()"
    )
    windows = [
        [
            (slice(first, first + (n - 1) * bins.step + 1, bins.step) if n else slice(0), divisor)
            for first, n, divisor in zip(
                *(a.tolist() for a in (bins.first, bins.count, bins.divisor))
            )
        ]
        for bins in p.bins
    ]
    tensors = {"x": p.x} if forward else {"x": p.x, "dy": p.y}
    stored = FORMATS[p.x.dtype]
    # torch sums a gradient in the result's own type.
    unit = min(stored.unit, FORMATS[FLOAT].unit) if forward else stored.unit
    terms = math.prod(p.widest if forward else map(min, p.spacing, p.y.shape[2:]))
    judging = float_judging(
        item,
        tensors,
        "reference(x.abs())" if forward else "reference(x, dy.abs())",
        tolerance=(4 * math.sqrt(terms) + 4) * unit,
        exact_up_to=stored.whole_numbers if maximum else 0,
    )
    functions = f"{_DEFINITION.format(reduction=reduction)}\n\n{calls}"
    return Parts({"OPTIONS": options, "WINDOWS": windows}, tensors, functions, judging)


def _without_pads(p: PoolProblem, rescaled: bool) -> PoolProblem:
    """The problem that torch sees once the adapter has padded the input."""
    kept = [max(0, axis.size + min(0, axis.after)) for axis in p.axes]
    after = [
        (outputs - 1) * axis.stride + axis.reach - axis.before - size
        for axis, outputs, size in zip(p.axes, p.y.shape[2:], kept)
    ]
    x = as_passed(p.x, lambda x: emulation.padded(x[(..., *map(slice, kept))], p.pad_before, after))
    plain = PoolProblem.build(
        x, p.window, p.direction, mode=p.mode, stride=p.stride, dilation=p.dilation
    )
    return dataclasses.replace(plain, y=as_passed(p.y, np.empty_like) if rescaled else p.y)
