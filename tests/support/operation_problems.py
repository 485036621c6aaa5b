"""Seeded random problems of each operation."""

import dataclasses
import itertools
import math
import random

import numpy as np

from nvlibs_test.core.element_types import FLOAT, INT8, INT32, UINT8
from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.core.item import Item
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.adaptive_pool import definition as adaptive_definition
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem
from nvlibs_test.ops.pool import definition as pool_definition
from nvlibs_test.ops.pool.problem import POOL_DIRECTIONS, PoolProblem
from nvlibs_test.ops.quantized_conv.problem import Quantization, QuantizedConvProblem
from tools.random_problems import BOUNDS, TYPES, random_layout, random_problem

MODES = ("max", "avg_include_pad", "avg_exclude_pad")
ACTIVATIONS = ("NO_ACTIVATION", "RELU", "RELU6")


def random_items(operation, seed, count, **options):
    """Every fourth has value bounds of its own."""
    rng, made = random.Random(seed), 0
    while made < count:
        try:
            problem = _MAKERS[operation](rng, **options)
            item = Item(problem, values=None if made % 4 else rng.choice(BOUNDS))
        except InvalidProblem:
            continue
        made += 1
        yield item


def _pooling(rng, size, types):
    rank, mode = rng.randint(1, 3), rng.choice(MODES)
    sizes = [rng.randint(1, size if rank < 3 else (size + 1) // 2) for _ in range(rank)]
    shape = (rng.randint(1, 2), rng.randint(1, 5), *sizes)
    special = ("FINITE_ONLY", "INFINITIES", "INFINITIES_AND_NAN")
    return rank, {
        "x": Tensor.build(shape, rng.choice(types), random_layout(rng, shape)),
        "direction": rng.choice(POOL_DIRECTIONS),
        "mode": mode,
        "non_finite": rng.choice(special) if mode == "max" else "FINITE_ONLY",
    }


def _with_output_layout(rng, build, **arguments):
    return build(y_layout=random_layout(rng, build(**arguments).y.shape), **arguments)


def _pool(rng, size=12, types=TYPES):
    rank, arguments = _pooling(rng, size, types)

    def axes(low, high):
        return [rng.randint(low, high) for _ in range(rank)]

    pads = rng.choice(
        (
            {"pad": axes(0, 1)},
            {"pad": axes(0, 2)},
            {"pad": axes(-2, 4), "pad_after": axes(-2, 4)},
            {"padding": rng.choice(("SAME", "SAME_LOWER", "VALID"))},
        )
    )
    return _with_output_layout(
        rng,
        PoolProblem.build,
        window=axes(1, rng.choice((3, 4, max(4, size // 2)))),
        stride=axes(1, 3),
        dilation=axes(1, rng.choice((1, 1, 4))),
        ceil_mode=rng.random() < 0.5,
        **pads,
        **arguments,
    )


def _adaptive_pool(rng, size=12, types=TYPES):
    rank, arguments = _pooling(rng, size, types)
    return _with_output_layout(
        rng,
        AdaptivePoolProblem.build,
        output_size=[rng.randint(1, 7) for _ in range(rng.choice((1, rank)))],
        rule=rng.choice(("PER_BIN", "FIXED_WINDOW")),
        **arguments,
    )


def _fused_conv(rng, **shape):
    conv = dataclasses.replace(random_problem(rng, **shape), direction="fwd")
    return FusedConvProblem.build(conv, bias=rng.random() < 0.8, activation=rng.choice(ACTIVATIONS))


def _quantized_conv(rng, types=None, **shape):
    """With `types` (of the input, the filter and the output) there is always a quantization."""
    like = random_problem(rng, **shape)
    scaled = types or rng.random() < 0.7
    outputs = (INT8, UINT8, INT8, UINT8, INT32) if scaled else (INT8, INT8, UINT8, FLOAT, INT32)
    types = types or (rng.choice((INT8, UINT8)), rng.choice((INT8, UINT8)), rng.choice(outputs))
    shapes, layouts = [list(t.shape) for t in (like.x, like.w, like.y)], []
    vectors = types[:2] == (INT8, INT8) and rng.random() < 0.6
    for dimensions, axis in ((shapes[0], 1), (shapes[1], 0), (shapes[1], 1), (shapes[2], 1)):
        dimensions[axis] *= 4 if vectors else 1
    for dimensions, dtype in zip(shapes, types):
        layouts.append(
            "NCHW_VECT_C" if vectors and dtype == INT8 else random_layout(rng, dimensions)
        )
    blend = not scaled and types[2] != INT32
    pads = {"pad": like.pad_before, "pad_after": like.pad_after}
    conv = ConvProblem.build(
        Tensor.build(shapes[0], types[0], layouts[0]),
        Tensor.build(shapes[1], types[1], "NCHW_VECT_C" if vectors else like.w.layout),
        y_dtype=types[2],
        y_layout=layouts[2],
        stride=like.stride,
        dilation=like.dilation,
        groups=like.groups,
        flip=like.flip,
        alpha=1 - (1 - rng.choice((1, 0.5, 2**-7, 0.003, -0.01, 0))) if blend else 1,
        beta=like.beta if blend else 0,
        **(pads if like.padding == "EXPLICIT" else {"padding": like.padding}),
    )
    return QuantizedConvProblem.build(
        conv,
        bias=rng.random() < 0.6,
        activation=rng.choice(("NO_ACTIVATION", *ACTIVATIONS)),
        quantization=_quantization(rng, conv) if scaled else None,
    )


def _quantization(rng, conv):
    def zero(tensor):
        limits = np.iinfo(tensor.dtype)
        middle = (limits.min + limits.max + 1) // 2
        return rng.choice((0, middle, middle + rng.randint(-20, 20), limits.min, limits.max))

    def scale():
        return 2.0 ** rng.randint(-8, 0) if dyadic else 10 ** rng.uniform(-2.5, 0)

    dyadic = rng.random() < 0.3  # Powers of two make exact ties.
    zeros = {"input_zero_point": zero(conv.x), "filter_zero_point": rng.choice((0, zero(conv.w)))}
    if conv.y.dtype == INT32:
        return Quantization(**zeros)
    return Quantization(
        input_scale=scale(),
        filter_scale=tuple(scale() for _ in range(rng.choice((1, conv.y.shape[1])))),
        output_scale=scale(),
        output_zero_point=zero(conv.y),
        **zeros,
    )


_MAKERS = {
    "pool": _pool,
    "adaptive_pool": _adaptive_pool,
    "fused_conv": _fused_conv,
    "quantized_conv": _quantized_conv,
}
OPERATIONS = tuple(_MAKERS)


def axis_windows(p):
    """For each spatial axis, the definition's windows."""
    windows = {"pool": pool_definition, "adaptive_pool": adaptive_definition}[p.operation].windows
    axes = [list(windows(p, axis)) for axis in range(len(p.x.shape) - 2)]
    assert tuple(map(len, axes)) == p.y.shape[2:]
    return axes


def plain_windows(p):
    """Each output position, the input positions that it reads, and its average's divisor."""
    axes = axis_windows(p)
    for output in np.ndindex(p.y.shape[2:]):
        reads, counts = zip(*(axis[o] for axis, o in zip(axes, output)))
        yield output, list(itertools.product(*reads)), math.prod(counts)


def plain_pooling(p, x, dy=None, takers=None):
    """The definition. With `takers`, that picks which of the tied maxima get the gradient."""
    if not takers or (p.mode, p.direction) != ("max", "bwd"):
        return pool_definition.pool_over(p, axis_windows(p), {"x": x, "y": dy})
    x, result = np.asarray(x, np.float64), np.zeros(p.result.shape)
    for output, reads, _ in plain_windows(p):
        for plane in np.ndindex(p.x.shape[:2]):
            values = [x[plane + i] for i in reads]
            top = np.max(values)
            for i in takers([i for i, v in zip(reads, values) if v == top or math.isnan(v)]):
                result[plane + i] += float(dy[plane + output])
    return result
