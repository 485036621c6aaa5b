"""Moves a layer into a declaration, changing as little of it as will do."""

import functools
import itertools
from collections.abc import Callable, Iterator
from random import Random
from typing import Any, NamedTuple

from nvlibs_test.core.element_types import DType
from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.core.problem import Problem
from nvlibs_test.fitted.layer import Layer
from nvlibs_test.ops.accepts import Accepts

_MULTIPLES = (2, 3, 4, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512)
_COUNTS = ("groups", "channels", "filters", "batch")
_WINDOW = ("taps", "stride", "dilation", "pad", "extra_pad")
# Where to look for a first layer that `where` accepts. Round numbers meet most limits.
_ROUND_SIZES = (1, 2, 3, 4, 7, 8, 14, 16, 16, 28, 32, 32, 56, 64, 64, 128, 224, 256)
# Where to look if none of those is accepted.
_RARE_SIZES = (5, 6, 10, 12, 20, 24, 40, 48, 80, 96, 160, 192, 320, 384, 512, 640, 768, 1024, 2048)
_RARE_TAPS = (1, 1, 1, 3, 3, 5, 6, 7, 8, 9, 13, 15, 31, 32)
_REMEMBERED_LAYERS = 1 << 16
_START_DRAWS = 15_000  # Of each of the two kinds.
_STARTS_WANTED = 12
_MAX_START_MULTIPLY_ADDS = 1 << 28


class Variant(NamedTuple):
    """The choices for which a library has separate kernels."""

    dtype: DType
    layout: str
    rank: int


class Fitter:
    """`takes` says whether the back end takes a problem, its `where` included."""

    def __init__(self, accepts: Accepts, takes: Callable[[Problem], bool]) -> None:
        self.accepts, self.takes = accepts, takes
        self._starts: dict[tuple[Variant, str], list[Layer]] = {}
        # Under a narrow `where`, the same few layers are tried again and again.
        self._is_taken = functools.lru_cache(_REMEMBERED_LAYERS)(self._ask_back_end)

    def variants(self) -> list[Variant]:
        """Those for which some layer is accepted, in some direction."""
        layouts = self.accepts.layouts
        if "strided" in layouts:
            layouts = ("NCHW", "NHWC", "NCHW_gaps", "NHWC_gaps")
        every = itertools.product(self.accepts.dtypes, layouts, self.accepts.ranks)
        return [v for v in itertools.starmap(Variant, every) if self.directions(v)]

    def directions(self, variant: Variant) -> list[str]:
        """Those in which some layer is accepted. `where` may set other limits for each."""
        return [d for d in self.accepts.directions if self._starts_of(variant, d)]

    def fit(self, wanted: Layer, variant: Variant, direction: str, rng: Random) -> Layer:
        """An accepted layer: from one that is known to be, it takes every step towards `wanted`
        that the back end allows.
        """
        wanted = self._declared(wanted, variant)
        is_taken = functools.partial(self._is_taken, direction)
        if is_taken(wanted):
            return wanted
        layer = rng.choice(self._starts_of(variant, direction))
        for step in _steps(wanted):
            layer = next(filter(is_taken, step(layer)), layer)
        return layer

    def _declared(self, layer: Layer, variant: Variant) -> Layer:
        """With the variant's type and layout, and without the features that are not declared."""
        ones, zeros = (1,) * variant.rank, (0,) * variant.rank
        plain: dict[str, dict[str, Any]] = {
            "stride": {"stride": ones},
            "dilation": {"dilation": ones},
            "uneven_padding": {"extra_pad": zeros, "pad": tuple(max(0, p) for p in layer.pad)},
            "padding": {"extra_pad": zeros, "pad": zeros},
            "groups": {"groups": 1},
            "bias": {"bias": False},
            "flip": {"flip": False},
            "alpha_beta": {"blend": (1.0, 0.0)},
        }
        changes: dict[str, Any] = {"math_type": self.accepts.math_types[0]}
        for feature, values in plain.items():
            if feature not in self.accepts.features:
                changes |= values
        return layer.but(dtype=variant.dtype, layout=variant.layout, **changes)

    def _ask_back_end(self, direction: str, layer: Layer) -> bool:
        try:
            problem = layer.problem(direction)
        except InvalidProblem:
            return False
        # No kernel could pass one whose windows see only padding.
        return not problem.is_always_zero and self.takes(problem)

    def _starts_of(self, variant: Variant, direction: str) -> list[Layer]:
        """A few accepted layers. They depend on the declaration alone."""
        if (variant, direction) not in self._starts:
            found = self._search(_round_layer, variant, direction)
            found = found or self._search(_rare_layer, variant, direction)
            affordable = [one for one in found if _multiply_adds(one) <= _MAX_START_MULTIPLY_ADDS]
            self._starts[variant, direction] = affordable[:_STARTS_WANTED] or found[:1]
        return self._starts[variant, direction]

    def _search(
        self, draw: Callable[[Random, int], Layer], variant: Variant, direction: str
    ) -> list[Layer]:
        """Some accepted layers among those that `draw` gives, the cheapest first."""
        rng = Random(f"starts {variant.rank}")
        drawn = (self._declared(draw(rng, variant.rank), variant) for _ in range(_START_DRAWS))
        taken = (layer for layer in drawn if self._is_taken(direction, layer))
        return sorted(itertools.islice(taken, 3 * _STARTS_WANTED), key=_multiply_adds)


