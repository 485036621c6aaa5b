"""Drawing and taking apart a convolution with a bias and an activation."""

from collections.abc import Iterator
from random import Random

from nvlibs_test.core.item import Item
from nvlibs_test.ops.conv import search as conv
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem
from nvlibs_test.ops.operation import Search
from nvlibs_test.sampling import corners
from nvlibs_test.sampling.corners import pick
from nvlibs_test.sampling.knobs import PERIPHERAL, Knob, Knobs, View

EPILOGUE_KNOBS = {
    "bias": PERIPHERAL,
    "activation": Knob("NO_ACTIVATION", is_peripheral=True, halfway={"RELU6": "RELU"}),
}


def draw(rng: Random) -> Item:
    activation = pick(rng, {"NO_ACTIVATION": 2, "RELU": 2, "RELU6": 1})
    own = {"activation": activation, "bias": activation == "NO_ACTIVATION" or rng.random() < 0.8}
    knobs = conv.draw_arithmetic(rng, conv.draw_shapes(rng)).declaring(EPILOGUE_KNOBS).named(own)
    return Item(_build(knobs, True), values=corners.draw_values(rng))


def views(p: FusedConvProblem) -> Iterator[View]:
    own = {"bias": bool(p.bias), "activation": p.activation}
    return conv.views_around(p.conv, Knobs().declaring(EPILOGUE_KNOBS).named(own), _build)


def _build(knobs: Knobs, by_outputs: bool) -> FusedConvProblem | ConvProblem:
    """A fault that needs neither bias nor activation is the plain convolution's."""
    plain = conv.build(knobs, by_outputs)
    bias, activation = bool(knobs.of("bias")), knobs.of("activation")
    if not bias and activation == "NO_ACTIVATION":
        return plain
    return FusedConvProblem.build(plain, bias=bias, activation=activation)


SEARCH = Search(share=2, draw=draw, views=views)
