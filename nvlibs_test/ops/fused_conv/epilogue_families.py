"""The activations that round, and residual additions. A library fuses each in code of its own for
each kind of kernel, so they are crossed with what chooses the kernel and how it stores a tile.
"""

import dataclasses
import random
from collections.abc import Iterator
from typing import Any

from nvlibs_test.core.tensor import Tensor, inherited_layout
from nvlibs_test.core.window import Axis
from nvlibs_test.ops.conv.families import traits
from nvlibs_test.ops.conv.families.traits import PACKED, TYPES, covered, unconstrained
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.families import BUDGET
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem
from nvlibs_test.sampling.covering import Factors, Levels
from nvlibs_test.sampling.family import Case, Family, Request

# The first level of a factor is left out of labels.
_FUNCTIONS = ("silu", "leaky_relu", "sigmoid", "tanh", "gelu", "gelu_tanh", "hard_swish")
_SLOPES = (None, 0.1, 0.2, 0.2, -0.5, 3.0)
_WIDTHS = {"whole_vectors": (16, 16, 32), "tails": (9, 17, 19), "few": (2, 3, 5)}
_LAYERS: Factors = {
    "bias": ("bias", "no_bias"),
    "filter": ("3x3", "1x1"),
    "grouping": ("dense", "depthwise", "grouped"),
    "width": tuple(_WIDTHS),
    "layout": PACKED,
}
_SHAPES: Factors = {
    **_LAYERS,
    "rank": ("2d", "1d", "3d"),
    "step": ("stride1", "stride2", "dilation2", "transposed"),
}
_RESIDUALS: Factors = {
    "source": ("like_output", "other_format", "gapped", "permuted", "input"),
    "order": ("residual_first", "residual_last"),
}


def activations(request: Request) -> Iterator[Case]:
    """Each function in float, with every layout of every grouping."""
    factors: Factors = {"function": _FUNCTIONS, **_SHAPES}
    also = [("function", "grouping", "layout"), ("function", "filter", "width")]
    return covered("activations", request, factors, also, unconstrained, _draw)


def activation_types(request: Request) -> Iterator[Case]:
    """Each function in the other types, and after alpha and beta."""
    factors: Factors = {
        "function": _FUNCTIONS,
        **_LAYERS,
        "type": (*TYPES, "half_to_float"),
        "blend": ("no_blend", "alpha_beta"),
    }
    also = [("function", "type", "blend")]
    return covered("activation_types", request, factors, also, unconstrained, _draw)


def residuals(request: Request) -> Iterator[Case]:
    """Each kind of residual in float, before and after an activation."""
    factors: Factors = {**_RESIDUALS, "function": ("relu", "none", "relu6", *_FUNCTIONS), **_SHAPES}
    also = [("source", "order", "layout", "grouping"), ("source", "order", "step")]
    return covered("residuals", request, factors, also, _feasible, _draw)


def residual_types(request: Request) -> Iterator[Case]:
    """Each kind of residual in the other types."""
    factors: Factors = {
        **_RESIDUALS,
        "function": ("relu", "none", "silu", "sigmoid"),
        **_LAYERS,
        "type": TYPES[:4],
    }
    also = [("source", "order", "type")]
    return covered("residual_types", request, factors, also, _feasible, _draw)


def residual_blends(request: Request) -> Iterator[Case]:
    """Each kind of residual beside alpha and beta, which scale neither it nor the bias."""
    factors: Factors = {
        **_RESIDUALS,
        "function": ("relu", "none", "tanh"),
        **_LAYERS,
        "type": TYPES[:2],
        "blend": traits.BLENDS[1:],
    }
    return covered("residual_blends", request, factors, (), _feasible, _draw)


def _feasible(row: Levels) -> bool:
    if row.get("function") == "none" and row.get("order") == "residual_last":
        return False
    return row.get("source") != "input" or row.get("step") != "stride2"


def _draw(row: Levels, rng: random.Random) -> FusedConvProblem:
    conv, function = _draw_convolution(row, rng), row["function"]
    names: dict[str, Any] = {"none": "NO_ACTIVATION", "gelu_tanh": "GELU"}
    return FusedConvProblem.build(
        conv,
        bias=row["bias"] == "bias",
        activation=names.get(function, function.upper()),
        activation_slope=rng.choice(_SLOPES) if function == "leaky_relu" else None,
        gelu_tanh=function == "gelu_tanh",
        residual=_draw_residual(row["source"], conv, rng) if "source" in row else None,
        residual_last=row.get("order") == "residual_last",
        residual_is_input=row.get("source") == "input",
    )


def _draw_convolution(row: Levels, rng: random.Random) -> ConvProblem:
    """With the input as the residual, the output has its shape."""
    step, keeps_shape = row.get("step", "stride1"), row.get("source") == "input"
    rank, taps = int(row.get("rank", "2d")[0]), int(row["filter"][0])
    stride = 2 if step in ("stride2", "transposed") and not keeps_shape else 1
    dilation = 2 if step == "dilation2" else 1
    pad = dilation * (taps // 2)
    sides = {1: (17, 32), 2: (6, 7, 9), 3: (3, 4)}[rank]
    axes = [Axis(rng.choice(sides), taps, stride, dilation, pad, pad) for _ in range(rank)]
    first, second = (rng.choice(_WIDTHS[row["width"]]) for _ in range(2))
    counts = traits.grouped(
        row["grouping"], rng.choice((1, 2)), first, first if keeps_shape else second, rng
    )
    conv = traits.build(row, counts, axes, "EXPLICIT", rng)
    if step != "transposed":
        return conv
    unread = tuple((axis.size + 2 * pad - axis.reach) % stride for axis in axes)
    return dataclasses.replace(conv, x=conv.y, y=conv.x, transposed=True, output_padding=unread)


def _draw_residual(source: str, conv: ConvProblem, rng: random.Random) -> Tensor:
    y = conv.y
    if source in ("gapped", "permuted"):
        return Tensor.build(
            y.shape, y.dtype, traits.draw_strides(y.shape, inherited_layout(y), source, rng)
        )
    is_nhwc = (y.layout == "NHWC") != (source == "other_format")
    return Tensor.build(y.shape, y.dtype, "NHWC" if is_nhwc else "NCHW")


PARTS = {
    part.__name__: part
    for part in (activations, activation_types, residuals, residual_types, residual_blends)
}
FAMILY = Family("epilogues", BUDGET, PARTS, standard=tuple(PARTS))
