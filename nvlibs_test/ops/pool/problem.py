"""What all pooling shares, pooling under a sliding window, and the rules that make it valid."""

import abc
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from nvlibs_test.core.arrays import Array, Shape
from nvlibs_test.core.case_data import NonFinite
from nvlibs_test.core.element_types import is_fp8, is_integer
from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.core.problem import Problem
from nvlibs_test.core.tensor import Layout, Tensor, inherited_layout, output_tensor
from nvlibs_test.core.window import (
    Axis,
    Padding,
    geometry_facts,
    geometry_text,
    geometry_traits,
    per_axis,
    sliding_axes,
)

PoolDirection: TypeAlias = Literal["fwd", "bwd"]
PoolMode: TypeAlias = Literal["max", "avg_include_pad", "avg_exclude_pad"]

POOL_DIRECTIONS: tuple[PoolDirection, ...] = ("fwd", "bwd")


def is_maximum(mode: PoolMode) -> bool:
    """True for the maximum and False for an average.

    It refuses any other mode, so that code which knows only these two never runs it as an average.
    """
    if mode == "max":
        return True
    if mode in ("avg_include_pad", "avg_exclude_pad"):
        return False
    raise NotImplementedError(f"pooling mode {mode} is neither a maximum nor an average")


class Bins(NamedTuple):
    """The windows of one axis. Output `o` reads `count[o]` inputs from `first[o]`, `step` apart."""

    first: Array
    count: Array
    step: int
    divisor: Array  # An average divides by the product of these over the axes.


@dataclass(frozen=True)
class Pooling(Problem):
    """What both kinds share. Going backward, `y` is the output gradient and `dx` the result."""

    direction: PoolDirection
    x: Tensor
    y: Tensor
    mode: PoolMode
    non_finite: NonFinite

    @property
    @abc.abstractmethod
    def bins(self) -> tuple[Bins, ...]:
        """The windows of each spatial axis."""

    @property
    @abc.abstractmethod
    def widest(self) -> Shape:
        """Per axis, a bound on the inputs that one window reads."""

    @property
    @abc.abstractmethod
    def spacing(self) -> Shape:
        """Per axis, how many outputs apart two windows are sure to share no input."""

    @property
    def window_taps(self) -> int:
        """A bound on what an average divides by."""
        return math.prod(self.widest)

    @property
    def traits(self) -> list[str]:
        return [self.mode]

    @property
    def facts(self) -> dict[str, int | str | bool]:
        return {**super().facts, "mode": self.mode}

    @property
    def special_input(self) -> NonFinite:
        return self.non_finite

    @property
    def operands(self) -> dict[str, Tensor]:
        return {"x": self.x} if self.direction == "fwd" else {"x": self.x, "y": self.y}

    @property
    def result_name(self) -> str:
        return "y" if self.direction == "fwd" else "dx"

    @property
    def result(self) -> Tensor:
        return self.y if self.direction == "fwd" else self.x

    @property
    def multiply_adds(self) -> int:
        return self.y.size * math.prod(self.widest)

    def describe(self) -> str:
        parts = [self.mode, f"x {self.x.describe()}", f"y {self.y.describe()}"]
        special = [] if self.non_finite == "FINITE_ONLY" else [self.non_finite]
        return ", ".join([*parts, *self._window_text(), *special])

    @abc.abstractmethod
    def _window_text(self) -> list[str]:
        """The parts of `describe` that say where the windows lie."""


