"""Drawing and taking apart an integer convolution."""

import itertools
from collections.abc import Iterator
from random import Random
from typing import Any

import numpy as np

from nvlibs_test.core.arrays import LANES
from nvlibs_test.core.element_types import FLOAT, INT8, INT32, UINT8, DType
from nvlibs_test.core.item import Item
from nvlibs_test.ops.conv import search as conv
from nvlibs_test.ops.fused_conv.search import EPILOGUE_KNOBS
from nvlibs_test.ops.operation import Search
from nvlibs_test.ops.quantized_conv.problem import Quantization, QuantizedConvProblem
from nvlibs_test.sampling.corners import pick
from nvlibs_test.sampling.knobs import PERIPHERAL, Knob, Knobs, View

_ROLES = ("input", "filter", "output")
_KNOBS = {
    **EPILOGUE_KNOBS,
    **{f"{role} scale": Knob(1.0, is_peripheral=True) for role in _ROLES},
    **{f"{role} zero point": Knob(0, is_peripheral=True) for role in _ROLES},
    "scales per channel": PERIPHERAL,
    "zero points per channel": PERIPHERAL,
}
# The types of the input, the filter and the output, with weights. Each library takes only some.
_SCALED_TYPES = {
    (UINT8, INT8, UINT8): 8,
    (INT8, INT8, INT8): 4,
    (UINT8, UINT8, UINT8): 3,
    (INT8, UINT8, INT8): 0.3,
    (UINT8, INT8, INT8): 0.3,
    (UINT8, UINT8, INT32): 0.5,
    (INT8, INT8, INT32): 0.5,
}
_PLAIN_TYPES = {
    (INT8, INT8, INT8): 6,
    (INT8, INT8, FLOAT): 2,
    (UINT8, INT8, INT8): 1,
    (UINT8, INT8, FLOAT): 1,
    (INT8, INT8, INT32): 1,
}


def draw(rng: Random) -> Item:
    scaled = rng.random() < 0.75
    x, w, y = pick(rng, _SCALED_TYPES if scaled else _PLAIN_TYPES)
    knobs = conv.draw_shapes(rng).declaring(_KNOBS)
    own: dict[str, Any] = {
        **{"unsigned": x == UINT8, "filter type": w, "output type": y, "quantization": scaled},
        "flip": rng.random() < 0.1,
        "bias": rng.random() < 0.6,
        "activation": pick(rng, {"NO_ACTIVATION": 6, "RELU": 3, "RELU6": 1}),
    }
    if scaled:
        own |= _draw_quantization(rng, (x, w, y))
    elif y != INT32:
        own["alpha"] = rng.choice((1.0, 0.5, 2.0**-7, -(2.0**-5), 3 * 2.0**-10))
        own["beta"] = pick(rng, {0.0: 4, 1.0: 1, -0.5: 1})
    if not scaled and x == INT8 and rng.random() < 0.4:
        own |= {name: -(-knobs.of(name) // LANES) * LANES for name in ("channels", "filters")}
        own |= {"layout": "NCHW_VECT_C", "filter layout": None, "output layout": None}
    return Item(_build(knobs.named(own), True))


def _draw_quantization(rng: Random, types: tuple[DType, ...]) -> dict[str, Any]:
    dyadic = rng.random() < 0.3  # Powers of two make exact ties.

    def scale() -> float:
        return 2.0 ** rng.randint(-8, 0) if dyadic else float(f"{10 ** rng.uniform(-2.5, 0):.2g}")

    own: dict[str, Any] = {}
    for role, dtype in zip(_ROLES, types):
        if dtype != INT32:
            least, greatest = np.iinfo(dtype).min, np.iinfo(dtype).max
            middle = (least + greatest + 1) // 2
            zero = rng.choice((0, middle, middle + rng.randint(-20, 20), least, greatest))
            symmetric = role == "filter" and dtype == INT8 and rng.random() < 0.85
            own[f"{role} zero point"] = 0 if symmetric else zero
        if INT32 not in types:
            own[f"{role} scale"] = scale()
    if INT32 not in types and rng.random() < 0.4:
        own["scales per channel"] = tuple(scale() for _ in range(7))
    if rng.random() < 0.15:
        limits = np.iinfo(types[1])
        own["zero points per channel"] = tuple(
            rng.randint(limits.min, limits.max) for _ in range(7)
        )
    return own


def views(p: QuantizedConvProblem) -> Iterator[View]:
    own: dict[str, Any] = {"unsigned": p.x.dtype == UINT8}
    own |= {"bias": bool(p.bias), "activation": p.activation}
    if q := p.quantization:
        scales = (q.input_scale, q.filter_scale[0], q.output_scale)
        own |= {f"{role} scale": scale for role, scale in zip(_ROLES, scales)}
        zeros = (q.input_zero_point, q.filter_zero_points[0], q.output_zero_point)
        own |= {f"{role} zero point": zero for role, zero in zip(_ROLES, zeros)}
        own["zero points per channel"] = q.filter_zero_points[1:] or None
        own |= {"quantization": True, "scales per channel": q.filter_scale[1:] or None}
    for view in conv.views_around(p.conv, Knobs().declaring(_KNOBS).named(own), _build):
        # `unsigned` takes the place of `type`, whose simplest value is float.
        yield View(view.knobs.named({"type": None}), view.build)


def _build(knobs: Knobs, by_outputs: bool) -> QuantizedConvProblem:
    plain = conv.build(knobs.named({"type": UINT8 if knobs.of("unsigned") else INT8}), by_outputs)

    def per_channel(first: str, others: str) -> tuple[Any, ...]:
        later = itertools.cycle(knobs.of(others) or ())
        return (knobs.of(first), *itertools.islice(later, plain.y.shape[1] - 1))

    quantization = Quantization(
        knobs.of("input scale"),
        knobs.of("input zero point"),
        per_channel("filter scale", "scales per channel"),
        per_channel("filter zero point", "zero points per channel"),
        knobs.of("output scale"),
        knobs.of("output zero point"),
    )
    return QuantizedConvProblem.build(
        plain,
        bias=bool(knobs.of("bias")),
        activation=knobs.of("activation"),
        quantization=quantization if knobs.of("quantization") else None,
    )


SEARCH = Search(share=2, draw=draw, views=views)
