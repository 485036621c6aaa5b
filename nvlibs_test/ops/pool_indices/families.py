"""Max pooling with indices. An index goes wrong where it counts padding, strides or another
channel, and where its type is too narrow.
"""

import random
from collections.abc import Callable, Iterator
from typing import Any

from nvlibs_test.core.element_types import BFLOAT16, FLOAT, HALF
from nvlibs_test.core.item import Item
from nvlibs_test.core.tensor import Layout, Tensor
from nvlibs_test.ops.conv.families.edges import PLACES
from nvlibs_test.ops.conv.families.traits import BATCHES, LAYOUTS, TYPES, covered
from nvlibs_test.ops.pool.families.axes import RATIOS, WINDOW_FACTORS, feasible_windows
from nvlibs_test.ops.pool.families.traits import CHANNELS, draw_adaptive, draw_sliding
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.pool_indices.problem import PoolIndicesProblem
from nvlibs_test.sampling.budget import Budget
from nvlibs_test.sampling.covering import Factors, Levels
from nvlibs_test.sampling.family import Case, Family, Request

BUDGET = Budget(multiply_adds=1 << 24, nbytes=8 << 20)

_SHARED: Factors = {"mode": ("max",), "width": tuple(CHANNELS)[:4], "batch": tuple(BATCHES)[:2]}
# The input's shape and the window, which is also the stride.
_LONG = {
    "window_past_8_bits": ((1, 3, 34, 17), (17, 17)),
    "image_past_16_bits": ((1, 2, 260, 256), (2, 4)),
}


def indices_sliding(request: Request) -> Iterator[Case]:
    """Pairs of corners of a sliding window."""
    factors: Factors = {
        **WINDOW_FACTORS,
        "place": tuple(PLACES),
        **_SHARED,
        "type": TYPES[:4],
        "layout": LAYOUTS,
    }
    draw = _with_indices(draw_sliding)
    return covered("indices_sliding", request, factors, [], feasible_windows(), draw)


def indices_adaptive(request: Request) -> Iterator[Case]:
    """Each ratio of input to output, at each rank."""
    factors: Factors = {
        "rule": ("per_bin",),
        "ratio": tuple(RATIOS),
        "place": ("2d_hw", "1d", "3d_h_or_w"),
        **_SHARED,
        "type": TYPES[:3],
        "layout": LAYOUTS[:2],
    }
    draw = _with_indices(draw_adaptive)
    return covered("indices_adaptive", request, factors, [], lambda row: True, draw)


def indices_long(request: Request) -> Iterator[Case]:
    """More positions, in a window or in an image, than a narrow type can count."""
    layouts: tuple[Layout, ...] = ("NCHW", "NHWC", "NHWC")
    for name, (shape, window) in _LONG.items():
        for dtype, layout in zip((FLOAT, HALF, BFLOAT16), layouts):
            pool = PoolProblem.build(Tensor.build(shape, dtype, layout), window, stride=window)
            label = f"indices_long.{name}.{dtype}.{layout.lower()}"
            yield Case(Item(PoolIndicesProblem.build(pool), label=label))


def indices_twins(request: Request) -> Iterator[Case]:
    """Runs just after the same pooling without indices, whose plan a cache may hand back."""
    pool = PoolProblem.build(Tensor.build((2, 3, 9, 7), FLOAT), (3, 2), stride=(2, 2))
    yield Case(Item(PoolIndicesProblem.build(pool), label="indices_twins.after_plain", twin=pool))


def _with_indices(
    draw: Callable[[Levels, random.Random], Any],
) -> Callable[[Levels, random.Random], PoolIndicesProblem]:
    return lambda row, rng: PoolIndicesProblem.build(draw(row, rng))


PARTS = {p.__name__: p for p in (indices_sliding, indices_adaptive, indices_long, indices_twins)}
FAMILY = Family("indices", BUDGET, PARTS, standard=tuple(PARTS))