@dataclass(frozen=True)
class PoolProblem(Pooling):
    """Pooling under a sliding window. Make one with `build`, which validates.

    The pads are always filled in; `padding` names the rule that they came from.
    """

    operation = "pool"

    window: Shape
    pad_before: Shape
    pad_after: Shape
    padding: Padding
    stride: Shape
    dilation: Shape
    ceil_mode: bool

    @classmethod
    def build(
        cls,
        x: Tensor,
        window: Sequence[int],
        direction: PoolDirection = "fwd",
        *,
        mode: PoolMode = "max",
        y_layout: Layout | Sequence[int] | None = None,
        y_shape: Sequence[int] = (),
        pad: Sequence[int] = (),
        pad_after: Sequence[int] = (),
        padding: Padding = "EXPLICIT",
        stride: Sequence[int] = (),
        dilation: Sequence[int] = (),
        ceil_mode: bool = False,
        non_finite: NonFinite = "FINITE_ONLY",
        may_be_empty: bool = False,
    ) -> "PoolProblem":
        """Fills in the case format's defaults, or raises InvalidProblem.

        `may_be_empty` allows an axis on which the formula for the output's size gives exactly 0.
        """
        check_data(x, mode, non_finite)
        if not window:
            raise InvalidProblem("pooling needs a window or an output_size", "pooling")
        sizes = x.shape[2:]
        axes = sliding_axes(
            sizes,
            per_axis(window, len(sizes), 1, "pooling.window"),
            per_axis(stride, len(sizes), 1, "pooling.stride"),
            dilation, pad, pad_after, padding, "pooling",
        )  # fmt: skip
        outputs = tuple(_outputs(axis, ceil_mode) for axis in axes)
        for number, (axis, count) in enumerate(zip(axes, outputs)):
            if count or not may_be_empty:
                _check_windows(number, axis, count, mode)
        shape = (*x.shape[:2], *outputs)
        y = output_tensor(shape, y_shape, x.dtype, y_layout or inherited_layout(x))
        _, taps, steps, gaps, before, after = zip(*axes)
        return cls(
            direction, x, y, mode, non_finite, taps, before, after, padding, steps, gaps, ceil_mode
        )

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        """`Axis.outputs` always rounds down. Under `ceil_mode`, take the count from `y.shape`."""
        geometry = (self.window, self.stride, self.dilation, self.pad_before, self.pad_after)
        return tuple(map(Axis, self.x.shape[2:], *geometry))

    @cached_property
    def bins(self) -> tuple[Bins, ...]:
        bins = []
        for axis, outputs in zip(self.axes, self.y.shape[2:]):
            starts = np.arange(outputs) * axis.stride - axis.before
            skipped = _taps_before(0, starts, axis)
            count = np.maximum(0, _taps_before(_data_end(axis), starts, axis) - skipped)
            # Stated padding counts towards an average, but what ceil mode overhangs does not.
            padded = _taps_before(axis.size + axis.after, starts, axis)
            divisor = padded if self.mode == "avg_include_pad" else count
            bins.append(Bins(starts + skipped * axis.dilation, count, axis.dilation, divisor))
        return tuple(bins)

    @property
    def widest(self) -> Shape:
        return tuple(min(axis.taps, -(-axis.size // axis.dilation)) for axis in self.axes)

    @property
    def spacing(self) -> Shape:
        return tuple(-(-axis.reach // axis.stride) for axis in self.axes)

    @property
    def window_taps(self) -> int:
        return math.prod(self.window)

    @property
    def traits(self) -> list[str]:
        ceil = ["ceil_mode"] if self.ceil_mode else []
        return [self.mode, *geometry_traits(self.axes), *ceil]

    @property
    def facts(self) -> dict[str, int | str | bool]:
        geometry = geometry_facts(self.axes, self.y.shape[2:], "window")
        rules: dict[str, int | str] = {"padding rule": self.padding, "ceil mode": self.ceil_mode}
        return {**super().facts, **geometry, **rules}

    @property
    def is_always_zero(self) -> bool:
        return not all(bins.count.any() for bins in self.bins)

    def _window_text(self) -> list[str]:
        ceil = ["ceil mode"] if self.ceil_mode else []
        return [f"window {list(self.window)}", *geometry_text(self.axes, self.padding), *ceil]


def check_data(x: Tensor, mode: PoolMode, non_finite: NonFinite) -> None:
    if mode not in get_args(PoolMode):
        known = ", ".join(get_args(PoolMode))
        raise InvalidProblem(f"there is no pooling mode {mode}; there are {known}", "pooling.mode")
    if is_integer(x.dtype):
        raise InvalidProblem(
            f"pooling takes floating-point types only, but the input is {x.dtype}",
            "input.data_type",
        )
    if is_fp8(x.dtype):
        raise InvalidProblem("FP8 is for convolutions only, not for pooling", "input.data_type")
    if mode != "max" and non_finite != "FINITE_ONLY":
        raise InvalidProblem(
            f"non_finite: {non_finite} is for POOLING_MAX only",
            "pooling.non_finite",
            "pooling.mode",
        )


def _data_end(axis: Axis) -> int:
    """Where the input ends, once a negative trailing pad has cropped it."""
    return axis.size + min(0, axis.after)


def _taps_before(position: int, starts: Array, axis: Axis) -> Array:
    return np.clip(-((starts - position) // axis.dilation), 0, axis.taps)


def _outputs(axis: Axis, ceil_mode: bool) -> int:
    if not ceil_mode:
        return axis.outputs
    rounded_up = axis._replace(after=axis.after + axis.stride - 1).outputs
    # A window that would start in the trailing padding is dropped.
    return min(rounded_up, -(-(axis.before + _data_end(axis)) // axis.stride))


def _check_windows(number: int, axis: Axis, outputs: int, mode: PoolMode) -> None:
    fields = ("pooling.window", "input.dimension", "pooling")
    if outputs < 1:
        hint = ". If that is meant, state the output's dimension" if outputs == 0 else ""
        raise InvalidProblem(
            f"the output is empty: on spatial axis {number} the window spans {axis.reach}"
            f" but the padded input only {axis.size + axis.before + axis.after}{hint}",
            *fields,
        )
    if mode == "avg_include_pad":
        return
    # Between the ends, a window misses the data only if its dilation steps over all of it.
    leading = min(outputs, -(-axis.before // axis.stride), axis.dilation)
    between = range(leading if axis.dilation > _data_end(axis) else 0)
    for output in itertools.chain((0, outputs - 1), between):
        start = output * axis.stride - axis.before
        first = start if start >= 0 else start % axis.dilation
        if first >= min(_data_end(axis), start + axis.reach):
            what = "maximum" if is_maximum(mode) else "average that excludes padding"
            raise InvalidProblem(
                f"on spatial axis {number}, window {output} sees only padding, so it has no {what}",
                *("pooling.pad", "pooling.pad_after", "pooling.padding", *fields),
            )
