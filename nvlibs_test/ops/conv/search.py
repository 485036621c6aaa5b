"""Drawing and taking apart a floating-point convolution."""

import dataclasses
import functools
from collections.abc import Iterator
from random import Random
from typing import Any

from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, E4M3, E5M2, FLOAT, HALF
from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.core.item import Item
from nvlibs_test.core.tensor import inherited_layout
from nvlibs_test.ops.conv.problem import DIRECTIONS, ConvProblem, Direction, default_compute_dtype
from nvlibs_test.ops.conv.transposed import full_size
from nvlibs_test.ops.operation import Search
from nvlibs_test.sampling import corners
from nvlibs_test.sampling.corners import count, pick
from nvlibs_test.sampling.knobs import (
    PERIPHERAL,
    SIZE,
    Knob,
    Knobs,
    View,
    filter_of,
    input_of,
    layout_knob,
    output_of,
    unless,
)
from nvlibs_test.sampling.window_knobs import Builder, window_arguments, window_axes, window_views

_MATH_TYPES = ("TENSOR_OP_MATH", "TENSOR_OP_MATH_ALLOW_CONVERSION", "FMA_MATH")
_TRANSPOSED_SHARE = 0.12
_FP8_SHARE = 0.04  # Small, since most libraries have none.
_KNOBS = {
    "filters": SIZE,
    "groups": Knob(1),
    "flip": PERIPHERAL,
    # If it is set, each axis's `outputs` is the input's size, and its `spare` the output padding.
    "transposed": Knob(),
    "special data": Knob("ORDINARY_DATA"),
    "math": Knob("DEFAULT_MATH", is_peripheral=True),
}


def draw(rng: Random) -> Item:
    knobs = draw_arithmetic(rng, draw_shapes(rng))
    return Item(build(knobs, True, rng.choice(DIRECTIONS)), values=corners.draw_values(rng))


def draw_arithmetic(rng: Random, knobs: Knobs) -> Knobs:
    knobs = knobs.named({"type": pick(rng, corners.TYPES), **corners.draw_alpha_beta(rng)})
    rare: dict[str, tuple[float, Any]] = {
        "flip": (0.2, True),
        "math": (0.2, rng.choice(_MATH_TYPES)),
        "filter type": (0.02, pick(rng, corners.TYPES)),
        "output type": (0.03, pick(rng, corners.TYPES)),
        "compute type": (0.2, HALF) if knobs.of("type") == HALF else (0.01, DOUBLE),
        "data": (0.03, "INFINITIES_AND_NAN"),
        "special data": (0.02, "ZERO_SLICES"),
        "batch": (0.005, 0),
    }
    knobs = knobs.named({name: v for name, (share, v) in rare.items() if rng.random() < share})
    if rng.random() < _FP8_SHARE:
        output = rng.choice((None, None, HALF, BFLOAT16, FLOAT))
        return knobs.named({"type": rng.choice((E4M3, E5M2)), "output type": output})
    return knobs


def draw_shapes(rng: Random) -> Knobs:
    """Sizes, grouping, windows and layouts."""
    rank = pick(rng, {1: 2, 2: 6, 3: 2})
    grouping = pick(rng, {"none": 5, "groups": 2, "depthwise": 3})
    channels, filters = (count(rng, one=3, few=3, tile=4) for _ in range(2))
    groups = 1 if grouping == "none" else count(rng, one=0, few=6, tile=1)
    if grouping == "depthwise":
        groups = count(rng, one=0, few=1, tile=2)
        channels, filters = 1, count(rng, one=7, few=3, tile=0.3)
    values = {"rank": rank, "groups": groups, "channels": channels, "filters": filters}
    values["batch"] = count(rng, one=5, few=4, tile=1.5)
    knobs = Knobs().declaring(_KNOBS).named({**values, **corners.draw_layouts(rng, rank)})
    knobs = knobs.named(corners.draw_filter_view(rng, rank))
    if rng.random() < 0.15:
        knobs = knobs.named({"filter layout": rng.choice(("NCHW", "NHWC"))})
    knobs = corners.draw_windows(rng, knobs)
    return knobs.named({"transposed": rng.random() < _TRANSPOSED_SHARE})


def views(p: ConvProblem) -> Iterator[View]:
    return views_around(p, Knobs(), functools.partial(build, direction=p.direction))


