"""Drawing and taking apart a convolution with a bias, a residual and an activation."""

import functools
from collections.abc import Iterator
from random import Random
from typing import Any

from nvlibs_test.core.item import Item
from nvlibs_test.core.problem import Problem
from nvlibs_test.core.tensor import Tensor, inherited_layout
from nvlibs_test.ops.conv import search as conv
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.activations import ACTIVATIONS, DEFAULT_SLOPE
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem
from nvlibs_test.ops.operation import Search
from nvlibs_test.sampling import corners
from nvlibs_test.sampling.corners import pick
from nvlibs_test.sampling.knobs import PERIPHERAL, Knob, Knobs, View, layout_knob, output_of, unless

EPILOGUE_KNOBS = {
    "bias": PERIPHERAL,
    "activation": Knob(
        "NO_ACTIVATION", is_peripheral=True, halfway=dict.fromkeys(ACTIVATIONS[2:], "RELU")
    ),
}
_KNOBS = {
    **EPILOGUE_KNOBS,
    "residual offset": Knob(0, is_peripheral=True),
    **dict.fromkeys(("slope", "GELU by tanh", "residual layout"), PERIPHERAL),
    **dict.fromkeys(("residual", "residual last", "residual is input"), PERIPHERAL),
}
_ACTIVATION_WEIGHTS = {
    **dict.fromkeys(ACTIVATIONS, 0.5), "NO_ACTIVATION": 2, "RELU": 2, "RELU6": 1, "GELU": 1,
}  # fmt: skip


def draw(rng: Random) -> Item:
    knobs = conv.draw_arithmetic(rng, conv.draw_shapes(rng)).declaring(_KNOBS)
    own: dict[str, Any] = {
        "activation": pick(rng, _ACTIVATION_WEIGHTS),
        "slope": rng.choice((None, 0.1, 0.2, 0.0, -0.5, 3.0)),
        "GELU by tanh": rng.random() < 0.5,
    }
    own["bias"] = own["activation"] == "NO_ACTIVATION" or rng.random() < 0.8
    if rng.random() < 0.3:
        own |= {"residual": True, "residual last": rng.random() < 0.4}
        if rng.random() < 0.25:
            own |= {"residual is input": True, "filters": knobs.of("channels"), "padding": "SAME"}
            for axis in knobs.axes():
                knobs = knobs.named({"stride": 1}, axis)
        elif rng.random() < 0.5:
            own["residual layout"] = corners.draw_layouts(rng, knobs.of("rank"))["layout"]
            own["residual offset"] = pick(rng, {0: 3, 1: 1, 4: 1})
    return Item(_build(knobs.named(own), True), values=corners.draw_values(rng))


def views(p: FusedConvProblem) -> Iterator[View]:
    own: dict[str, Any] = {
        "bias": bool(p.bias),
        "activation": p.activation,
        "slope": unless(p.activation_slope, DEFAULT_SLOPE),
        "GELU by tanh": p.gelu_tanh,
        "residual": bool(p.residual),
        "residual last": p.residual_last,
        "residual is input": p.residual_is_input,
    }
    if p.residual and not p.residual_is_input:
        own["residual layout"] = unless(layout_knob(p.residual), inherited_layout(p.y))
        own["residual offset"] = p.residual.offset
    knobs = Knobs().declaring(_KNOBS).named(own)
    yield from conv.views_around(p.conv, knobs, _build)
    if p.residual_is_input:  # Then the channels and the filters can only shrink together.
        for view in conv.views_around(p.conv, knobs, _build):
            build = functools.partial(_build_with_equal_channels, view)
            yield View(view.knobs.named({"filters": None}), build)


def _build_with_equal_channels(view: View, knobs: Knobs) -> Problem:
    return view.build(knobs.named({"filters": knobs.of("channels")}))


def _build(knobs: Knobs, by_outputs: bool) -> FusedConvProblem | ConvProblem:
    """A fault that needs no epilogue is the plain convolution's."""
    plain = conv.build(knobs, by_outputs)
    bias, activation = bool(knobs.of("bias")), knobs.of("activation")
    residual = None
    if knobs.of("residual"):
        layout = knobs.of("residual layout") or inherited_layout(plain.y)
        packed = Tensor.build(plain.y.shape, plain.y.dtype)
        place = {"output layout": layout, "output offset": knobs.of("residual offset")}
        residual = output_of(knobs.named(place), packed)
    elif not bias and activation == "NO_ACTIVATION":
        return plain
    return FusedConvProblem.build(
        plain,
        bias=bias,
        activation=activation,
        activation_slope=knobs.of("slope") if activation == "LEAKY_RELU" else None,
        gelu_tanh=activation == "GELU" and bool(knobs.of("GELU by tanh")),
        residual=residual,
        residual_last=bool(residual and knobs.of("residual last")),
        residual_is_input=bool(residual and knobs.of("residual is input")),
    )


SEARCH = Search(share=2, draw=draw, views=views)
