"""Seeded random problems."""

import random

from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, FLOAT, HALF
from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.core.item import Item
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.conv.problem import DIRECTIONS, ConvProblem

TYPES = (DOUBLE, FLOAT, HALF, BFLOAT16)
BOUNDS = ((0, 1), (0.1, 0.1), (-0.001, 0.001), (-15, 15), (0.9, 1.1), (-3, -1), (-300, 300))


def random_problem(rng, *, size=9, channels=5, ordinary=False):
    """Any valid problem. An ordinary one has one type, one layout and a common geometry."""
    while True:
        try:
            return _ordinary(rng, size, channels) if ordinary else _any(rng, size, channels)
        except InvalidProblem:
            continue


def random_items(seed, count, **shape):
    """Every third has value bounds of its own."""
    rng = random.Random(seed)
    for number in range(count):
        values = None if number % 3 else rng.choice(BOUNDS)
        yield Item(random_problem(rng, **shape), values=values)


def _any(rng, size, channels):
    rank, groups = rng.randint(1, 3), rng.choice((1, 1, 2, 3))
    dtype, mixed = rng.choice(TYPES), rng.random() < 0.2
    dense = rng.random() < 0.4  # The geometry that Winograd needs.

    def axes(low, high):
        return [rng.randint(low, high) for _ in range(rank)]

    def some_type():
        return rng.choice(TYPES) if mixed else dtype

    depth, filters = rng.randint(1, channels), rng.randint(1, channels)
    shape = (rng.randint(1, 3), depth * groups, *axes(1, size if rank < 3 else (size + 1) // 2))
    taps = [rng.choice((1, 3, 3, 5)) for _ in range(rank)] if dense else axes(1, 4)
    padding = rng.choice(("EXPLICIT", "EXPLICIT", "EXPLICIT", "SAME", "SAME_LOWER", "VALID"))
    pads = {"pad": axes(-2, 4), "pad_after": axes(-2, 4)} if padding == "EXPLICIT" else {}
    computes = (DOUBLE, FLOAT, HALF) if mixed else (None, HALF) if dtype == HALF else (None,)
    arguments = {
        "w": Tensor.build((filters * groups, depth, *taps), some_type(), _format(rng)),
        "direction": rng.choice(DIRECTIONS),
        "y_dtype": some_type(),
        "padding": padding,
        "stride": () if dense else axes(1, 3),
        "dilation": () if dense else axes(1, 3),
        "groups": groups,
        "flip": rng.random() < 0.5,
        "alpha": rng.choice((1, 1, 1, 1 - 0.3, -2.5, 2**-7, 40, 0)),
        "beta": rng.choice((0, 0, 0, 1, -0.4, 3)),
        "compute_dtype": rng.choice(computes),
        **pads,
    }
    x = Tensor.build(shape, some_type(), random_layout(rng, shape))
    y_layout = random_layout(rng, ConvProblem.build(x, **arguments).y.shape)
    return ConvProblem.build(x, y_layout=y_layout, **arguments)


def _ordinary(rng, size, channels):
    rank, dtype, layout = rng.choice((1, 2, 2, 2, 3)), rng.choice(TYPES), _format(rng)
    depth, filters = rng.randint(2, channels), rng.randint(2, channels)
    groups, taps = rng.choice((1, 1, 1, 2)), rng.choice((1, 3, 3, 5))
    if rng.random() < 0.15:
        groups, depth, filters = depth, 1, rng.choice((1, 2))
    side = rng.randint(7, size if rank < 3 else 8)
    return ConvProblem.build(
        Tensor.build((rng.randint(1, 4), depth * groups, *[side] * rank), dtype, layout),
        Tensor.build((filters * groups, depth, *[taps] * rank), dtype, layout),
        rng.choice(DIRECTIONS),
        pad=[rng.choice((0, taps // 2))] * rank,
        stride=[rng.choice((1, 1, 2))] * rank,
        groups=groups,
        flip=rng.random() < 0.3,
        alpha=rng.choice((1, 1, 0.7)),
        beta=rng.choice((0, 0, -0.4)),
    )


def _format(rng):
    return rng.choice(("NCHW", "NHWC"))


def random_layout(rng, shape):
    if rng.random() < 0.7:
        return _format(rng)
    strides, step = [0] * len(shape), rng.randint(1, 2)
    for axis in rng.sample(range(len(shape)), len(shape)):
        strides[axis] = step
        step = step * shape[axis] + rng.randint(0, 2)
    return strides
