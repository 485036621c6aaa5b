"""Sorts random axes by the corners that they have in a pooling, and picks one by its corners."""

import functools
import random
from collections import defaultdict
from typing import NamedTuple

from nvlibs_test.core.element_types import FLOAT
from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.core.window import Axis, Padding
from nvlibs_test.ops.pool.problem import PoolMode, PoolProblem
from nvlibs_test.sampling.axes import random_axis
from nvlibs_test.sampling.covering import Feasible, Levels, among

# Each factor's levels, the ordinary one first.
WINDOW_FACTORS = {
    "window": ("window3", "window2", "window1", "window4or5", "wide_window"),
    "stride": ("overlapping", "stride1", "tiling", "stride_past_window"),
    "dilation": ("dilation1", "dilated"),
    "pad": ("no_pad", "padded", "same", "same_lower", "uneven_pad", "deep_pad", "negative_pad"),
    "extent": ("few_outputs", "many_outputs", "one_output", "window_past_image", "one_input"),
    # Ceil mode adds a window that overhangs, adds one that must be dropped, or changes nothing.
    "rounding": ("floor", "ceil_overhangs", "ceil_drops", "ceil_exact"),
}
MODES: dict[str, PoolMode] = {
    "max": "max",
    "with_pads": "avg_include_pad",
    "without_pads": "avg_exclude_pad",
}
RULES: dict[str, Padding] = {"same": "SAME", "same_lower": "SAME_LOWER"}
_DRAWS = 20_000  # Corners that this many draws do not put on one axis count as contradictory.

# From I inputs to O outputs. The two window rules differ only where I mod O is 2 or more.
RATIOS: dict[str, list[tuple[int, int]]] = {
    "remainder2up": [(5, 3), (8, 3), (10, 4), (11, 4), (13, 5), (14, 6), (19, 7), (23, 3)],
    "divides": [(4, 2), (6, 3), (9, 3), (12, 4), (14, 7), (16, 2)],
    "remainder1": [(3, 2), (7, 2), (7, 3), (13, 6), (17, 4)],
    "global": [(2, 1), (5, 1), (7, 1), (8, 1), (17, 1)],
    "same_size": [(1, 1), (3, 3), (7, 7)],
    "nearly_same_size": [(7, 5), (9, 7), (13, 11), (12, 7)],
    # In float, o * (I / O) lands on the wrong side of a whole number for some bin of these.
    "many_bins": [(26, 22), (30, 22), (52, 22), (46, 14), (62, 14), (58, 14), (70, 33)],
    "enlarging": [(1, 3), (2, 4), (2, 7), (3, 5), (5, 7), (4, 9)],
}


class _Window(NamedTuple):
    axis: Axis
    blind: bool  # Whether some window sees only padding.


@functools.cache
def feasible_windows() -> Feasible:
    """Which levels of `WINDOW_FACTORS` and `MODES` one axis can have together."""
    combinations = [
        (*levels, mode)
        for levels, windows in _catalogue().items()
        for mode in MODES
        if mode == "with_pads" or not all(window.blind for window in windows)
    ]
    return among((*WINDOW_FACTORS, "mode"), combinations)


def pick_window(row: Levels, rng: random.Random) -> Axis:
    """An axis with the levels of `row`, which must be feasible."""
    windows = _catalogue()[tuple(row[name] for name in WINDOW_FACTORS)]
    return rng.choice([w.axis for w in windows if row["mode"] == "with_pads" or not w.blind])


def mild_window(rng: random.Random) -> Axis:
    """A short axis beside a corner. It is valid under any mode, padding rule and rounding."""
    taps = rng.choice((1, 2, 2, 3, 3))
    pad = rng.choice((0, taps // 2))
    return Axis(taps + rng.randint(1, 4), taps, rng.choice((1, 2, taps)), 1, pad, pad)


@functools.cache
def _catalogue() -> dict[tuple[str, ...], list[_Window]]:
    """Valid axes, by the levels that they turn out to have."""
    rng, found = random.Random(0), defaultdict(list)
    for _ in range(_DRAWS):
        pad, ceil = rng.choice(WINDOW_FACTORS["pad"]), rng.random() < 0.6
        axis = random_axis(pad, RULES.get(pad, "EXPLICIT"), rng)
        # SAME fixes the output's size, and the two SAME rules differ only at an odd total.
        if (ceil and pad in RULES) or (pad == "same_lower" and axis.before == axis.after):
            continue
        gapless = axis.dilation == 1 and axis.stride <= axis.taps  # Some window sees the image.
        if sighted := _outputs(axis, "max", ceil):
            found[_levels(axis, pad, ceil, sighted)].append(_Window(axis, blind=False))
        elif pad == "deep_pad" and gapless and (outputs := _outputs(axis, "avg_include_pad", ceil)):
            found[_levels(axis, pad, ceil, outputs)].append(_Window(axis, blind=True))
    return found


def _outputs(axis: Axis, mode: PoolMode, ceil: bool) -> int:
    """The count of outputs, or 0 if the axis is not valid or its crops leave nothing."""
    if axis.size + min(0, axis.before) + min(0, axis.after) < 1:
        return 0
    x = Tensor.build((1, 1, axis.size), FLOAT)
    try:
        return PoolProblem.build(
            x, [axis.taps], mode=mode, pad=[axis.before], pad_after=[axis.after],
            stride=[axis.stride], dilation=[axis.dilation], ceil_mode=ceil,
        ).y.size  # fmt: skip
    except InvalidProblem:
        return 0


def _levels(axis: Axis, pad: str, ceil: bool, outputs: int) -> tuple[str, ...]:
    def first(**levels: bool) -> str:
        return next(level for level, holds in levels.items() if holds)

    taps, stride, reach = axis.taps, axis.stride, axis.reach
    rounded_up = axis._replace(after=axis.after + stride - 1).outputs
    return (
        f"window{taps}" if taps < 4 else first(window4or5=taps < 6, wide_window=True),
        first(
            stride1=stride == 1,
            overlapping=stride < reach,
            tiling=stride == reach,
            stride_past_window=True,
        ),
        first(dilation1=axis.dilation == 1, dilated=True),
        pad,
        first(
            one_input=axis.size == 1,
            window_past_image=reach > axis.size,
            one_output=outputs == 1,
            few_outputs=outputs < 8,
            many_outputs=True,
        ),
        first(
            floor=not ceil,
            ceil_drops=outputs < rounded_up,
            ceil_overhangs=outputs > axis.outputs,
            ceil_exact=True,
        ),
    )
