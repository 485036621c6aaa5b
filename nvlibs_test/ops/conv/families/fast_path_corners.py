"""The layers of fast paths, at unusual sizes and in unusual places.

`near_misses` breaks one term of a path's condition on a layer of one comfortable size. That leaves
the faults that need a second oddity: a block loop that runs twice, an axis so short that a check is
skipped, or the same term broken wherever one shared helper tests it.
"""

import itertools
from collections.abc import Iterable, Iterator

from nvlibs_test.core.item import Item
from nvlibs_test.core.window import Axis
from nvlibs_test.ops.conv.families.fast_path_layers import (
    LAYOUTS,
    ONE_TAP_SAME_SIZE,
    ONE_TAP_TERMS,
    RARER_THREE_TAP_TERMS,
    THREE_TAP_TERMS,
    VECTOR,
    Changes,
    Layer,
    depthwise,
    pointwise,
    three_taps,
    vectors,
)
from nvlibs_test.sampling.budget import Budget
from nvlibs_test.sampling.family import Case, Family, Request

Named = Iterator[tuple[str, Layer]]

_PAST_A_BLOCK = 1024 + 5  # Cache blocks are up to 1,024 long. This leaves a tail after each.
# Every small case runs forward, and one in this many also runs the gradients.
_ALL_DIRECTIONS_EVERY = 4
_ORDERS = {
    2: ("ncwh", "nwhc", "nhcw", "cnhw", "chwn", "hwnc"),
    3: ("ndchw", "nchdw", "nchwd", "nhwdc"),
}
# These also have only x, and only y, in each order. `_with_equal_sizes` does so for 2-D pointwise.
_ALSO_ONE_TENSOR = ("3x3.2d", "depthwise.2d", "pointwise.3d")
_FAR_PADS = {"before": 5, "after": 5}  # Whole windows lie in these, well away from the image.
_IDLE_TAPS = {"size": 2, "taps": 7, "dilation": 1, "before": 3, "after": 3}  # Some meet no input.
# Two inputs and two outputs, of which the second reads the trailing pad.
_STRIDED: Changes = {"same_size_stride": {"size": 2, "stride": 2, "after": 1}}
# Axes with one output, which a kernel may drop although they have more than one input.
_ONE_OUTPUT = {
    "whole_window": Axis(3, 3, 1, 1, 0, 0),
    "padded_window": Axis(1, 3, 1, 1, 1, 1),
    "long_stride": Axis(2, 1, 2, 1, 0, 0),
    "lead_crop": Axis(2, 1, 1, 1, -1, 0),
    "trail_crop": Axis(16, 1, 1, 1, 0, -15),
    "only_padding": Axis(1, 1, 2, 1, 1, 0),
}
_FAR_TERMS: Changes = {
    "lead_pad": {"before": 6},
    "trail_pad": {"after": 6},
    "trail_crop": {"after": -6},
    "crop_to_vectors": {"before": 1, "after": -2},  # Three taps then leave 32 outputs.
    "stride": {"stride": 3},
    "stride_into_pad": {"stride": 2, "after": 4},
    "dilation": {"dilation": 5, "after": 5},
}
_IDENTITY = Axis(1, 1, 1, 1, 0, 0)


def path_blocks(request: Request) -> Iterator[Case]:
    """A fast path's layer with more channels, filters, pixels or taps than a cache block holds."""
    return _in_every_direction("path_blocks", _past_a_block())


def path_padding(request: Request) -> Iterator[Case]:
    """A fast path's layer with windows, or taps, that lie wholly in the padding."""
    return _in_every_direction("path_padding", _far_into_the_padding())


def path_orders(request: Request) -> Iterator[Case]:
    """A fast path's layer whose input, output or both have their axes in an unusual order."""
    yield from _small_cases("path_orders", itertools.chain(_in_other_orders(), _with_equal_sizes()))
    yield from _in_every_direction("path_orders", _with_another_innermost_axis())


def path_everywhere(request: Request) -> Iterator[Case]:
    """A fast path's layer with one term broken on every axis, or in several tensors."""
    return _small_cases("path_everywhere", itertools.chain(_on_every_axis(), _with_shared_gaps()))


def path_far(request: Request) -> Iterator[Case]:
    """A fast path's row with one term broken by several steps, where a near miss takes one."""
    return _small_cases("path_far", _far_from_the_path())


def path_thin(request: Request) -> Iterator[Case]:
    """A fast path's layer with an axis of one or two elements, or of one output."""
    yield from _small_cases(
        "path_thin", itertools.chain(_thin_with_a_gap(), _with_zero_strides(), _with_one_output())
    )
    long_sum = Axis(64, 3, 1, 1, 1, 1)
    for term, depth in _ONE_OUTPUT.items():
        layer = Layer((depth, long_sum, long_sum), "NCHW", channels=1, filters=2, beta=0.5)
        item = Item(layer.problem(direction="bwd_filter"), label=f"path_thin.split.3d.{term}_d")
        yield Case(item, all_directions=False)


