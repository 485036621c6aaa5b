"""Convolutions of 8-bit floats. Their kernels take channels in vectors of 16, sum in a wider
type, and scale the sum before they round it.
"""

import random
from collections.abc import Iterator
from typing import Any

from nvlibs_test.core.element_types import BFLOAT16, E4M3, E5M2, FLOAT, FORMATS, HALF, DType
from nvlibs_test.core.item import Item
from nvlibs_test.core.tensor import Layout, Tensor
from nvlibs_test.ops.conv.families.traits import label
from nvlibs_test.ops.conv.problem import ConvProblem, Direction
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem
from nvlibs_test.sampling.budget import Budget
from nvlibs_test.sampling.covering import Factors, cover
from nvlibs_test.sampling.family import Case, Family, Request

BUDGET = Budget(multiply_adds=1 << 23, nbytes=4 << 20)

_TYPES = {"e4m3": E4M3, "e5m2": E5M2}
_OUTPUTS = {"fp8_out": None, "half_out": HALF, "bfloat16_out": BFLOAT16, "float_out": FLOAT}
_CHANNELS = {"whole_vectors": (16, 32, 48), "tail": (17, 19, 31, 37)}
# The spatial sizes of the input and the filter, and the arguments of `build`.
_LAYERS: dict[str, tuple[tuple[int, ...], tuple[int, ...], dict[str, Any]]] = {
    "3x3": ((7, 9), (3, 3), {"pad": (1, 1)}),
    "1x1": ((6, 5), (1, 1), {}),
    "stride2": ((9, 10), (3, 3), {"pad": (0, 1), "pad_after": (1, 1), "stride": (2, 2)}),
    "1d_dilated_groups": ((21,), (4,), {"pad": (2,), "dilation": (2,), "groups": 2}),
    "3d": ((3, 4, 5), (2, 3, 3), {"pad": (0, 1, 1)}),
}
_ENDINGS: dict[str, dict[str, Any]] = {
    "plain": {},
    "scaled": {"alpha": 0.3},
    "blend": {"alpha": -1.7, "beta": 0.6},
    "bias_relu": {},
}


def fp8_forward(request: Request) -> Iterator[Case]:
    """Both types into every output type, under common layers and endings."""
    factors: Factors = {
        "type": tuple(_TYPES),
        "output": tuple(_OUTPUTS),
        "layer": tuple(_LAYERS),
        "channels": tuple(_CHANNELS),
        "layout": ("nhwc", "nchw"),
        "ending": tuple(_ENDINGS),
    }
    for row in cover(
        factors, request.rng, [("type", "output", "ending"), ("type", "output", "channels")]
    ):
        dtype = _TYPES[row["type"]]
        types = (dtype, dtype, _OUTPUTS[row["output"]] or dtype)
        layout: Layout = "NHWC" if row["layout"] == "nhwc" else "NCHW"
        channels = _CHANNELS[row["channels"]]
        conv = _layer(request.rng, row["layer"], types, channels, layout, **_ENDINGS[row["ending"]])
        is_fused = row["ending"] == "bias_relu"
        problem = FusedConvProblem.build(conv, bias=True, activation="RELU") if is_fused else conv
        yield Case(Item(problem, label=label("fp8_forward", row, factors)), all_directions=False)


def fp8_training(request: Request) -> Iterator[Case]:
    """The gradients: in one type, and from an E5M2 output gradient into a wider result."""
    rng, channels = request.rng, _CHANNELS["whole_vectors"]
    for name, dtype in _TYPES.items():
        for layer in ("3x3", "stride2"):
            problem = _layer(rng, layer, (dtype,) * 3, channels)
            yield Case(Item(problem, label=f"fp8_training.{name}.{layer}"))
    mixes: dict[Direction, tuple[DType, ...]] = {
        "fwd": (E5M2, E4M3, HALF),
        "bwd_data": (BFLOAT16, E4M3, E5M2),
        "bwd_filter": (E4M3, FLOAT, E5M2),
    }
    for direction, types in mixes.items():
        for layer in ("1x1", "stride2"):
            problem = _layer(rng, layer, types, channels, direction=direction)
            item = Item(problem, label=f"fp8_training.mixed_{direction}.{layer}")
            yield Case(item, all_directions=False)


def fp8_range(request: Request) -> Iterator[Case]:
    """The ends of each type's range, as operands and as results, and a long sum of one sign."""
    for name, dtype in _TYPES.items():
        largest, tiny = FORMATS[dtype].largest, FORMATS[dtype].tiny
        # The layer, its channels, the output's type, and the bounds of the data.
        ends = {
            "overflow": ("1x1", 16, dtype, (-(largest**0.5), largest**0.5)),
            "subnormal_results": ("1x1", 16, dtype, (-2 * tiny**0.5, 2 * tiny**0.5)),
            "largest_operands": ("1x1", 16, FLOAT, (-largest, largest)),
            "subnormal_operands": ("1x1", 16, FLOAT, (-4 * tiny, 4 * tiny)),
            "long_sum": ("3x3", 256, FLOAT, (0.0, 1.0)),
        }
        for end, (layer, channels, output, values) in ends.items():
            types = (dtype, dtype, output)
            problem = _layer(request.rng, layer, types, (channels,), filters=16)
            item = Item(problem, label=f"fp8_range.{name}.{end}", values=values)
            yield Case(item, all_directions=False)


def _layer(
    rng: random.Random,
    name: str,
    types: tuple[DType, ...],
    channels: tuple[int, ...],
    layout: Layout = "NHWC",
    filters: int = 0,
    **more: Any,
) -> ConvProblem:
    """`types` are those of x, w and y. A group's channels and filters are among `channels`."""
    sizes, taps, geometry = _LAYERS[name]
    groups, per_group = geometry.get("groups", 1), rng.choice(channels)
    filters = filters or rng.choice(channels)
    x = Tensor.build((2, per_group * groups, *sizes), types[0], layout)
    w = Tensor.build((filters * groups, per_group, *taps), types[1], layout)
    return ConvProblem.build(x, w, y_dtype=types[2], **geometry, **more)


PARTS = {"fp8_forward": fp8_forward, "fp8_training": fp8_training, "fp8_range": fp8_range}
FAMILY = Family("fp8", BUDGET, PARTS, standard=tuple(PARTS))
