"""What the families that look for kept state and for races share."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from nvlibs_test.core.arrays import Shape
from nvlibs_test.core.tensor import Layout, packed_strides

# With two passes, a race that strikes one call in fifty shows with a chance of 99.4%.
RACE_CALLS = 128

Arguments: TypeAlias = Mapping[str, Any]
# By a parameter's name: the arguments of both problems, and what the twin has in their place.
Pairs: TypeAlias = Mapping[str, tuple[Arguments, Arguments]]

# Under the usual window of 3 taps at stride 3, the twin's output keeps its shape on these sizes.
# So a cache that has every tensor's shape in its key cannot tell the two apart by that.
_AXIS_PAIRS: dict[str, tuple[int, int, int]] = {  # The size, the item's value and the twin's.
    "size": (9, 9, 10),
    "taps": (9, 3, 2),
    "stride": (11, 3, 4),
    "dilation": (11, 1, 2),
    "pad": (9, 0, 1),
}
_USUAL = {"size": 9, "taps": 3, "stride": 3, "dilation": 1, "pad": 0}


def usual_window(rank: int) -> dict[str, Any]:
    return {name: (value,) * rank for name, value in _USUAL.items()}


def axis_pairs(axis_names: str) -> Iterator[tuple[str, tuple[Arguments, Arguments]]]:
    """A pair for each parameter of a sliding window on each axis."""
    usual = usual_window(len(axis_names))

    def changed(name: str, axis: int, value: int) -> dict[str, tuple[int, ...]]:
        return {name: (*usual[name][:axis], value, *usual[name][axis + 1 :])}

    for name, (size, own, other) in _AXIS_PAIRS.items():
        for axis, letter in enumerate(axis_names):
            both = usual | changed("size", axis, size) | changed(name, axis, own)
            yield f"{name}_{letter}", (both, changed(name, axis, other))


# Pads on one side, and the two rules. A trailing pad matters only if it adds an output.
PAD_PAIRS: Pairs = {
    "lead_pad": ({"pad_after": (0, 0)}, {"pad": (1, 1)}),
    "trail_pad": ({"size": (8, 8), "pad_after": (1, 1)}, {"pad_after": (0, 0)}),
    "padding_rule": ({"size": (8, 8), "pad": (), "padding": "SAME"}, {"padding": "SAME_LOWER"}),
}


def gapped_or(layout: Any, shape: Shape) -> Layout | Shape:
    """`layout` itself, or for "gapped" the strides of NCHW with one element after each row."""
    return packed_strides((*shape[:-1], shape[-1] + 1), "NCHW") if layout == "gapped" else layout
