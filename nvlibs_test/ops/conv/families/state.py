"""Cases for faults that no single call shows: a plan that is kept too long, and a race."""

import itertools
from collections.abc import Iterator
from typing import Any

from nvlibs_test.core.arrays import Shape
from nvlibs_test.core.element_types import BFLOAT16, FLOAT, HALF, INT8, UINT8
from nvlibs_test.core.item import Item
from nvlibs_test.core.problem import Problem
from nvlibs_test.core.tensor import Layout, Tensor
from nvlibs_test.ops.conv.problem import DIRECTIONS, ConvProblem, Direction
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem
from nvlibs_test.ops.quantized_conv.problem import Quantization, QuantizedConvProblem
from nvlibs_test.sampling.budget import Budget
from nvlibs_test.sampling.family import Case, Family, Request
from nvlibs_test.sampling.state import (
    PAD_PAIRS,
    RACE_CALLS,
    Arguments,
    Pairs,
    axis_pairs,
    gapped_or,
    usual_window,
)

_QUANTIZATION: dict[str, Any] = {
    "input_scale": 0.5,
    "input_zero_point": 30,
    "filter_scale": (0.25,),
    "filter_zero_point": 0,
    "output_scale": 16.0,
    "output_zero_point": 128,
}
# Libraries saturate pairs of larger products on some processors. As a known failure, that would
# hide what these cases look for.
_SMALL_INTEGERS = (-63.0, 63.0)
_OTHER_QUANTIZATION: dict[str, Any] = {
    "input_scale": 0.25,
    "input_zero_point": 40,
    "filter_scale": (0.125,),
    "filter_zero_point": 9,
    "output_scale": 32.0,
    "output_zero_point": 100,
}
# Where the twin has less precision, it is the item that a kept plan would spoil.
_IN_EVERY_DIRECTION: Pairs = {
    **{name: pair for name, pair in axis_pairs("hw") if not name.startswith("size")},
    **PAD_PAIRS,
    "groups": ({}, {"groups": 2}),
    "mode": ({}, {"flip": True}),
    "alpha": ({}, {"alpha": -1.5}),
    "beta": ({}, {"beta": 0.5}),
    "layout": ({}, dict.fromkeys(("x_layout", "w_layout", "y_layout"), "NHWC")),
    "x_layout": ({}, {"x_layout": "NHWC"}),
    "w_layout": ({}, {"w_layout": "NHWC"}),
    "y_layout": ({}, {"y_layout": "NHWC"}),
    "x_strides": ({}, {"x_layout": "gapped"}),
    "y_strides": ({}, {"y_layout": "gapped"}),
    "type": ({}, {"dtype": HALF}),
}
_FORWARD: Pairs = {
    **{name: pair for name, pair in axis_pairs("hw") if name.startswith("size")},
    "batch": ({}, {"batch": 3}),
    "channels": ({}, {"more_channels": 1}),
    "filters": ({}, {"more_filters": 1}),
    # A key that was written for two axes loses the first or the last of three.
    **{
        f"3d.{name}": pair
        for name, pair in axis_pairs("dhw")
        if name.startswith(("stride", "dilation", "pad")) and not name.endswith("_h")
    },
    "w_strides": ({}, {"w_layout": "gapped"}),
    "offset": ({"x_offset": 1}, {"x_offset": 0}),
    "type_of_one_size": ({"dtype": HALF}, {"dtype": BFLOAT16}),
    "y_type": ({"dtype": HALF}, {"y_dtype": FLOAT}),
    "compute_mode": ({"dtype": HALF}, {"compute_dtype": HALF}),
    "math_type": ({"math_type": "FMA_MATH"}, {"math_type": "DEFAULT_MATH"}),
    # With as many filters as channels, the filter has one shape whether transposed or not.
    "transposed": ({"channels": 3, "filters": 3}, {"transposed": True}),
    "output_padding": (
        {"channels": 5, "filters": 5, "size": (3, 3), "transposed": True},
        {"output_padding": (1, 1)},
    ),
    "bias": ({"activation": "RELU"}, {"bias": True}),
    "activation": ({"bias": True}, {"activation": "RELU"}),
    **{
        name: ({"quantization": _QUANTIZATION}, {"quantization": _QUANTIZATION | {name: value}})
        for name, value in _OTHER_QUANTIZATION.items()
    },
}
_EPILOGUES: Pairs = {
    "activation_slope": ({"activation": "LEAKY_RELU"}, {"activation_slope": 0.25}),
    "gelu_form": ({"activation": "GELU"}, {"gelu_tanh": True}),
    "residual": ({"activation": "RELU", "residual": "NCHW"}, {"residual": None}),
    "residual_layout": ({"activation": "RELU", "residual": "NCHW"}, {"residual": "NHWC"}),
    "residual_last": ({"activation": "RELU", "residual": "NCHW"}, {"residual_last": True}),
}
_DIRECTION_PAIRS = tuple(zip(DIRECTIONS, (*DIRECTIONS[1:], DIRECTIONS[0])))
# The input's shape and the filter's, for a sum of 2,048 or more in each direction.
_LONG_SUMS: tuple[tuple[Direction, Layout, Shape, Shape], ...] = (
    ("fwd", "NCHW", (1, 2048, 2, 2), (2, 2048, 1, 1)),
    ("bwd_data", "NCHW", (1, 2, 2, 2), (2048, 2, 1, 1)),
    ("bwd_filter", "NCHW", (8, 1, 17, 17), (2, 1, 2, 2)),
    ("bwd_filter", "NHWC", (8, 2, 16, 16), (2, 2, 1, 1)),
)