def views_around(p: ConvProblem, own: Knobs, builder: Builder) -> Iterator[View]:
    """The views of a problem that `builder` makes from the knobs of `p` and those in `own`."""
    knobs = own.declaring(_KNOBS).named({
        "batch": p.x.shape[0],
        "channels": p.group_channels[0],
        "filters": p.group_channels[1],
        "transposed": p.transposed,
        "groups": p.groups,
        "type": p.x.dtype,
        "filter type": unless(p.w.dtype, p.x.dtype),
        "output type": unless(p.y.dtype, p.x.dtype),
        "compute type": unless(p.compute_dtype, default_compute_dtype(p.x)),
        "layout": layout_knob(p.x),
        "filter layout": unless(layout_knob(p.w), inherited_layout(p.x, p.w.dtype)),
        "output layout": unless(layout_knob(p.y), inherited_layout(p.x, p.y.dtype)),
        "offset": p.x.offset,
        "filter offset": p.w.offset,
        "output offset": p.y.offset,
        "padding": p.padding,
        "flip": p.flip,
        "alpha": p.alpha,
        "beta": p.beta,
        "math": p.math_type,
        "data": p.non_finite,
        "special data": p.special_data,
        "may saturate": p.may_saturate,
    })  # fmt: skip
    ways = list(_transposed_views(knobs, p) if p.transposed else window_views(knobs, p.axes))
    for view, by_outputs in ways:
        yield View(view, functools.partial(builder, by_outputs=by_outputs))
    if p.groups > 1:  # A fault may depend on the channels of all groups together.
        totals = ways[0][0].named({"channels": p.x.shape[1], "filters": p.y.shape[1]})
        yield View(totals, lambda knobs: builder(_per_group(knobs), by_outputs=ways[0][1]))


def _transposed_views(knobs: Knobs, p: ConvProblem) -> Iterator[tuple[Knobs, bool]]:
    unpadded = [a._replace(size=full_size(a) - a.before - a.after) for a in p.stated_axes]
    for view, by_outputs in window_views(knobs, unpadded):
        if by_outputs:
            for number, more in enumerate(reversed(p.output_padding)):
                view = view.named({"spare": more}, number)
            yield view, by_outputs


def build(knobs: Knobs, by_outputs: bool, direction: Direction = "fwd") -> ConvProblem:
    axes, groups = window_axes(knobs, by_outputs), knobs.of("groups")
    transposed, extra = bool(knobs.of("transposed")), []
    sizes = [axis.outputs if transposed else axis.size for axis in axes]
    channels = knobs.of("filters") * groups, knobs.of("channels")
    if transposed:
        channels = knobs.of("channels") * groups, knobs.of("filters")
    if transposed and knobs.of("padding") in ("EXPLICIT", "VALID"):
        extra = [knobs.of("spare", number) for number in knobs.axes()]
    shape = (knobs.of("batch"), knobs.of("channels") * groups, *sizes)
    x = input_of(knobs, shape)
    w_dtype = knobs.get(("filter type", None), x.dtype)
    w = filter_of(
        knobs,
        (*channels, *(axis.taps for axis in axes)),
        w_dtype,
        inherited_layout(x, w_dtype),
    )
    problem = ConvProblem.build(
        x,
        w,
        direction,
        **window_arguments(knobs, axes),
        y_dtype=knobs.of("output type"),
        groups=groups,
        flip=bool(knobs.of("flip")),
        alpha=knobs.of("alpha"),
        beta=knobs.of("beta"),
        compute_dtype=knobs.of("compute type"),
        math_type=knobs.of("math"),
        transposed=transposed,
        output_padding=extra,
    )
    problem = problem.with_special(
        knobs.of("data"), knobs.of("special data"), bool(knobs.of("may saturate"))
    )
    return dataclasses.replace(problem, y=output_of(knobs, problem.y))


def _per_group(knobs: Knobs) -> Knobs:
    groups = knobs.of("groups")
    if knobs.of("channels") % groups or knobs.of("filters") % groups:
        raise InvalidProblem("the channels do not divide into the groups")
    return knobs.named({name: knobs.of(name) // groups for name in ("channels", "filters")})


SEARCH = Search(share=6, draw=draw, views=views)
