"""A problem as independent choices, so that any one can be drawn or simplified by itself."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from nvlibs_test.core.arrays import Shape
from nvlibs_test.core.element_types import FLOAT, DType
from nvlibs_test.core.problem import Problem
from nvlibs_test.core.tensor import Layout, Tensor

# A knob's name and, if it has one per spatial axis, that axis, counted from the last.
Key: TypeAlias = tuple[str, int | None]

# The simplest value of each knob that says how large a problem is.
SIZES = dict.fromkeys(("batch", "channels", "filters", "size", "taps", "outputs"), 1)
# The simplest value of the others. None for those not listed: the case format's default.
_FEATURES = {
    **dict.fromkeys(("rank", "groups", "stride", "dilation"), 1),
    **dict.fromkeys(("pad", "extra pad", "before", "after", "spare"), 0),
    **{"type": FLOAT, "layout": "NCHW", "padding": "EXPLICIT", "math": "DEFAULT_MATH"},
    **{"alpha": 1.0, "beta": 0.0, "activation": "NO_ACTIVATION"},
    **{"mode": "max", "data": "FINITE_ONLY", "rule": "PER_BIN"},
    **dict.fromkeys(("input scale", "filter scale", "output scale"), 1.0),
    **dict.fromkeys(("input zero point", "filter zero point", "output zero point"), 0),
}
# Choices that have a simpler neighbour besides the simplest.
_HALFWAY = {
    "SAME_LOWER": "SAME",
    "RELU6": "RELU",
    "avg_exclude_pad": "avg_include_pad",
    "INFINITIES_AND_NAN": "INFINITIES",
}
_TRY_ALL_UP_TO = 20


def simplest(name: str) -> Any:
    return SIZES.get(name, _FEATURES.get(name))


class Knobs(dict[Key, Any]):
    """Holds only the knobs that are away from their simplest value."""

    def __missing__(self, key: Key) -> Any:
        return simplest(key[0])

    def of(self, name: str, axis: int | None = None) -> Any:
        return self[name, axis]

    def turned(self, changes: Mapping[Key, Any]) -> "Knobs":
        merged = {**self, **changes}
        return Knobs({key: value for key, value in merged.items() if not _is_simplest(key, value)})

    def named(self, values: Mapping[str, Any], axis: int | None = None) -> "Knobs":
        return self.turned({(name, axis): value for name, value in values.items()})

    def axes(self) -> list[int]:
        """The spatial axes, outermost first: those with a knob, then others up to the rank."""
        used = {axis for _, axis in self if axis is not None}
        free = (axis for axis in range(3) if axis not in used)
        while len(used) < self.of("rank"):
            used.add(next(free))
        return sorted(used, reverse=True)


class View(NamedTuple):
    """One way to take a problem apart. What stays fixed while a knob turns differs by view."""

    knobs: Knobs
    build: Callable[[Knobs], Problem]  # May raise InvalidProblem.


@dataclass(frozen=True)
class Gaps:
    """Explicit strides in a form that outlives a change of shape.

    Each axis ("N", "C" or a spatial one), innermost first, has its stride's excess over packed.
    """

    axes: tuple[tuple[str | int, int], ...]

    def strides(self, shape: Shape, spatial: Sequence[int]) -> Shape:
        names: list[str | int] = ["N", "C", *spatial]
        sizes, strides, step = dict(zip(names, shape)), {}, 1
        for name, gap in self.axes:
            if name in sizes:
                strides[name] = step + gap
                step = strides[name] * sizes[name] if sizes[name] > 1 else step
        return tuple(strides.get(name, step) for name in names)


def layout_knob(tensor: Tensor) -> Layout | Gaps:
    if tensor.layout != "strided":
        return tensor.layout
    names: list[str | int] = ["N", "C", *reversed(range(len(tensor.shape) - 2))]
    axes, step = [], 1
    for stride, size, name in sorted(zip(tensor.strides, tensor.shape, names), key=lambda a: a[:2]):
        axes.append((name, stride - step))
        step = stride * size if size > 1 else step
    return Gaps(tuple(axes))


def input_of(knobs: Knobs, shape: Shape) -> Tensor:
    return _tensor(shape, knobs.of("type"), knobs.of("layout"), knobs)


def output_of(knobs: Knobs, default: Tensor) -> Tensor:
    return _tensor(default.shape, default.dtype, knobs.of("output layout") or default.layout, knobs)


def _tensor(shape: Shape, dtype: DType, layout: Layout | Gaps, knobs: Knobs) -> Tensor:
    if isinstance(layout, Gaps):
        return Tensor.build(shape, dtype, layout.strides(shape, knobs.axes()))
    return Tensor.build(shape, dtype, layout)


def unless(value: Any, default: Any) -> Any:
    """None where a value only follows from another knob, so that it goes on following."""
    return None if value == default else value


def simpler_values(key: Key, value: Any) -> Iterator[Any]:
    """The simplest first. Faults are not monotone in a size, so these are many."""
    base = simplest(key[0])
    yield base
    if isinstance(value, Gaps):
        yield from ("NHWC", "NCHW")
        yield Gaps(tuple((name, 0) for name, _ in value.axes))
        for i, (name, gap) in enumerate(value.axes):
            for less in _between(0, gap):
                yield Gaps((*value.axes[:i], (name, less), *value.axes[i + 1 :]))
    elif isinstance(value, str) and value in _HALFWAY:
        yield _HALFWAY[value]
    elif type(value) is int:
        yield from _between(base or 0, value)


def effort(key: Key, value: Any) -> int:
    """How far a value lies from the simplest. Every value of `simpler_values` has less."""
    if isinstance(value, Gaps):
        return 2 + sum(abs(gap) for _, gap in value.axes)
    if isinstance(value, str):
        return 1 + (value in _HALFWAY)
    return abs(value - (simplest(key[0]) or 0)) if type(value) is int else 1


def trait(key: Key, value: Any) -> str:
    """What a knob says about a fault, without the figures that differ between its cases."""
    name = key[0]
    if isinstance(value, Gaps):
        return f"{name} strided"
    if isinstance(value, str) or name == "rank" or name.endswith("type"):
        return f"{name} {value}"
    return f"negative {name}" if name == "pad" and value < 0 else name


def _is_simplest(key: Key, value: Any) -> bool:
    base: DType | None = simplest(key[0])
    # NumPy takes None for float64, so a dtype must not be compared with it.
    return value is None or value is False or (base is not None and value == base)


def _between(base: int, value: int) -> list[int]:
    """From `base` towards `value`: all near `base`, then what suits tiles and bisection."""
    size = abs(value)
    powers = [1 << bit for bit in range(size.bit_length())]
    found = set(range(_TRY_ALL_UP_TO))
    for power in powers:
        found |= {power, power + 1, size - power, size % power, power + size % power}
    return [n if value > 0 else -n for n in sorted(found) if base <= n < size]
