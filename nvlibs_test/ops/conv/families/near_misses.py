"""Layers that meet every condition of a fast path but one.

A kernel picks a special path by a conjunction, such as "one tap, stride 1, no pad and no gap". A
fault in one term shows only where all the others hold, which drawn cases seldom manage. So each
case here is a path's own layer with one term broken. `Layer` names what can be broken.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from nvlibs_test.core.item import Item
from nvlibs_test.core.tensor import Layout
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


class Miss(NamedTuple):
    name: str
    layer: Layer
    in_standard: bool


Path = Callable[[int, Layout], Iterator[Miss]]  # Takes the rank and the layout.

_BLEND_TERMS: Changes = {"alpha": {"alpha": -1.5}, "beta": {"beta": 0.5}}
_LAYOUT_TERMS: Changes = {
    "x_layout": {"other_layout": "x"},
    "w_layout": {"other_layout": "w"},
    "y_layout": {"other_layout": "y"},
}
_DENSE_TERMS: Changes = {
    "groups": {"groups": 2},
    "channel_tail": {"channels": VECTOR + 1},
    "filter_tail": {"filters": VECTOR + 1},
}
_DEPTHWISE_TERMS: Changes = {
    "multiplier": {"filters": 2},
    "two_per_group": {"channels": 2},
    "group_tail": {"groups": VECTOR + 1},
    "two_groups": {"groups": 2},
}
# Depths under which a volume may be taken for one image, rightly or not.
_FLAT_DEPTHS = {
    "one_slice": Axis(1, 1, 1, 1, 0, 0),
    "two_slices": Axis(2, 1, 1, 1, 0, 0),
    "one_padded_slice": Axis(1, 1, 1, 1, 0, 1),
}
_PLAIN_WINDOWS: Changes = {
    "unpadded": {"before": 0, "after": 0},
    "unpadded_two_taps": {"taps": 2, "before": 0, "after": 0},
    "only_trail_pads": {"before": 0},
}


def _pointwise(rank: int, layout: Layout) -> Iterator[Miss]:
    base = pointwise(rank, layout)
    yield Miss("hit", base, True)
    yield from _on_each_axis(base, ONE_TAP_TERMS)
    yield from _only_if(rank == 2, _on_each_axis(base, ONE_TAP_SAME_SIZE))
    if rank > 1:
        yield from _on_all_axes(base, {"only_trail_pads": {"after": 1}}, True)
    yield from _of_the_layer(base, {**_BLEND_TERMS, **_LAYOUT_TERMS, **_DENSE_TERMS}, rank == 2)
    # This path multiplies whole images as matrices, so it is the one that minds every gap.
    yield from _gaps(base, VECTOR, lambda axis: rank == 2 or (rank == 3 and axis in (2, 3)))


def _three_taps(rank: int, layout: Layout) -> Iterator[Miss]:
    base = three_taps(rank, layout)
    yield from _around_three_taps(base, _DENSE_TERMS, "NCHW", has_volumes=True)


def _depthwise(rank: int, layout: Layout) -> Iterator[Miss]:
    base = depthwise(rank, layout)
    yield from _around_three_taps(base, _DEPTHWISE_TERMS, "NHWC", has_volumes=False)


def _around_three_taps(
    base: Layer, count_terms: Changes, usual_layout: Layout, has_volumes: bool
) -> Iterator[Miss]:
    """`standard` has the rarer terms only in 2-D and the path's usual layout. `has_volumes` says
    that such a path is common at the other ranks too.
    """
    rank = len(base.axes)
    is_usual = (rank, base.layout) == (2, usual_layout)
    yield Miss("hit", base, True)
    for miss in _on_each_axis(base, THREE_TAP_TERMS):
        on_the_depth = miss.name.endswith("_d") and base.layout == usual_layout
        yield miss if has_volumes else miss._replace(in_standard=rank == 2 or on_the_depth)
    yield from _only_if(is_usual, _on_each_axis(base, RARER_THREE_TAP_TERMS))
    yield from _as_volumes(base, is_usual)
    yield from _on_all_axes(base, _PLAIN_WINDOWS, is_usual or (has_volumes and rank > 1))
    terms = {**_BLEND_TERMS, **count_terms, "flip": {"flip": True}}
    yield from _of_the_layer(base, terms, rank == 2)
    yield from _of_the_layer(base, _LAYOUT_TERMS, is_usual)
    yield from _gaps(base, 1, lambda axis: is_usual)


def _vectors(rank: int, layout: Layout) -> Iterator[Miss]:
    if layout != "NHWC":
        return
    base = vectors(rank)
    widths: Changes = {
        "two_channels": {"channels": 2, "aligned": False},
        "two_filters": {"filters": 2, "aligned": False},
        "two_of_each": {"channels": 2, "filters": 2, "aligned": False},
        # These keep every stride aligned, as a slice of a wider tensor does.
        "channel_tail": {"channels": VECTOR + 2},
        "filter_tail": {"filters": VECTOR + 2},
        "split_vectors": {"groups": 8, "channels": 2, "filters": 2},
    }
    yield Miss("hit", base, True)
    yield from _of_the_layer(base, widths, rank > 1)
    yield from _of_the_layer(
        base, {**_BLEND_TERMS, **_LAYOUT_TERMS, "groups": {"groups": 2}}, rank == 2
    )
    yield from _gaps(base, 1, lambda axis: rank == 2 or (rank == 3 and axis == 2))


def _split(rank: int, layout: Layout) -> Iterator[Miss]:
    sizes = {1: (4096,), 2: (64, 64), 3: (16, 16, 16)}[rank]
    axes = tuple(Axis(size, 3, 1, 1, 1, 1) for size in sizes)
    base = Layer(axes, layout, batch=4, channels=2, filters=2)
    terms: Changes = {
        **_BLEND_TERMS,
        "flip": {"flip": True},
        "groups": {"groups": 2, "channels": 1},
        "odd_batch": {"batch": 5},
    }
    windows = {
        "ragged": {"before": 2},  # No power of two divides the outputs.
        "dilation": {"dilation": 2, "before": 2, "after": 2},
    }
    yield Miss("hit", base, True)
    yield from _of_the_layer(base, terms, (rank, layout) == (2, "NCHW"))
    yield from _on_all_axes(base, windows, rank == 2)
    yield from _as_volumes(base.changed(channels=1), layout == "NCHW")
    taps = {1: 65, 2: 9, 3: 5}[rank]
    window = {"large_filter": {"taps": taps, "before": taps // 2, "after": taps // 2}}
    yield from _on_all_axes(base.changed(channels=1), window, layout == "NCHW")
    longest = base.changed(batch=17, channels=1)
    window = {"longest_large_filter": {"taps": 6, "before": 3, "after": 2}}
    if rank == 2:
        yield from _on_all_axes(longest, window, True)


_PATHS: dict[str, Path] = {
    "near_pointwise": _pointwise,
    "near_3x3": _three_taps,
    "near_depthwise": _depthwise,
    "near_vectors": _vectors,
    "near_split": _split,
}


def near_pointwise(request: Request) -> Iterator[Case]:
    """One step away from a plain matrix product."""
    return _in_standard("near_pointwise")


def near_3x3(request: Request) -> Iterator[Case]:
    """One step away from a dense layer of three taps on each axis, padded by 1."""
    return _in_standard("near_3x3")


def near_depthwise(request: Request) -> Iterator[Case]:
    """One step away from a depthwise layer of three taps on each axis, padded by 1."""
    return _in_standard("near_depthwise")


def near_vectors(request: Request) -> Iterator[Case]:
    """One step away from channels-last tensors whose every pixel is whole, aligned vectors."""
    return _in_standard("near_vectors")


def near_split(request: Request) -> Iterator[Case]:
    """One step away from a small filter whose gradient is a long sum in equal pieces."""
    return _in_standard("near_split")


def near_rest(request: Request) -> Iterator[Case]:
    """The ranks and layouts that the other parts leave out, and all of them in half and
    bfloat16.
    """
    for path, precision in itertools.product(_PATHS, ("float", "half", "bfloat16")):
        for label, miss in _misses(path):
            if precision != "float" or not miss.in_standard:
                yield _case(path, f"near_rest.{label}.{precision}", miss, precision)


def _in_standard(path: str) -> Iterator[Case]:
    return (_case(path, label, miss) for label, miss in _misses(path) if miss.in_standard)


def _misses(path: str) -> Iterator[tuple[str, Miss]]:
    for rank, layout in itertools.product((2, 1, 3), LAYOUTS):
        for miss in _PATHS[path](rank, layout):
            yield f"{path}.{rank}d.{miss.name}.{layout.lower()}", miss


def _case(path: str, label: str, miss: Miss, precision: str = "float") -> Case:
    """Only the filter gradient of `near_split` has a long sum."""
    if path == "near_split":
        item = Item(miss.layer.problem(precision, "bwd_filter"), label=label)
        return Case(item, all_directions=False)
    return Case(Item(miss.layer.problem(precision), label=label))


def _on_each_axis(base: Layer, terms: Changes) -> Iterator[Miss]:
    """Kernels mostly treat every rank as 2-D code inside a loop over depth. So `standard` has the
    2-D axes and the depth in both layouts. In 1-D it has one layout, and in 3-D one of the other
    two axes in one layout, by turns.
    """
    rank = len(base.axes)
    for turn, (term, change) in enumerate(terms.items()):
        for number, name in enumerate(base.axis_names):
            its_turn = base.layout == LAYOUTS[(turn + number) % 2]
            its_turn &= rank == 1 or number == 1 + turn // 2 % 2
            layer = base.with_axes(name, change)
            yield Miss(f"{term}_{name}", layer, rank == 2 or name == "d" or its_turn)


def _on_all_axes(base: Layer, terms: Changes, in_standard: bool) -> Iterator[Miss]:
    for term, change in terms.items():
        yield Miss(term, base.with_all_axes(change), in_standard)


def _as_volumes(base: Layer, in_standard: bool) -> Iterator[Miss]:
    """A 2-D layer, stated in 3-D with one tap along the depth."""
    if len(base.axes) == 2:
        for term, depth in _FLAT_DEPTHS.items():
            yield Miss(term, base.changed(axes=(depth, *base.axes)), in_standard)


def _only_if(in_standard: bool, misses: Iterator[Miss]) -> Iterator[Miss]:
    return (miss._replace(in_standard=in_standard and miss.in_standard) for miss in misses)


def _of_the_layer(base: Layer, terms: Changes, in_standard: bool) -> Iterator[Miss]:
    for term, change in terms.items():
        yield Miss(term, base.changed(**change), in_standard)


def _gaps(base: Layer, extra: int, in_standard: Callable[[int], bool]) -> Iterator[Miss]:
    """A gap of `extra` elements after each step along one axis of one tensor."""
    for tensor in "xy":
        for axis, name in enumerate("nc" + base.axis_names):
            layer = base.changed(gap=(tensor, name, extra))
            yield Miss(f"{tensor}_gap_{name}", layer, in_standard(axis))


_STANDARD = (near_pointwise, near_3x3, near_depthwise, near_vectors, near_split)
FAMILY = Family(
    "near_misses",
    Budget(multiply_adds=1 << 24, nbytes=8 << 20),
    {part.__name__: part for part in (*_STANDARD, near_rest)},
    standard=[part.__name__ for part in _STANDARD],
)