def _in_every_direction(part: str, layers: Iterable[tuple[str, Layer]]) -> Iterator[Case]:
    return (Case(Item(layer.problem(), label=f"{part}.{name}")) for name, layer in layers)


def _small_cases(part: str, layers: Iterable[tuple[str, Layer]]) -> Iterator[Case]:
    for number, (name, layer) in enumerate(layers):
        # A sum that meets only padding is 0, so there the old result is what shows.
        beta = layer.beta if all(axis.meets_input for axis in layer.axes) else 0.5
        item = Item(layer.changed(beta=beta).problem(), label=f"{part}.{name}")
        yield Case(item, all_directions=number % _ALL_DIRECTIONS_EVERY == 0)


def _usual_layers(rank: int) -> Named:
    """Each path in the layout that it is usually written for."""
    yield f"pointwise.{rank}d", pointwise(rank, "NCHW")
    yield f"3x3.{rank}d", three_taps(rank, "NCHW")
    yield f"depthwise.{rank}d", depthwise(rank, "NHWC")


def _past_a_block() -> Named:
    for layout in LAYOUTS:
        suffix = layout.lower()
        for path, base in (("pointwise", pointwise(2, layout)), ("3x3", three_taps(2, layout))):
            # A later block of channels adds to the result, and must not apply beta again.
            small = base.with_axes("h", {"size": 3}).changed(batch=1, beta=0.5 * (layout == "NHWC"))
            yield f"{path}.channels.{suffix}", small.changed(channels=_PAST_A_BLOCK)
            yield f"{path}.filters.{suffix}", small.changed(filters=_PAST_A_BLOCK)
            yield f"{path}.columns.{suffix}", small.with_axes("w", {"size": _PAST_A_BLOCK})
        small = depthwise(2, layout).with_axes("h", {"size": 3}).changed(batch=1)
        yield f"depthwise.groups.{suffix}", small.changed(groups=_PAST_A_BLOCK)
        yield f"depthwise.columns.{suffix}", small.with_axes("w", {"size": _PAST_A_BLOCK})
    for rank, taps, layout in ((2, 33, LAYOUTS[0]), (3, 11, LAYOUTS[1])):
        axes = (Axis(taps + 1, taps, 1, 1, 0, 0),) * rank
        yield f"dense.taps.{rank}d", Layer(axes, layout, batch=1, channels=8, filters=8)


def _in_other_orders() -> Named:
    for rank, orders in _ORDERS.items():
        for order, (path, base) in itertools.product(orders, _usual_layers(rank)):
            for tensors in ("x", "y", "xy") if path in _ALSO_ONE_TENSOR else ("xy",):
                yield f"{path}.{tensors}_{order}", base.changed(order=(tensors, order))


