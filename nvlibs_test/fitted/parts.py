"""The layers that the `fitted` suite asks for, before they are fitted to a declaration."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from nvlibs_test.core.window import Axis
from nvlibs_test.fitted.layer import Layer
from nvlibs_test.sampling.covering import shuffled


class Window(NamedTuple):
    """On one axis."""

    taps: int
    stride: int = 1
    pad: int = 0
    dilation: int = 1


# Every remainder of the vector and tile sizes up to 64, without a whole tile and after one.
_EVERY_REMAINDER = (*range(1, 130), 191, 192, 193, 255, 256, 257)
_VECTOR = 16
# The windows for which kernels have paths of their own.
_USUAL_WINDOWS = (
    Window(1),
    Window(1, stride=2),
    Window(3, pad=1),
    Window(3),
    Window(3, stride=2, pad=1),
    Window(3, pad=2, dilation=2),
    Window(5, pad=2),
    Window(7, stride=2, pad=3),
    Window(2, stride=2),
)
# By name: the side of the image, the channels, the filters, the window and the groups.
_NETWORK_LAYERS = {
    "ResNet's stem": (224, 3, 64, Window(7, 2, 3), 1),
    "AlexNet's stem": (227, 3, 64, Window(11, 4, 2), 1),
    "MobileNet's stem": (224, 3, 32, Window(3, 2, 1), 1),
    "Inception's stem": (299, 3, 32, Window(3, 2), 1),
    "ConvNeXt's stem": (224, 3, 96, Window(4, 4), 1),
    "ViT's patches": (224, 3, 192, Window(16, 16), 1),
    "LeNet's first layer": (28, 1, 6, Window(5, 1, 2), 1),
    "ResNet's first 3x3": (56, 64, 64, Window(3, 1, 1), 1),
    "ResNet's expansion": (56, 64, 256, Window(1), 1),
    "ResNet's shortcut": (14, 256, 512, Window(1, 2), 1),
    "ResNet's strided 3x3": (28, 128, 256, Window(3, 2, 1), 1),
    "ResNet's last 3x3": (7, 512, 512, Window(3, 1, 1), 1),
    "ResNet's last reduction": (7, 2048, 512, Window(1), 1),
    "ResNeXt's grouped 3x3": (28, 8, 8, Window(3, 1, 1), 32),
    "MobileNet's depthwise 3x3": (112, 1, 1, Window(3, 2, 1), 96),
    "ConvNeXt's depthwise 7x7": (28, 1, 1, Window(7, 1, 3), 192),
    "DeepLab's dilated 3x3": (33, 64, 64, Window(3, 1, 12, 12), 1),
}


@dataclass(frozen=True)
class Drawer:
    """Draws layers of one rank, with the features that are declared."""

    rng: Random
    rank: int
    features: Sequence[str]

    def layer(
        self,
        windows: Sequence[Window] | None = None,
        outputs: Sequence[int] | None = None,
        **counts: int,
    ) -> Layer:
        """What is not given is small and random. `outputs` are those of the last axes."""
        rng = self.rng
        windows = [self._declared(window) for window in windows or self.windows()]
        few = [rng.randint(1, 6 if self.rank < 3 else 3) for _ in range(self.rank)]
        wanted = [*few, *(outputs or [rng.randint(1, 19)])][-self.rank :]
        uneven = "uneven_padding" in self.features and rng.random() < 0.25
        extras = [rng.randint(-1, 2) if uneven else 0 for _ in windows]
        taps, stride, pad, dilation = zip(*windows)
        return Layer(
            batch=counts.get("batch") or rng.choice((1, 1, 2, 3)),
            channels=counts.get("channels") or rng.randint(1, 19),
            filters=counts.get("filters") or rng.randint(1, 19),
            size=tuple(map(self._size, windows, wanted, extras)),
            taps=taps,
            stride=stride,
            dilation=dilation,
            pad=pad,
            extra_pad=tuple(extras),
            groups=counts.get("groups") or (rng.randint(2, 3) if rng.random() < 0.1 else 1),
            bias=rng.random() < 0.5,
            flip=rng.random() < 0.3,
            blend=rng.choice([(1.0, 0.0)] * 6 + [(0.5, 0.0), (1.0, 1.0), (-2.0, 0.25)]),
        )

    def windows(self) -> list[Window]:
        """A usual square window, or else one with its own numbers on each axis."""
        if self.rng.random() < 0.5:
            return [self.rng.choice(_USUAL_WINDOWS[:6])] * self.rank
        return [self.odd_window(most_taps=4) for _ in range(self.rank)]

    def odd_window(self, most_taps: int) -> Window:
        rng = self.rng
        taps = rng.randint(1, most_taps if self.rank < 3 else min(most_taps, 4))
        pad = rng.choice((0, 1, taps // 2, taps - 1, taps, rng.randint(0, taps + 2)))
        return Window(taps, rng.choice((1, 1, 2, 2, 3, taps + 1)), pad, rng.choice((1, 1, 2, 3)))

    def _declared(self, window: Window) -> Window:
        """Dropped before the size is worked out, so that the outputs stay those asked for."""
        return Window(
            window.taps,
            window.stride if "stride" in self.features else 1,
            window.pad if "padding" in self.features else 0,
            window.dilation if "dilation" in self.features else 1,
        )

    def _size(self, window: Window, outputs: int, extra_pad: int) -> int:
        """Inputs that give `outputs`, often with some left over. At least one."""
        axis = Axis(0, window.taps, window.stride, window.dilation, window.pad, window.pad)
        padded = (outputs - 1) * axis.stride + axis.reach + self.rng.randrange(axis.stride)
        return max(1, padded - 2 * window.pad - extra_pad)


def channels(draw: Drawer) -> Iterator[Layer]:
    """Every remainder of the input channels."""
    return (draw.layer(channels=count) for count in _EVERY_REMAINDER)


def filters(draw: Drawer) -> Iterator[Layer]:
    """Every remainder of the filters."""
    return (draw.layer(filters=count) for count in _EVERY_REMAINDER)


def width(draw: Drawer) -> Iterator[Layer]:
    """Every remainder of the output's width."""
    for count in _EVERY_REMAINDER:
        yield draw.layer([_within_input(w) for w in draw.windows()], outputs=[count])


