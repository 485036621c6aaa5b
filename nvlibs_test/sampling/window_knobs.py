"""Converts between a sliding window's axes and its knobs."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from nvlibs_test.core.problem import Problem
from nvlibs_test.core.window import Axis
from nvlibs_test.sampling.knobs import Knobs


class Builder(Protocol):
    def __call__(self, knobs: Knobs, by_outputs: bool) -> Problem: ...


def window_views(knobs: Knobs, axes: Sequence[Axis]) -> Iterator[tuple[Knobs, bool]]:
    """`knobs` with the axes added in four ways, and whether `outputs` stands in for `size`.

    A fault may need a certain input size or a certain output size, equal pads or one pad.
    """
    for by_outputs, by_sides in ((False, False), (True, False), (True, True), (False, True)):
        view = knobs.named({"rank": len(axes)})
        for number, axis in enumerate(reversed(axes)):
            values = {"taps": axis.taps, "stride": axis.stride, "dilation": axis.dilation}
            if by_sides:
                values |= {"before": axis.before, "after": axis.after}
            else:
                values |= {"pad": axis.before, "extra pad": axis.after - axis.before}
            if by_outputs:
                spare = (axis.size + axis.before + axis.after - axis.reach) % axis.stride
                values |= {"outputs": axis.outputs, "spare": spare}
            else:
                values["size"] = axis.size
            view = view.named(values, number)
        yield view, by_outputs


def window_axes(knobs: Knobs, by_outputs: bool) -> list[Axis]:
    axes = []
    for number in knobs.axes():
        taps, stride, dilation, pad, extra, before, after, size, outputs, spare = (
            knobs.of(name, number)
            for name in (
                *("taps", "stride", "dilation", "pad", "extra pad", "before", "after"),
                *("size", "outputs", "spare"),
            )
        )
        axis = Axis(size, taps, stride, dilation, pad + before, pad + extra + after)
        if by_outputs:
            padded = (outputs - 1) * stride + axis.reach + min(spare, stride - 1)
            axis = axis._replace(size=padded - axis.before - axis.after)
        axes.append(axis)
    return axes


def window_arguments(knobs: Knobs, axes: Sequence[Axis]) -> dict[str, Any]:
    """The keywords that problems with a window share."""
    explicit = knobs.of("padding") == "EXPLICIT"
    return {
        "padding": knobs.of("padding"),
        "pad": [axis.before for axis in axes if explicit],
        "pad_after": [axis.after for axis in axes if explicit],
        "stride": [axis.stride for axis in axes],
        "dilation": [axis.dilation for axis in axes],
    }
