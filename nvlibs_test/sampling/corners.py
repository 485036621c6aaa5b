"""Random choices that every operation makes, weighted towards where kernels go wrong."""

from collections.abc import Mapping
from random import Random
from typing import Any, TypeVar

from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, FLOAT, HALF
from nvlibs_test.sampling.knobs import Gaps, Knobs

T = TypeVar("T")

TYPES = {FLOAT: 10, HALF: 4, BFLOAT16: 4, DOUBLE: 2}
_TILES = {4: 3, 8: 5, 16: 6, 32: 4, 64: 3, 128: 1, 256: 0.3}


def pick(rng: Random, weights: Mapping[T, float]) -> T:
    return rng.choices(list(weights), list(weights.values()))[0]


def count(rng: Random, *, one: float, few: float, tile: float) -> int:
    """By these weights: 1, a few, or near a multiple of a vector or tile width."""
    kind = pick(rng, {"one": one, "few": few, "tile": tile})
    if kind != "tile":
        return 1 if kind == "one" else rng.randint(2, rng.choice((3, 7)))
    width = pick(rng, _TILES)
    whole = width * pick(rng, {1: 6, 2: 1, 3: 1})
    return (
        whole + pick(rng, {0: 3, 1: 3, -1: 2}) if rng.random() < 0.8 else rng.randint(8, 8 + whole)
    )


def draw_layouts(rng: Random, rank: int) -> dict[str, Any]:
    """Of the input, and of an output that now and then has its own."""
    layouts: dict[str, Any] = {"layout": rng.choice(("NCHW", "NHWC"))}
    if rng.random() < 0.15:
        layouts["layout"] = _gaps(rng, rank)
    if rng.random() < 0.15:
        layouts["output layout"] = rng.choice(("NCHW", "NHWC", _gaps(rng, rank)))
    return layouts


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
    usual = rng.random() < usual_pads
    window: dict[str, int] = {}
    for axis in range(knobs.of("rank")):
        if not (square and window):
            taps = pick(rng, {1: 5, 2: 3, 3: 6, 4: 2, 5: 3, 6: 1, 7: 2, 0: 2}) or rng.randint(8, 33)
            stride = pick(rng, {1: 4, 2: 6, 3: 2, 4: 1, taps: 1, taps + 1: 1}) if strided else 1
            dilation = pick(rng, {1: 3, 2: 5, 3: 2, rng.randint(4, 9): 1}) if dilated else 1
            limit = taps if usual else (taps - 1) * dilation + 1
            before = _pad(rng, limit, usual) if padded else 0
            after = _pad(rng, limit, usual) if padded and ragged else before
            window = {"taps": taps, "stride": stride, "dilation": dilation}
            window |= {"before": before, "after": after}
        reach = (window["taps"] - 1) * window["dilation"] + 1
        # With fewer outputs than this, the pads alone would leave no room for an image.
        fewest = 1 - (reach - 1 - window["before"] - window["after"]) // window["stride"]
        outputs = count(rng, one=3, few=5, tile=3 if axis == 0 else 1.5)
        if outputs < fewest:
            outputs += fewest - 1
        spare = rng.choice((0, rng.randrange(window["stride"])))
        knobs = knobs.named({**window, "outputs": outputs, "spare": spare}, axis)
    return knobs


def _pad(rng: Random, reach: int, usual: bool) -> int:
    if usual:
        return rng.choice((reach // 2, rng.randint(0, reach // 2)))
    beyond = reach + rng.randint(0, 4)
    return pick(rng, {0: 2, 1: 2, reach // 2: 2, reach - 1: 2, beyond: 3, -rng.randint(1, 5): 1})


def _gaps(rng: Random, rank: int) -> Gaps:
    spatial: list[str | int] = list(range(rank))
    order = rng.choice(([*spatial, "C", "N"], ["C", *spatial, "N"]))
    if rng.random() < 0.25:
        rng.shuffle(order)
    return Gaps(tuple((name, pick(rng, {0: 8, 1: 2, 3: 1, 8: 1})) for name in order))
