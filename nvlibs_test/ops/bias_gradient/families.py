"""Bias gradients. A kernel vectorises them along the channels or along the pixels, and splits a
long sum among its threads.
"""

import math
import random
from collections.abc import Iterator

from nvlibs_test.core.arrays import Shape
from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, FLOAT, HALF
from nvlibs_test.core.item import Item
from nvlibs_test.core.tensor import Layout, Tensor, packed_strides
from nvlibs_test.ops.bias_gradient.problem import BiasGradientProblem
from nvlibs_test.ops.conv.families.traits import label
from nvlibs_test.sampling.budget import Budget
from nvlibs_test.sampling.covering import Factors, Levels, cover
from nvlibs_test.sampling.family import Case, Family, Request

BUDGET = Budget(multiply_adds=1 << 22, nbytes=32 << 20)

_TYPES = {"float": FLOAT, "half": HALF, "bfloat16": BFLOAT16, "double": DOUBLE}
_BLENDS = {"plain": (1, 0), "alpha": (0.5, 0), "accumulate": (1, 1), "blend": (-1.5, 0.25)}
_RANKS = {"2d": 2, "1d": 1, "3d": 3}
_CHANNELS = {
    "few_channels": (2, 3, 5, 7),
    "one_channel": (1,),
    "whole_vectors": (8, 16, 32, 64),
    "tail_of_one": (9, 17, 33, 65),
    "tail_but_one": (15, 31, 63),
    "other_tail": (10, 19, 37, 44, 70),
    "many_channels": (257, 1030),
}
_TERMS = {"terms_2e3": 2_100, "terms_2e4": 17_000, "terms_7e4": 70_000}
_SHARED: Factors = {"type": tuple(_TYPES), "rank": tuple(_RANKS)}


def bias_tails(request: Request) -> Iterator[Case]:
    """Each kind of channel tail in every type and layout, on small images."""
    factors: Factors = {
        "channels": tuple(_CHANNELS),
        **_SHARED,
        "layout": ("nchw", "nhwc", "gapped"),
        "pixels": ("odd_pixels", "whole_pixel_vectors", "one_pixel"),
        "batch": ("batch3", "batch1"),
        "blend": tuple(_BLENDS),
    }
    for row in cover(factors, request.rng, [("channels", "type", "layout")]):
        rng, rank = request.rng, _RANKS[row["rank"]]
        sides = {"odd_pixels": (3, 5, 7), "whole_pixel_vectors": (4, 8), "one_pixel": (1,)}
        sizes = [rng.choice(sides[row["pixels"]]) for _ in range(rank)]
        batch = 3 if row["batch"] == "batch3" else 1
        shape = (batch, rng.choice(_CHANNELS[row["channels"]]), *sizes)
        yield Case(Item(_problem(row, shape, rng), label=label("bias_tails", row, factors)))


def bias_sums(request: Request) -> Iterator[Case]:
    """Long sums over the batch, the pixels or both. Data of one sign stalls a narrow sum."""
    factors: Factors = {
        "terms": tuple(_TERMS),
        "over": ("pixels", "batch", "both"),
        **_SHARED,
        "layout": ("nchw", "nhwc"),
        "channels": ("few_channels", "whole_vectors", "tail_of_one"),
        "data": ("signed", "positive"),
        "blend": tuple(_BLENDS)[::2],
    }
    for row in cover(factors, request.rng, [("terms", "type", "layout"), ("data", "type", "over")]):
        rng, rank, terms = request.rng, _RANKS[row["rank"]], _TERMS[row["terms"]]
        batch = {"pixels": 1, "batch": terms + rng.randint(1, 9), "both": 37}[row["over"]]
        side = math.ceil((terms / batch) ** (1 / rank))
        shape = (batch, _CHANNELS[row["channels"]][0], *[side] * rank)
        values = (0.0, 0.5) if row["data"] == "positive" else None  # The sum fits in a half.
        name = label("bias_sums", row, factors)
        yield Case(Item(_problem(row, shape, rng), label=name, values=values))


def _problem(row: Levels, shape: Shape, rng: random.Random) -> BiasGradientProblem:
    orders: tuple[Layout, Layout] = ("NCHW", "NHWC")
    layout: Layout | Shape = orders[row["layout"] == "nhwc"]
    if row["layout"] == "gapped":
        layout = packed_strides(tuple(size + 1 for size in shape), rng.choice(orders))
    alpha, beta = _BLENDS[row["blend"]]
    y = Tensor.build(shape, _TYPES[row["type"]], layout)
    return BiasGradientProblem.build(y, alpha=alpha, beta=beta)


PARTS = {"bias_tails": bias_tails, "bias_sums": bias_sums}
FAMILY = Family("bias_gradient", BUDGET, PARTS, standard=tuple(PARTS))
