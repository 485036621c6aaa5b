"""Draws spatial axes with corners, for any sliding window. Families and `fuzz` both use it.

The generated suites depend on the order in which these functions draw random numbers.
"""

import functools
import itertools
import random
from collections.abc import Callable
from typing import NamedTuple

from nvlibs_test.core.window import Axis, Padding, reach_of, rule_pads
from nvlibs_test.sampling.covering import Feasible, Levels, among

_TAPS = {
    "taps3": (3,),
    "taps1": (1,),
    "even_taps": (2, 2, 4, 6),
    "taps5or7": (5, 7),
    "wide_filter": (8, 9, 11, 12, 13, 16, 17),
}
_DILATIONS = {"dilation1": (1,), "dilation2": (2,), "far_dilation": (3, 3, 4, 5)}
_STRIDES = {"stride1": (1,), "stride2": (2,), "stride3or4": (3, 3, 4)}
# Levels that only `fuzz` asks for. They are not in `AXIS_FACTORS`, so no family has to cover them.
_ALL_TAPS = {**_TAPS, "any_wide_filter": tuple(range(8, 34))}
_ALL_DILATIONS = {**_DILATIONS, "any_far_dilation": tuple(range(4, 10))}
_FEW, _MANY = (2, 3, 4, 5, 6), (8, 9, 11, 15, 16, 17, 19, 33)
# The counts of outputs to aim for, and what must hold of the axis.
_EXTENTS: dict[str, tuple[tuple[int, ...], Callable[[Axis], bool]]] = {
    "few_outputs": (_FEW, lambda axis: axis.size >= max(2, axis.reach)),
    "many_outputs": (_MANY, lambda axis: True),
    "one_output": ((1,), lambda axis: axis.outputs == 1),
    "unused_input": (_FEW, lambda axis: unused_inputs(axis) > 0),
    "one_input": ((), lambda axis: axis.size == 1),
    "filter_past_image": ((), lambda axis: 1 < axis.size < axis.reach),
}
_MAX_SIZE = 100
_TRIES = 60  # Corners that this many draws cannot put on one axis count as contradictory.

# Each factor's levels, the ordinary one first.
AXIS_FACTORS = {
    "taps": tuple(_TAPS),
    "stride": (*_STRIDES, "stride_past_filter"),
    "dilation": tuple(_DILATIONS),
    "pad": ("no_pad", "padded", "same", "uneven_pad", "pad_past_filter", "negative_pad"),
    "extent": tuple(_EXTENTS),
}


class Window(NamedTuple):
    """An `Axis` without its size."""

    taps: int
    stride: int
    dilation: int
    before: int
    after: int


def draw_window(row: Levels, padding: Padding, rng: random.Random) -> Window:
    """A window with the row's taps, stride, dilation and pad. Only EXPLICIT padding gets pads."""
    taps = rng.choice(_ALL_TAPS[row["taps"]])
    dilation = rng.choice(_ALL_DILATIONS[row["dilation"]])
    reach = reach_of(taps, dilation)
    strides = {**_STRIDES, "stride_of_taps": (taps,), "stride_past_filter": (reach + 1, reach + 2)}
    stride = rng.choice(strides[row["stride"]])
    before, after = _pads(row["pad"], taps, reach, rng) if padding == "EXPLICIT" else (0, 0)
    return Window(taps, stride, dilation, before, after)


@functools.cache
def feasible_axes() -> Feasible:
    """Which levels of `AXIS_FACTORS` one axis can have together."""
    rng = random.Random(0)

    def possible(row: Levels) -> bool:
        rules: list[Padding] = ["SAME", "SAME_LOWER"] if row["pad"] == "same" else ["EXPLICIT"]
        return all(any(_try_axis(row, rule, rng) for _ in range(_TRIES)) for rule in rules)

    every = itertools.product(*AXIS_FACTORS.values())
    return among(tuple(AXIS_FACTORS), (c for c in every if possible(dict(zip(AXIS_FACTORS, c)))))


def draw_axis(row: Levels, padding: Padding, rng: random.Random) -> Axis:
    """An axis with the levels of a feasible `row`. A rule as `padding` decides the pads."""
    axes = filter(None, (_try_axis(row, padding, rng) for _ in itertools.count()))
    # The two SAME rules differ only where the total pad is odd, so they get some tries at that.
    tries = {"SAME": 2, "SAME_LOWER": 8}.get(padding, 0)
    return next(a for number, a in enumerate(axes) if number >= tries or a.before != a.after)


