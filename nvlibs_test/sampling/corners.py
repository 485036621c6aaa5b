"""The random choices of `fuzz` that operations share, weighted towards where kernels go wrong."""

from collections.abc import Mapping
from random import Random
from typing import Any, TypeVar

from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, FLOAT, HALF
from nvlibs_test.core.window import reach_of
from nvlibs_test.sampling.axes import draw_window
from nvlibs_test.sampling.knobs import Gaps, Knobs

T = TypeVar("T")

TYPES = {FLOAT: 10, HALF: 4, BFLOAT16: 4, DOUBLE: 2}
_TILES = {4: 3, 8: 5, 16: 6, 32: 4, 64: 3, 128: 1, 256: 0.3}
# The weight of each level of `axes.draw_window`.
_TAPS: Mapping[str, float] = {
    "taps1": 5,
    "taps3": 6,
    "even_taps": 6,
    "taps5or7": 5,
    "any_wide_filter": 2,
}
_STRIDES: Mapping[str, float] = {
    "stride1": 4,
    "stride2": 6,
    "stride3or4": 3,
    "stride_of_taps": 1,
    "stride_past_filter": 1,
}
_DILATIONS: Mapping[str, float] = {
    "dilation1": 3,
    "dilation2": 5,
    "far_dilation": 2,
    "any_far_dilation": 1,
}
_UNUSUAL_PADS = {"no_pad": 1, "padded": 4, "uneven_pad": 2, "pad_past_filter": 3, "negative_pad": 2}


def pick(rng: Random, weights: Mapping[T, float]) -> T:
    return rng.choices(list(weights), list(weights.values()))[0]


def count(rng: Random, *, one: float, few: float, tile: float) -> int:
    """Draws 1, a few, or a count near a multiple of a vector or tile width, by these weights."""
    kind = pick(rng, {"one": one, "few": few, "tile": tile})
    if kind != "tile":
        return 1 if kind == "one" else rng.randint(2, rng.choice((3, 7)))
    width = pick(rng, _TILES)
    whole = width * pick(rng, {1: 6, 2: 1, 3: 1})
    return (
        whole + pick(rng, {0: 3, 1: 3, -1: 2}) if rng.random() < 0.8 else rng.randint(8, 8 + whole)
    )


def draw_layouts(rng: Random, rank: int) -> dict[str, Any]:
    """Draws the input's layout, and now and then a different one for the output."""
    layouts: dict[str, Any] = {"layout": rng.choice(("NCHW", "NHWC"))}
    if rng.random() < 0.15:
        layouts["layout"] = _gaps(rng, rank)
    if rng.random() < 0.15:
        layouts["output layout"] = rng.choice(("NCHW", "NHWC", _gaps(rng, rank)))
    if rng.random() < 0.1:
        layouts |= {name: draw_offset(rng) for name in ("offset", "output offset")}
    return layouts


def draw_filter_view(rng: Random, rank: int) -> dict[str, Any]:
    """Now and then, a filter that is a view into a larger tensor."""
    if rng.random() < 0.92:
        return {}
    return {
        "filter layout": rng.choice((None, _gaps(rng, rank))),
        "filter offset": draw_offset(rng),
    }


def draw_offset(rng: Random) -> int:
    return pick(rng, {0: 3, 1: 4, 2: 1, 3: 1, 4: 1, 8: 1})


def draw_alpha_beta(rng: Random) -> dict[str, float]:
    """Mostly 1 and 0, which leave the result as it is."""
    return {
        "alpha": rng.choice((2.0, 0.5, -1.0, 0.75, 0.0)) if rng.random() < 0.12 else 1.0,
        "beta": rng.choice((1.0, 1.0, 0.5, -2.0)) if rng.random() < 0.15 else 0.0,
    }


def draw_values(rng: Random) -> tuple[float, float] | None:
    """Data of one sign makes sums grow, which shows a narrow accumulator or a padded maximum."""
    return pick(rng, {None: 86, (0.0, 1.0): 6, (-1.0, -0.5): 6, (1.0, 1.0): 2})


def draw_windows(rng: Random, knobs: Knobs, *, usual_pads: float = 0.5) -> Knobs:
    """Adds each axis's window, pads, `outputs` and `spare`.

    A case has only some features, since one that has them all reaches no specialised kernel.
    """
    strided, dilated, padded, ragged, square = (
        rng.random() < share for share in (0.55, 0.3, 0.65, 0.3, 0.3)
    )
    if padded and rng.random() < 0.2:
        knobs = knobs.named({"padding": pick(rng, {"SAME": 4, "SAME_LOWER": 2, "VALID": 1})})
    pads: Mapping[str, float] = {"no_pad": 1}
    if padded and rng.random() < usual_pads:
        pads = {"usual_uneven_pad" if ragged else "usual_pad": 1}
    elif padded:
        pads = _UNUSUAL_PADS
    levels = {
        "taps": _TAPS,
        "stride": _STRIDES if strided else {"stride1": 1},
        "dilation": _DILATIONS if dilated else {"dilation1": 1},
        "pad": pads,
    }
    window = None
    for axis in range(knobs.of("rank")):
        if window is None or not square:
            row = {name: pick(rng, weights) for name, weights in levels.items()}
            window = draw_window(row, "EXPLICIT", rng)
        reach = reach_of(window.taps, window.dilation)
        # With fewer outputs than this, the pads alone would leave no room for an image.
        fewest = 1 - (reach - 1 - window.before - window.after) // window.stride
        outputs = count(rng, one=3, few=5, tile=3 if axis == 0 else 1.5)
        if outputs < fewest:
            outputs += fewest - 1
        spare = rng.choice((0, rng.randrange(window.stride)))
        knobs = knobs.named({**window._asdict(), "outputs": outputs, "spare": spare}, axis)
    return knobs


def _gaps(rng: Random, rank: int) -> Gaps:
    spatial: list[str | int] = list(range(rank))
    order = rng.choice(([*spatial, "C", "N"], ["C", *spatial, "N"]))
    if rng.random() < 0.25:
        rng.shuffle(order)
    return Gaps(tuple((name, pick(rng, {0: 8, 1: 2, 3: 1, 8: 1})) for name in order))