def twins(request: Request) -> Iterator[Case]:
    """Each runs just after a twin that differs in one parameter, which a cache of plans may have
    left out of its key.
    """
    # No two cases have the same counts, so that one's plan cannot spoil another.
    pairs = sorted(itertools.product(range(2, 18, 2), repeat=2), key=sum)
    counts = ({"channels": channels, "filters": filters} for channels, filters in pairs)
    for name, (both, other) in {**_IN_EVERY_DIRECTION, **_FORWARD}.items():
        own = {**usual_window(2), **next(counts), **both}
        values = _SMALL_INTEGERS if "quantization" in own else None
        twin = _problem(**{**own, **other})
        item = Item(_problem(**own), label=f"twins.{name}", values=values, twin=twin)
        yield Case(item, all_directions=name in _IN_EVERY_DIRECTION)
    for direction, before in _DIRECTION_PAIRS:
        own = {**usual_window(2), **next(counts)}
        problem, twin = (_problem(**own, direction=d) for d in (direction, before))
        yield Case(Item(problem, label=f"twins.after_{before}", twin=twin), all_directions=False)
    for name, (both, other) in _EPILOGUES.items():
        conv = _problem(**{**usual_window(2), **next(counts)})
        problem, twin = _fused(conv, **both), _fused(conv, **{**both, **other})
        yield Case(Item(problem, label=f"twins.{name}", twin=twin), all_directions=False)


def races(request: Request) -> Iterator[Case]:
    """Long sums, which a kernel shares out among threads, called often enough to meet a race that
    strikes one call in fifty.
    """
    for direction, layout, x, w in _LONG_SUMS:
        problem = ConvProblem.build(
            Tensor.build(x, FLOAT, layout), Tensor.build(w, FLOAT, layout), direction
        )
        item = Item(problem, label=f"races.{direction}.{layout.lower()}", repeat=RACE_CALLS)
        yield Case(item, all_directions=False)


def _problem(
    *,
    size: Shape,
    taps: Shape,
    channels: int,
    filters: int,
    batch: int = 2,
    more_channels: int = 0,
    more_filters: int = 0,
    groups: int = 1,
    dtype: Any = FLOAT,
    x_layout: Any = "NCHW",
    x_offset: int = 0,
    w_layout: Any = "NCHW",
    y_layout: Any = "NCHW",
    bias: bool = False,
    activation: Any = "NO_ACTIVATION",
    quantization: Arguments | None = None,
    **others: Any,
) -> Problem:
    """`others` go to `ConvProblem.build`. The layout "gapped" is NCHW with a gap after each row."""
    x_type, w_type = (UINT8, INT8) if quantization else (dtype, dtype)
    x_shape = (batch, channels + more_channels, *size)
    x = Tensor.build(x_shape, x_type, gapped_or(x_layout, x_shape)).at_offset(x_offset)
    w_shape = (filters + more_filters, x_shape[1] // groups, *taps)
    w = Tensor.build(w_shape, w_type, gapped_or(w_layout, w_shape), "filter")
    y_shape = ConvProblem.build(x, w, groups=groups, **others).y.shape
    conv = ConvProblem.build(x, w, groups=groups, y_layout=gapped_or(y_layout, y_shape), **others)
    if quantization:
        return QuantizedConvProblem.build(conv, quantization=Quantization(**quantization))
    if bias or activation != "NO_ACTIVATION":
        return FusedConvProblem.build(conv, bias=bias, activation=activation)
    return conv


def _fused(conv: Any, residual: Layout | None = None, **epilogue: Any) -> Problem:
    tensor = Tensor.build(conv.y.shape, FLOAT, residual) if residual else None
    return FusedConvProblem.build(conv, residual=tensor, **epilogue)


FAMILY = Family(
    "conv_state",
    Budget(multiply_adds=1 << 22, nbytes=4 << 20),
    {"twins": twins, "races": races},
    standard=("twins", "races"),
)
