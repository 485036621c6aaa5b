"""The geometry of a window that slides over the spatial axes."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from nvlibs_test.core.arrays import Shape
from nvlibs_test.core.errors import InvalidProblem

Padding: TypeAlias = Literal["EXPLICIT", "VALID", "SAME", "SAME_LOWER"]


def reach_of(taps: int, dilation: int) -> int:
    """Input positions from a window's first tap to its last."""
    return (taps - 1) * dilation + 1


class Axis(NamedTuple):
    """One spatial axis. Output `o` reads input `o * stride + tap * dilation - before`."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def reach(self) -> int:
        return reach_of(self.taps, self.dilation)

    @property
    def outputs(self) -> int:
        return (self.size + self.before + self.after - self.reach) // self.stride + 1

    @property
    def meets_input(self) -> bool:
        """Whether any tap of any window reads the input rather than padding."""
        last_start = (self.outputs - 1) * self.stride
        for tap in range(self.taps):
            first = tap * self.dilation - self.before  # What the first window reads there.
            skipped = max(0, -(first // self.stride)) * self.stride
            if skipped <= last_start and first + skipped < self.size:
                return True
        return False


def per_axis(values: Sequence[int], rank: int, default: int, field: str) -> Shape:
    """Extends a short list with its default. Where that is 1, values must be positive."""
    name = field.rpartition(".")[2]
    if len(values) > rank:
        raise InvalidProblem(f"{name} has {len(values)} values for {rank} spatial axes", field)
    if default == 1 and any(value < 1 for value in values):
        raise InvalidProblem(f"{name} must be positive: {list(values)}", field)
    return (*values, *(default,) * (rank - len(values)))


def sliding_axes(
    sizes: Shape,
    taps: Shape,
    stride: Shape,
    dilation: Sequence[int],
    pad: Sequence[int],
    pad_after: Sequence[int],
    padding: Padding,
    owner: str,
) -> tuple[Axis, ...]:
    """Fills in the defaults of the descriptor named `owner`, or raises InvalidProblem."""
    dilation = per_axis(dilation, len(sizes), 1, f"{owner}.dilation")
    if padding == "EXPLICIT":
        before = per_axis(pad, len(sizes), 0, f"{owner}.pad")
        after = per_axis(pad_after or pad, len(sizes), 0, f"{owner}.pad_after")
    elif pad or pad_after:
        raise InvalidProblem(
            f"padding: {padding} is stated together with pads; keep one or the other",
            f"{owner}.padding",
        )
    else:
        before, after = rule_pads(padding, sizes, taps, stride, dilation)
    return tuple(map(Axis, sizes, taps, stride, dilation, before, after))


def geometry_text(axes: Sequence[Axis], padding: Padding) -> list[str]:
    """The padding rule, pads, stride and dilation that are not the defaults."""
    _, _, stride, dilation, before, after = map(list, zip(*axes))
    parts = [] if padding == "EXPLICIT" else [f"padding {padding}"]
    if any(before + after):
        parts.append(f"pads {before} and {after}")
    named = (("stride", stride), ("dilation", dilation))
    return parts + [f"{name} {values}" for name, values in named if max(values) > 1]


def rule_pads(
    padding: Padding, sizes: Shape, taps: Shape, stride: Shape, dilation: Shape
) -> tuple[Shape, Shape]:
    """The leading and trailing pads that VALID, SAME or SAME_LOWER stands for."""
    totals = [
        0 if padding == "VALID" else max(0, (size - 1) // s * s + reach_of(r, d) - size)
        for size, r, s, d in zip(sizes, taps, stride, dilation)
    ]
    small = tuple(total // 2 for total in totals)
    large = tuple(total - total // 2 for total in totals)
    return (large, small) if padding == "SAME_LOWER" else (small, large)


def geometry_traits(axes: Sequence[Axis]) -> list[str]:
    """The words of `Problem.traits` for a sliding window."""
    pads = [pad for axis in axes for pad in (axis.before, axis.after)]
    traits = {
        "padded": max(pads) > 0,
        "cropped": min(pads) < 0,
        "asymmetric": any(axis.before != axis.after for axis in axes),
        "stride": any(axis.stride > 1 for axis in axes),
        "dilation": any(axis.dilation > 1 for axis in axes),
    }
    return [name for name, present in traits.items() if present]


def geometry_facts(
    axes: Sequence[Axis], outputs: Shape, window: str
) -> dict[str, int | str | bool]:
    """The part of `Problem.facts` for a sliding window, which is called `window`."""
    facts: dict[str, int | str | bool] = {
        window: "x".join(str(axis.taps) for axis in axes),
        "padding": any(axis.before or axis.after for axis in axes),
        "uneven padding": any(axis.before != axis.after for axis in axes),
        "pads as wide as the window": any(axis.before >= axis.reach for axis in axes),
        "stride": any(axis.stride > 1 for axis in axes),
        "dilation": any(axis.dilation > 1 for axis in axes),
        f"{window} sides that differ": len({axis.taps for axis in axes}) > 1,
        "pads that differ between axes": len({axis.before for axis in axes}) > 1,
        "strides that differ between axes": len({axis.stride for axis in axes}) > 1,
        "dilations that differ between axes": len({axis.dilation for axis in axes}) > 1,
        "output pixels": math.prod(outputs),
    }
    for name, axis, count in zip(("width", "height", "depth"), axes[::-1], outputs[::-1]):
        facts[f"output {name}"] = count
        facts[f"input {name}"] = axis.size
        facts[f"{window} {name}"] = axis.taps
        facts[f"stride in {name}"] = axis.stride
        facts[f"pad in {name}"] = axis.before
    return facts