def mild_axis(padding: Padding, rng: random.Random, plain: bool = False) -> Axis:
    """A short axis beside a corner. Unless `plain`, some are strided, dilated or of size 1."""
    while True:
        row = {
            "taps": rng.choice(("taps3", "taps3", "taps1", "even_taps")),
            "stride": "stride1",
            "dilation": "dilation1",
            "pad": rng.choice(("no_pad", "padded")),
            "extent": "few_outputs",
        }
        if not plain and rng.random() < 1 / 3:
            row |= {name: rng.choice(AXIS_FACTORS[name][:3]) for name in ("stride", "dilation")}
        elif not plain and rng.random() < 1 / 6:
            row["extent"] = "one_input"
        if axis := _try_axis(row, padding, rng):
            return axis


def random_axis(pad: str, padding: Padding, rng: random.Random) -> Axis:
    """A short axis with this level of pad, and other corners by chance. It may be invalid.

    It serves an operation that tells an axis's corners only afterwards, as ceil mode needs.
    """
    taps, dilation = rng.choice((1, 2, 2, 3, 3, 4, 5, 7, 9, 13)), rng.choice((1, 1, 1, 2, 2, 3))
    reach = reach_of(taps, dilation)
    stride = rng.choice((1, 2, rng.randint(2, 4), reach, reach + rng.randint(1, 2)))
    near, few, many = rng.randint(1, reach + 1), rng.randint(1, 4 * stride), rng.randint(8, 17)
    size = rng.choice((1, near, near, reach + few, reach + few, min(70, many * stride + near)))
    half = max(1, reach // 2)
    some, deep, crop = rng.choice((1, half)), rng.randint(half + 1, reach + 2), -rng.randint(1, 2)
    pads = {
        "padded": [(some, some)],
        "uneven_pad": [(0, some), (some, 0), (some - 1, some), (some, some - 1)],
        "deep_pad": [(deep, deep), (deep, deep), (deep, 0), (0, deep)],
        "negative_pad": [(crop, crop), (crop, some), (some, crop), (0, crop), (crop, 0)],
    }
    before, after = rng.choice(pads.get(pad, [(0, 0)]))
    return _axis(size, Window(taps, stride, dilation, before, after), padding)


def unused_inputs(axis: Axis) -> int:
    """How many inputs lie past the last window."""
    return axis.size + axis.before - (axis.outputs - 1) * axis.stride - axis.reach


def _try_axis(row: Levels, padding: Padding, rng: random.Random) -> Axis | None:
    """None if this draw does not have the row's extent."""
    window = draw_window(row, padding, rng)
    taps, stride, dilation, before, after = window
    reach = reach_of(taps, dilation)
    outputs, holds = _EXTENTS[row["extent"]]
    if not outputs:
        size = 1 if row["extent"] == "one_input" else rng.randint(2, max(2, reach - 1))
    else:
        last = 1 if padding in ("SAME", "SAME_LOWER") else reach - before - after
        size = (rng.choice(outputs) - 1) * stride + last + rng.randrange(stride)
    if not 1 <= size <= _MAX_SIZE:
        return None
    axis = _axis(size, window, padding)
    return axis if axis.outputs > 0 and holds(axis) and axis.meets_input else None


def _axis(size: int, window: Window, padding: Padding) -> Axis:
    """A rule as `padding` replaces the window's pads."""
    taps, stride, dilation, before, after = window
    if padding != "EXPLICIT":
        (before,), (after,) = rule_pads(padding, (size,), (taps,), (stride,), (dilation,))
    return Axis(size, taps, stride, dilation, before, after)


def _pads(level: str, taps: int, reach: int, rng: random.Random) -> tuple[int, int]:
    if level in ("usual_pad", "usual_uneven_pad"):  # Up to half the taps, which any library takes.
        before, after = (rng.choice((taps // 2, rng.randint(0, taps // 2))) for _ in range(2))
        return (before, before) if level == "usual_pad" else (before, after)
    half = max(1, reach // 2)
    some = rng.choice((1, half, half, max(1, reach - 1)))
    if level == "no_pad":
        return 0, 0
    if level == "padded":
        return some, some
    if level == "uneven_pad":
        own, other = some, rng.choice((0, 0, some - 1, some + 1))
    elif level == "pad_past_filter":
        own = reach + rng.choice((0, 1, 2, 5))
        other = rng.choice((own, own, own, 0, 1))
    else:
        own = -rng.choice((1, 1, 2, 5))
        other = rng.choice((own, own, 0, some))
    if level in ("negative_lead", "negative_trail"):  # `negative_pad` with its side fixed.
        return (own, other) if level == "negative_lead" else (other, own)
    return (own, other) if rng.random() < 0.5 else (other, own)