def _with_another_innermost_axis() -> Named:
    """A stride of 1 on the wrong axis, with rows and channels enough for a loop over vectors."""
    base = three_taps(3, "NCHW").with_axes("dh", {"size": 2}).with_axes("w", {"size": 19})
    base = base.changed(channels=VECTOR // 2, filters=VECTOR // 2)
    for order in ("cdhwn", "nchwd", "ncdwh"):
        yield f"wide_3x3.3d.xy_{order}", base.changed(order=("xy", order))
    # The filter's channels are then only two apart.
    two_taps = three_taps(1, "NHWC").with_axes("w", {"taps": 2})
    yield "two_taps.1d.w_ncw", two_taps.changed(other_layout="w")


def _with_equal_sizes() -> Named:
    """Every order has the same strides here, so a test of the wrong one may pass by chance."""
    cube = Layer((_IDENTITY._replace(size=8),) * 2, "NCHW", batch=8, channels=8, filters=8)
    _, *unusual = map("".join, itertools.permutations("nchw"))
    for tensor, order in itertools.product("xy", unusual):
        yield f"equal_sizes.2d.{tensor}_{order}", cube.changed(order=(tensor, order))


def _on_every_axis() -> Named:
    three_tap_terms = {**THREE_TAP_TERMS, **RARER_THREE_TAP_TERMS}
    yield from _everywhere("3x3.2d", three_taps(2, "NCHW"), three_tap_terms)
    yield from _everywhere("depthwise.2d", depthwise(2, "NHWC"), three_tap_terms)
    for rank in (2, 3):
        path, base = f"pointwise.{rank}d", pointwise(rank, "NCHW")
        yield from _everywhere(path, base, {**ONE_TAP_TERMS, **ONE_TAP_SAME_SIZE, **_STRIDED})
        crop = {"crop_in_place": ONE_TAP_TERMS["trail_crop"]}
        yield from _everywhere(path, base.changed(y_spaced_as_x=True), crop)


def _far_from_the_path() -> Named:
    layers = {
        "pointwise.1d": pointwise(1, "NCHW"),
        "3x3.1d": three_taps(1, "NCHW"),
        "depthwise.1d.nchw": depthwise(1, "NCHW"),
        "depthwise.1d.nhwc": depthwise(1, "NHWC"),
    }
    for path, base in layers.items():
        yield from _everywhere(path, base.with_axes("w", {"size": 35}), _FAR_TERMS)


def _far_into_the_padding() -> Named:
    """A range that is clipped to the image then ends before it starts."""
    for rank in (2, 3):
        for path, base in (*_usual_layers(rank), (f"vectors.{rank}d", vectors(rank))):
            narrow = base.changed(batch=1, filters=min(base.filters, VECTOR // 2))
            yield from _everywhere(path, narrow, {"far_pads": _FAR_PADS})
            if base.axes[0].taps > 1:
                yield from _everywhere(path, narrow, {"idle_taps": _IDLE_TAPS})


def _everywhere(path: str, base: Layer, terms: Changes) -> Named:
    for term, change in terms.items():
        yield f"{path}.{term}", base.with_all_axes(change)


def _with_shared_gaps() -> Named:
    bases = (*_usual_layers(2), ("pointwise.3d", pointwise(3, "NCHW")))
    for path, base in bases:
        for axis in "nc" + base.axis_names:
            yield f"{path}.xy_gap_{axis}", base.changed(gap=("xy", axis, 1))
        for axis in "nc":
            yield f"{path}.w_gap_{axis}", base.changed(gap=("w", axis, 1))
    for rank in (2, 3):
        for axis in "n" + vectors(rank).axis_names:
            yield f"vectors.{rank}d.xwy_gap_{axis}", vectors(rank).changed(gap=("xwy", axis, 1))
    for tail in (1, 2, 3):  # As in a slice of a wider tensor, every stride stays aligned.
        base = depthwise(2, "NHWC").changed(groups=VECTOR + tail, aligned=True)
        yield f"depthwise.2d.aligned_tail{tail}", base


def _thin_with_a_gap() -> Named:
    """A kernel may ignore the stride of an axis of one element, or mistake it for the next one."""
    for rank in (2, 3):
        base = pointwise(rank, "NCHW")
        for thin, size in itertools.product(base.axis_names, (1, 2)):
            layer = base.with_axes(thin, {"size": size})
            names = "c" + base.axis_names
            # One element has no gap after it, so that gap goes to the next axis out.
            gapped = thin if size == 2 else names[names.index(thin) - 1]
            for tensor in "xy":
                name = f"pointwise.{rank}d.{thin}{size}.{tensor}_gap_{gapped}"
                yield name, layer.changed(gap=(tensor, gapped, 1))


def _with_zero_strides() -> Named:
    """Frameworks give an axis of one element any stride, and a broadcast one has 0."""
    for rank, thin in ((2, "h"), (2, "w"), (3, "d"), (3, "hw")):
        layer = pointwise(rank, "NCHW").with_axes(thin, {"size": 1}).changed(batch=1)
        for tensors in ("x", "y", "xwy"):
            name = f"pointwise.{rank}d.{thin}1.{tensors}_zero_strides"
            yield name, layer.changed(zero_strides=tensors)


def _with_one_output() -> Named:
    """Each axis in turn has one output, in a layer that is otherwise one row or one image."""
    row, (rows, columns) = pointwise(1, "NCHW").axes[0], three_taps(2, "NCHW").axes
    for term, odd in _ONE_OUTPUT.items():
        layers = {
            f"pointwise.2d.{term}_h": Layer((odd, row), "NCHW"),
            f"pointwise.2d.{term}_w": Layer((row, odd), "NCHW"),
            f"pointwise.3d.{term}_d": Layer((odd, _IDENTITY, row), "NCHW"),
            f"3x3.3d.{term}_d": Layer((odd, rows, columns), "NCHW"),
            f"depthwise.3d.{term}_d": depthwise(2, "NHWC").changed(axes=(odd, rows, columns)),
        }
        yield from layers.items()


_PARTS = {
    part.__name__: part
    for part in (path_blocks, path_padding, path_orders, path_everywhere, path_far, path_thin)
}
FAMILY = Family(
    "fast_path_corners", Budget(multiply_adds=1 << 24, nbytes=8 << 20), _PARTS, tuple(_PARTS)
)