def height(draw: Drawer) -> Iterator[Layer]:
    """Every remainder of the output's height, and of its depth, against tiles up to 16."""
    for axis, count in itertools.product(range(draw.rank - 1), range(1, 34)):
        outputs = [draw.rng.randint(1, 5) for _ in range(draw.rank)]
        outputs[axis] = count
        yield draw.layer([_within_input(w) for w in draw.windows()], outputs)


def batch(draw: Drawer) -> Iterator[Layer]:
    """Every remainder of the batch."""
    for count in (*range(1, 66), 127, 128, 129):
        yield draw.layer(outputs=[draw.rng.randint(1, 4) for _ in range(draw.rank)], batch=count)


def usual_windows(draw: Drawer) -> Iterator[Layer]:
    """Each usual window with every remainder of a vector in channels, filters and width, and with
    whole vectors in one or both of the first two.
    """
    rng = draw.rng
    for window in _USUAL_WINDOWS if draw.rank < 3 else _USUAL_WINDOWS[:6]:
        windows = [window] * draw.rank
        for c, k, columns in zip(*(_one_vector_and_more(rng) for _ in range(3))):
            yield draw.layer(windows, [columns], channels=c, filters=k, groups=1)
        for number, (count, columns) in enumerate(zip(_one_vector_and_more(rng), range(1, 13))):
            c, k = (rng.choice((1, 2, 4)) * _VECTOR for _ in range(2))
            c, k = ((c, count), (count, k), (c, k))[number % 3]
            yield draw.layer(windows, [columns], channels=c, filters=k, groups=1)


def near_misses(draw: Drawer) -> Iterator[Layer]:
    """A usual window with one number changed, on one axis or on all."""
    for usual, field in itertools.product(_USUAL_WINDOWS[:5], Window._fields):
        changed = usual._replace(**{field: getattr(usual, field) + 1})
        for axes in dict.fromkeys([*((a,) for a in range(draw.rank)), tuple(range(draw.rank))]):
            windows = [changed if axis in axes else usual for axis in range(draw.rank)]
            aligned = draw.rng.choice(({}, {"channels": _VECTOR, "filters": _VECTOR}))
            outputs = [draw.rng.randint(5, 9) for _ in windows]
            yield draw.layer(windows, outputs, groups=1, **aligned)


def mixed_windows(draw: Drawer) -> Iterator[Layer]:
    """One usual window on one axis and another on the rest, as in a 1x7 or a 3x1x1 layer."""
    windows = (*_USUAL_WINDOWS[:5], Window(5, pad=2), Window(7, pad=3))
    for one, rest in itertools.permutations(windows, 2) if draw.rank > 1 else ():
        axis = draw.rng.randrange(draw.rank) if draw.rank > 2 else 0
        outputs = [draw.rng.randint(3, 9) for _ in range(draw.rank)]
        yield draw.layer([one if a == axis else rest for a in range(draw.rank)], outputs, groups=1)


