"""A problem as independent choices, so that any one can be drawn or simplified by itself."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from nvlibs_test.core.arrays import Shape
from nvlibs_test.core.element_types import FLOAT, DType
from nvlibs_test.core.problem import Problem
from nvlibs_test.core.tensor import Layout, Tensor

# A knob's name and, if it has one per spatial axis, that axis, counted from the last.
Key: TypeAlias = tuple[str, int | None]

_TRY_ALL_UP_TO = 20


@dataclass(frozen=True)
class Knob:
    """What shrinking needs to know about one choice."""

    simplest: Any = None  # None stands for the case format's default, or for False.
    is_size: bool = False  # Whether it says how large the problem is, and not what kind it is.
    # Whether it acts before or after a kernel's loops. Few faults need such a knob, so shrinking
    # first tries to reset all of them at once.
    is_peripheral: bool = False
    # For a named value, a simpler one to try if the simplest does not fail.
    halfway: Mapping[str, str] = field(default_factory=dict)


SIZE = Knob(1, is_size=True)
PERIPHERAL = Knob(is_peripheral=True)
_UNDECLARED = Knob()
# The knobs that are not particular to one operation. An operation declares its own in its
# `search.py`, with `Knobs.declaring`.
_COMMON = {
    **dict.fromkeys(("batch", "channels", "size"), SIZE),
    "rank": Knob(1),
    "type": Knob(FLOAT),
    "layout": Knob("NCHW"),
    "output layout": PERIPHERAL,
    **dict.fromkeys(("offset", "filter offset", "output offset"), Knob(0, is_peripheral=True)),
    "alpha": Knob(1.0, is_peripheral=True),
    "beta": Knob(0.0, is_peripheral=True),
    "data": Knob("FINITE_ONLY", halfway={"INFINITIES_AND_NAN": "INFINITIES"}),
    # The knobs of a sliding window.
    **dict.fromkeys(("taps", "outputs"), SIZE),
    **dict.fromkeys(("stride", "dilation"), Knob(1)),
    **dict.fromkeys(("pad", "extra pad", "before", "after", "spare"), Knob(0)),
    "padding": Knob("EXPLICIT", is_peripheral=True, halfway={"SAME_LOWER": "SAME"}),
}


class Knobs(dict[Key, Any]):
    """Holds only the knobs that are away from their simplest value."""

    def __init__(self, declared: Mapping[str, Knob] = _COMMON) -> None:
        super().__init__()
        self._declared = declared

    def __missing__(self, key: Key) -> Any:
        return self.knob(key).simplest

    def declaring(self, own: Mapping[str, Knob]) -> "Knobs":
        """A copy that also knows an operation's own knobs. Call it before setting them."""
        return Knobs({**self._declared, **own}).turned(self)

    def knob(self, key: Key) -> Knob:
        return self._declared.get(key[0], _UNDECLARED)

    def of(self, name: str, axis: int | None = None) -> Any:
        return self[name, axis]

    def turned(self, changes: Mapping[Key, Any]) -> "Knobs":
        """A copy with these values."""
        copy = Knobs(self._declared)
        for key, value in {**self, **changes}.items():
            if not _is_simplest(self.knob(key), value):
                copy[key] = value
        return copy

    def named(self, values: Mapping[str, Any], axis: int | None = None) -> "Knobs":
        """A copy with these values, for one spatial axis if `axis` is given."""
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
    """Explicit strides, in a form that still applies when the shape changes.

    It lists the axes ("N", "C" or a spatial one) from the innermost, each with the amount by which
    its stride exceeds the packed one.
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
    return _tensor(shape, knobs.of("type"), knobs.of("layout"), knobs).at_offset(knobs.of("offset"))


def filter_of(knobs: Knobs, shape: Shape, dtype: DType, default: Layout) -> Tensor:
    tensor = _tensor(shape, dtype, knobs.of("filter layout") or default, knobs)
    return tensor.at_offset(knobs.of("filter offset"), "filter")


def output_of(knobs: Knobs, default: Tensor) -> Tensor:
    layout = knobs.of("output layout") or default.layout
    tensor = _tensor(default.shape, default.dtype, layout, knobs, "output")
    return tensor.at_offset(knobs.of("output offset"), "output")


def _tensor(
    shape: Shape, dtype: DType, layout: Layout | Gaps, knobs: Knobs, role: str = "input"
) -> Tensor:
    if isinstance(layout, Gaps):
        return Tensor.build(shape, dtype, layout.strides(shape, knobs.axes()), role)
    return Tensor.build(shape, dtype, layout, role)


def unless(value: Any, default: Any) -> Any:
    """None if `value` is the default that another knob gives, so that it changes with that one."""
    return None if value == default else value


def simpler_values(knob: Knob, value: Any) -> Iterator[Any]:
    """The values to try in place of `value`, simplest first.

    A size gets many, since a fault may show at 17 and at 33 but not between them.
    """
    base = knob.simplest
    yield base
    if isinstance(value, Gaps):
        yield from ("NHWC", "NCHW")
        yield Gaps(tuple((name, 0) for name, _ in value.axes))
        for i, (name, gap) in enumerate(value.axes):
            for less in _between(0, gap):
                yield Gaps((*value.axes[:i], (name, less), *value.axes[i + 1 :]))
    elif isinstance(value, str) and value in knob.halfway:
        yield knob.halfway[value]
    elif type(value) is int:
        yield from _between(base or 0, value)


def effort(knob: Knob, value: Any) -> int:
    """How far a value lies from the simplest. Every value of `simpler_values` has less."""
    if isinstance(value, Gaps):
        return 2 + sum(abs(gap) for _, gap in value.axes)
    if isinstance(value, str):
        return 1 + (value in knob.halfway)
    return abs(value - (knob.simplest or 0)) if type(value) is int else 1


def trait(key: Key, value: Any) -> str:
    """What a knob says about a fault, without the figures that differ between its cases."""
    name = key[0]
    if isinstance(value, Gaps):
        return f"{name} strided"
    if isinstance(value, str) or name == "rank" or name.endswith("type"):
        return f"{name} {value}"
    return f"negative {name}" if name == "pad" and value < 0 else name


def _is_simplest(knob: Knob, value: Any) -> bool:
    base: DType | None = knob.simplest
    # NumPy takes None for float64, so a dtype must not be compared with it.
    return value is None or value is False or (base is not None and value == base)


def _between(base: int, value: int) -> list[int]:
    """Integers from `base` towards `value`: all small ones, then those around powers of two."""
    size = abs(value)
    powers = [1 << bit for bit in range(size.bit_length())]
    found = set(range(_TRY_ALL_UP_TO))
    for power in powers:
        found |= {power, power + 1, size - power, size % power, power + size % power}
    return [n if value > 0 else -n for n in sorted(found) if base <= n < size]
