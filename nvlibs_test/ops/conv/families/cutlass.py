"""The problem sizes of CUTLASS's conv2d testbed, pruned as it prunes them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nvlibs_test.core.element_types import FLOAT
from nvlibs_test.core.item import Item
from nvlibs_test.core.tensor import Tensor, shape_text
from nvlibs_test.ops.conv.families.models import resnet50_layers
from nvlibs_test.ops.conv.families.traits import config
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.sampling.budget import Budget
from nvlibs_test.sampling.family import Case, Family, Request, Suite

BUDGET = Budget(multiply_adds=1 << 33, nbytes=1 << 30)

_TILE_FILTERS, _TILE_CHANNELS = 64, 32  # The threadblock's N and K, for the grouped sizes.
_FLIPPED = {"convolution": {"mode": "CONVOLUTION"}}
# Laid over the base config, which is NHWC float cross-correlation.
_CONFIGS = {
    "flipped": _FLIPPED,
    "half": config("half", math="tensor_op"),
    "half_flipped": config("half", math="tensor_op", mode="flipped"),
}


class Size(NamedTuple):
    """A problem in CUTLASS's terms, which has leading pads and an output size."""

    nhwc: tuple[int, int, int, int]
    krs: tuple[int, int, int]
    pad: tuple[int, int] = (0, 0)
    stride: tuple[int, int] = (1, 1)
    trailing: tuple[int, int] | None = None  # Used only to size the output; by default `pad`.
    # An output size that overrides the one that the pads give.
    output: tuple[int, int] | None = None
    groups: int = 1

    def problem(self) -> ConvProblem:
        """No size is dilated, so CUTLASS's formula for the output agrees with the usual one."""
        (batch, *image, channels), (filters, *taps) = self.nhwc, self.krs
        after = self.trailing or self.pad
        if self.output:
            axes = zip(self.output, self.stride, taps, image, self.pad)
            height, width = ((p - 1) * s + r - size - pad for p, s, r, size, pad in axes)
            after = (height, width)
        return ConvProblem.build(
            Tensor.build((batch, channels, *image), FLOAT, "NHWC"),
            Tensor.build((filters, channels // self.groups, *taps), FLOAT, "NHWC"),
            pad=self.pad,
            pad_after=after,
            stride=self.stride,
            groups=self.groups,
        )


def default(request: Request) -> Iterator[Case]:
    """The list that the testbed runs on every kernel."""
    m, one, two = request.minimum_channel_size, (1, 1), (2, 2)
    small = [
        Size((n, h, w, m), (8, r, s), one)
        for n, h, w, r, s in (
            (1, 1, 1, 1, 1), (1, 1, 8, 1, 3), (1, 7, 8, 3, 3), (1, 7, 9, 4, 4),
            (2, 7, 9, 5, 5), (3, 7, 9, 6, 5), (3, 7, 9, 6, 6), (3, 7, 9, 7, 7),
        )
    ]  # fmt: skip
    by_edge = {
        "below_one_tile": small,
        "leading_pad_only": [size._replace(trailing=(0, 0)) for size in small],
        "small_strided": [
            Size((1, 11, 7, m), (8, 1, 1), stride=two),
            Size((1, 11, 7, m), (8, 3, 3), one, two),
            Size((1, 13, 11, m), (8, 1, 1), one, two),
            Size((1, 17, 19, m), (16, 2, 2), one, two),
            Size((1, 23, 5, m), (16, 3, 3), one, two),
            Size((1, 13, 17, 8), (24, 3, 3), stride=two),
            Size((1, 23, 21, 8), (24, 3, 3), one, (3, 3)),
            Size((1, 20, 24, 8), (40, 3, 3), (3, 3), (3, 3)),
        ],
        "tiles_and_remainder": [
            Size((1, 15, 19, 160), (224, 1, 1)),
            Size((1, 19, 37, 160), (224, 3, 3), one, two),
            Size((1, 16, 16, 160), (224, 2, 3), one),
            Size((1, 23, 21, 128), (224, 3, 3), one),
            Size((1, 29, 37, 160), (224, 5, 5), two),
        ],
        "vector_past_tile": [
            Size((1, 15, 19, 32 + m), (96, 3, 3), one),
            Size((1, 16, 24, 64 + m), (96, 3, 3), one),
        ],
        "downsampling": [
            Size((1, 13, 16, 288), (160, 5, 5), two, two),
            Size((1, 55, 51, 256), (512, 1, 1), stride=two),
            Size((1, 71, 80, 32), (64, 5, 5), two, two),
            Size((1, 224, 224, 8), (64, 7, 7), (3, 3), two),
        ],
        "far_strides": [
            Size((1, 27, 23, 256), (512, 3, 3), stride=(3, 3)),
            Size((1, 27, 31, 256), (512, 3, 3), (5, 7), (3, 4)),
            Size((1, 27, 35, 256), (512, 7, 5), (11, 7), (3, 5)),
        ],
        "unequal_strides": [
            Size((1, 27, 27, 256), (512, 3, 3), one, (1, 2)),
            Size((1, 27, 27, 256), (512, 3, 3), one, (2, 1)),
            Size((1, 32, 32, 16), (32, 3, 3), one, (6, 2)),
        ],
        "even_filter": [
            Size((3, 28, 28, 256), (256, 2, 2), stride=two),
            Size((32, 24, 32, 32), (32, 1, 2)),
        ],
        "forced_output": [
            Size((4, 4, 5, 128), (256, 3, 6), output=(3, 3)),
            Size((4, 2, 3, 256), (328, 3, 5), one, output=one),
        ],
    }
    for edge, sizes in by_edge.items():
        yield from _pruned(f"default.{edge}", sizes, request)


def rigorous(request: Request) -> Iterator[Case]:
    """Two large problems with forced output sizes. One both crops and overruns its image."""
    sizes = [
        Size((1, 124, 224, 96), (24, 7, 7), (3, 3), output=(229, 129)),
        Size((1, 233, 35, 48), (24, 7, 5), (3, 2), output=(233, 35)),
    ]
    return _pruned("rigorous", sizes, request)


def resnet50(request: Request) -> Iterator[Case]:
    """ResNet-50 after its first layer, with the stride on the 1x1 layers, at batch 1 and 34."""
    layers = dict.fromkeys(layer for _, layer in resnet50_layers(stride_on_3x3=False))
    sizes = [
        Size((batch, side, side, c), (k, taps, taps), (taps // 2,) * 2, (stride, stride))
        for batch in (1, 34)
        for side, c, k, taps, stride, *_ in list(layers)[1:]
    ]
    return _pruned("resnet50", sizes, request)


def grouped(request: Request) -> Iterator[Case]:
    """Groups that fill whole tiles, and groups that share one, for a tile of 64 by 32."""
    n, k = _TILE_FILTERS, _TILE_CHANNELS

    def size(groups: int, channels: int, filters: int, side: int = 8, stride: int = 1) -> Size:
        shapes = (1, side, side, groups * channels), (groups * filters, 3, 3)
        return Size(*shapes, (1, 1), (stride, stride), groups=groups)

    own = [size(groups, 2 * k, tiles * n) for tiles in (1, 2, 3) for groups in (2, 3, 4)]
    own += [size(2, k // 2, n), size(3, 232, 256, 56, 2), size(3, 464, 512, 14)]
    shared = [size(g, c, each) for g, each in ((2, n // 2), (4, n // 8)) for c in (2 * k, k // 2)]
    yield from _pruned("grouped.whole_tiles", own, request)
    yield from _pruned("grouped.shared_tile", shared, request)


PARTS = {"default": default, "rigorous": rigorous, "resnet50": resnet50, "grouped": grouped}


def _pruned(name: str, sizes: Iterable[Size], request: Request) -> Iterator[Case]:
    for size in sizes:
        if size.nhwc[3] // size.groups % request.minimum_channel_size == 0:
            p = size.problem()
            shapes = f"{shape_text(p.x.shape)}_{shape_text(p.w.shape)}"
            stride = f".stride{shape_text(p.stride)}" if max(p.stride) > 1 else ""
            yield Case(Item(p, label=f"{name}.{shapes}{stride}"), _CONFIGS)


FAMILY = Family(
    "cutlass",
    BUDGET,
    PARTS,
    suite=Suite(
        "cutlass", "The problem sizes of CUTLASS's conv2d testbed, at a minimum channel size of 8."
    ),
)