def odd_windows(draw: Drawer) -> Iterator[Layer]:
    """Filter sides, strides, pads and dilations that differ between the axes, and long filters."""
    for _ in range(100):
        yield draw.layer([draw.odd_window(most_taps=7) for _ in range(draw.rank)])
    for taps, axis in itertools.product((8, 9, 11, 13, 16, 17, 31, 33), range(draw.rank)):
        windows = [draw.odd_window(most_taps=2) for _ in range(draw.rank)]
        windows[axis] = Window(taps, draw.rng.choice((1, 2)), draw.rng.choice((0, taps // 2)))
        yield draw.layer(windows)


def thin_outputs(draw: Drawer) -> Iterator[Layer]:
    """Outputs of one column, one row or one pixel, and images that are smaller than the filter."""
    for window in _USUAL_WINDOWS:
        for outputs in itertools.product((1, 5), repeat=min(draw.rank, 2)):
            yield draw.layer([window] * draw.rank, outputs)
    for _ in range(12):
        windows = [_within_input(draw.odd_window(most_taps=7)) for _ in range(draw.rank)]
        yield draw.layer(windows, [draw.rng.choice((1, 2, 4)), 1])


def groups(draw: Drawer) -> Iterator[Layer]:
    """Depthwise layers with every remainder of 32 channels, channel multipliers, and groups."""
    if "groups" not in draw.features:
        return
    for count in range(2, 67):
        window = _USUAL_WINDOWS[2 + count % 5]
        yield draw.layer([window] * draw.rank, groups=count, channels=1, filters=1)
    for count, multiplier in itertools.product((2, 3, 8, 17), (2, 3, 4, 8)):
        yield draw.layer(groups=count, channels=1, filters=multiplier)
    for c, k in itertools.product((2, 3, 4, 8, 16, 17), (1, 2, 4, 8, 16, 19)):
        yield draw.layer(groups=draw.rng.choice((2, 3, 4, 8)), channels=c, filters=k)


def deep_sums(draw: Drawer) -> Iterator[Layer]:
    """Sums of thousands of products, which a kernel splits into blocks, and many filters."""
    few = [2] * draw.rank
    for count in (300, 511, 512, 513, 1000, 1024, 1025, 2049, 4100):
        for window in (Window(1), Window(3, pad=1)):
            yield draw.layer([window] * draw.rank, few, channels=count, groups=1)
        yield draw.layer(outputs=few, filters=count, groups=1)
    yield draw.layer([Window(1)] * draw.rank, few, batch=1, channels=66_000, filters=3, groups=1)


def many_pixels(draw: Drawer) -> Iterator[Layer]:
    """Outputs past what 8, 15 and 16 bits can count: along one axis, in all, and in the batch."""
    rank, thin = draw.rank, {"batch": 1, "channels": 3, "filters": 2, "groups": 1}
    side = round(70_000 ** (1 / rank))
    for window in (Window(1), Window(3, pad=1), Window(3, stride=2, pad=1)):
        yield draw.layer([window] * rank, [side + axis for axis in range(rank)], **thin)
    for axis, count in itertools.product(range(rank), (300, 1030, 4100, 66_000)):
        outputs = [count if other == axis else 1 for other in range(rank)]
        yield draw.layer([Window(3, pad=1)] * rank, outputs, **thin)
    for count in (257, 1030, 66_000):
        yield draw.layer([Window(1)] * rank, [1] * rank, **{**thin, "batch": count})


def networks(draw: Drawer) -> Iterator[Layer]:
    """The stems and layers of real networks. A volume gets a tenth of their side."""
    for side, c, k, window, group_count in _NETWORK_LAYERS.values():
        layer = draw.layer([window] * draw.rank, batch=1, channels=c, filters=k, groups=group_count)
        if draw.rank == 3:
            side = max(side // 10, (window.taps - 1) * layer.dilation[0] + 1 - 2 * layer.pad[0], 2)
        yield layer.but(size=(side,) * draw.rank, extra_pad=(0,) * draw.rank)


def assorted(draw: Drawer) -> Iterator[Layer]:
    """Every count at random, for a declaration that leaves few of the other layers distinct."""
    for _ in range(200):
        outputs = [draw.rng.randint(1, 24 if draw.rank < 3 else 8) for _ in range(draw.rank)]
        c, k = draw.rng.randint(1, 130), draw.rng.randint(1, 130)
        yield draw.layer(outputs=outputs, batch=draw.rng.randint(1, 16), channels=c, filters=k)


def _within_input(window: Window) -> Window:
    """With a pad so small that any number of outputs can be had."""
    return window._replace(pad=min(window.pad, (window.taps - 1) * window.dilation // 2))


def _one_vector_and_more(rng: Random) -> list[int]:
    return shuffled(range(_VECTOR, 2 * _VECTOR), rng)


Part = Callable[[Drawer], Iterator[Layer]]
SMALL_PARTS: tuple[Part, ...] = (
    channels,
    filters,
    width,
    height,
    batch,
    usual_windows,
    near_misses,
    mixed_windows,
    odd_windows,
    thin_outputs,
    groups,
)
LARGE_PARTS: tuple[Part, ...] = (deep_sums, many_pixels, networks)