def _multiply_adds(layer: Layer) -> int:
    return layer.problem().multiply_adds


def _round_layer(rng: Random, rank: int) -> Layer:
    taps = rng.choice((1, 1, 2, 3, 3, 3, 4, 5, 7, 7, 11, 14, 16))
    channels, filters = rng.choice(_ROUND_SIZES), rng.choice(_ROUND_SIZES)
    groups = rng.choice((1, 1, 1, 2, 4, 8, 16, 32))
    if rng.random() < 0.3:
        filters = channels
    if groups > 1 and rng.random() < 0.5:
        channels = filters = 1
    return Layer(
        batch=rng.choice((1, 1, 2, 4, 8, 16, 32)),
        channels=channels,
        filters=filters,
        size=(rng.choice(_ROUND_SIZES),) * rank,
        taps=(taps,) * rank,
        stride=(rng.choice((1, 1, 1, 2, 2, 4, taps)),) * rank,
        dilation=(rng.choice((1, 1, 1, 2)),) * rank,
        pad=(rng.choice((0, taps // 2)),) * rank,
        extra_pad=(0,) * rank,
        groups=groups,
    )


def _rare_layer(rng: Random, rank: int) -> Layer:
    """A round layer in which some counts are less usual, or the filter is not square."""
    layer = _round_layer(rng, rank)
    if rng.random() < 0.5:
        layer = layer.but(channels=rng.choice(_RARE_SIZES))
    if rng.random() < 0.5:
        layer = layer.but(filters=rng.choice((layer.channels, *_RARE_SIZES)))
    if rng.random() < 0.3:
        layer = layer.but(size=(rng.choice(_RARE_SIZES),) * rank)
    if rng.random() < 0.5:
        sides = tuple(rng.choice(_RARE_TAPS) for _ in range(rank))
        taps = rng.choice((sides, sides[:1] * rank))
        layer = layer.but(taps=taps, pad=rng.choice(((0,) * rank, tuple(t // 2 for t in taps))))
    return layer


def _steps(wanted: Layer) -> Iterator[Callable[[Layer], Iterator[Layer]]]:
    """Each step gives its candidates for the next layer, the nearest to `wanted` first."""

    def take(*names: str) -> Callable[[Layer], Iterator[Layer]]:
        return lambda layer: iter([layer.but(**{name: getattr(wanted, name) for name in names})])

    def count(*names: str) -> Callable[[Layer], Iterator[Layer]]:
        """Several names all get the first one's value, for a kernel that needs them equal."""
        values = _rounded_up(getattr(wanted, names[0]))
        return lambda layer: (layer.but(**dict.fromkeys(names, value)) for value in values)

    def square(layer: Layer) -> Iterator[Layer]:
        rank = len(layer.size)
        return (layer.but(size=(value,) * rank) for value in _rounded_up(wanted.size[-1]))

    def side(axis: int) -> Callable[[Layer], Iterator[Layer]]:
        return lambda layer: (
            layer.but(size=(*layer.size[:axis], value, *layer.size[axis + 1 :]))
            for value in _rounded_up(wanted.size[axis])
        )

    def square_window(layer: Layer) -> Iterator[Layer]:
        """The wanted width on every axis, with the pad that keeps the size, or with none."""
        rank, taps = len(layer.size), wanted.taps[-1]
        for pad in (wanted.pad[-1], taps // 2, 0):
            yield layer.but(taps=(taps,) * rank, pad=(pad,) * rank)

    def square_stride(layer: Layer) -> Iterator[Layer]:
        yield layer.but(stride=(wanted.stride[-1],) * len(layer.size))

    sizes = [square, *map(side, range(len(wanted.size)))]
    yield count("channels", "filters")
    yield from map(count, _COUNTS)
    yield from sizes
    yield from (square_window, square_stride, take("taps", "pad"), *map(take, _WINDOW))
    yield from sizes  # The wanted size may have been too small for the first window.
    yield take(*_WINDOW, "size")
    yield from map(take, ("bias", "flip", "blend"))


def _rounded_up(value: int) -> list[int]:
    """The value itself, and then what meets the usual limits: odd, or a multiple."""
    multiples = [-(-value // multiple) * multiple for multiple in _MULTIPLES]
    return sorted({value, value + 1, *multiples})
