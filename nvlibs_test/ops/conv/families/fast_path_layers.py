"""The layers that kernels have fast paths for, and the ways in which one can differ from them."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from nvlibs_test.core.arrays import Shape
from nvlibs_test.core.tensor import Layout, Tensor, packed_strides
from nvlibs_test.core.window import Axis
from nvlibs_test.ops.conv.families.traits import PRECISIONS
from nvlibs_test.ops.conv.problem import ConvProblem, Direction

LAYOUTS: tuple[Layout, Layout] = ("NCHW", "NHWC")
VECTOR = 16  # The floats in the widest vector.
_AXIS_NAMES = {1: "w", 2: "hw", 3: "dhw"}
# Rows are whole vectors of 8, and no two axes are alike, so that a mix-up shows.
_SIZES = {1: (16,), 2: (6, 8), 3: (4, 3, 8)}

Changes = Mapping[str, Mapping[str, Any]]  # By a term's name, the fields that break it.

ONE_TAP_TERMS: Changes = {
    "taps": {"taps": 2},
    "stride": {"stride": 2},
    "lead_pad": {"before": 1},
    "trail_pad": {"after": 1},
    "trail_crop": {"after": -1},
    "shift": {"before": -1, "after": 1},
}
THREE_TAP_TERMS: Changes = {
    "fewer_taps": {"taps": 2},
    "stride": {"stride": 2},
    "dilation": {"dilation": 2},
    "no_lead_pad": {"before": 0},
    "no_trail_pad": {"after": 0},
}
# A kernel that is not given the trailing pad asks instead whether the output has the input's size.
# In the `same_size` terms, as in `shift`, that pad makes it so.
ONE_TAP_SAME_SIZE: Changes = {
    "same_size_taps": {"taps": 2, "after": 1},
    "same_size_lead_pad": {"before": 1, "after": -1},
}
RARER_THREE_TAP_TERMS: Changes = {
    "more_taps": {"taps": 4},
    "same_size_taps": {"taps": 2, "after": 0},
    "same_size_dilation": {"dilation": 2, "after": 3},
    "same_size_no_lead_pad": {"before": 0, "after": 2},
}


@dataclass(frozen=True)
class Layer:
    """Tensors are named x, w and y, and their axes n, c, d, h and w."""

    axes: tuple[Axis, ...]
    layout: Layout
    batch: int = 2
    groups: int = 1
    channels: int = VECTOR  # Of one group, as `filters` is.
    filters: int = VECTOR
    flip: bool = False
    alpha: float = 1
    beta: float = 0
    other_layout: str = ""  # The one tensor that is in the other layout.
    order: tuple[str, str] = ("", "")  # Tensors, and their axes from the outermost inwards.
    gap: tuple[str, str, int] = ("", "", 0)  # Tensors, axes, and what each such stride gains.
    aligned: bool = False  # Whether the other strides of x and y are rounded up to whole vectors.
    zero_strides: str = ""  # Tensors whose axes of one element have a stride of 0.
    y_spaced_as_x: bool = False  # Whether a smaller y lies in a buffer with x's spatial sizes.

    @property
    def axis_names(self) -> str:
        """Of the spatial axes."""
        return _AXIS_NAMES[len(self.axes)]

    def changed(self, **fields: Any) -> "Layer":
        return dataclasses.replace(self, **fields)

    def with_axes(self, names: Iterable[str], change: Mapping[str, Any]) -> "Layer":
        """With these fields changed in each of the named axes."""
        named = zip(self.axis_names, self.axes)
        return self.changed(axes=tuple(a._replace(**change) if n in names else a for n, a in named))

    def with_all_axes(self, change: Mapping[str, Any]) -> "Layer":
        return self.with_axes(self.axis_names, change)

    def problem(self, precision: str = "float", direction: Direction = "fwd") -> ConvProblem:
        sizes, taps, stride, dilation, before, after = zip(*self.axes)
        x = (self.batch, self.groups * self.channels, *sizes)
        w = (self.groups * self.filters, self.channels, *taps)
        y = (self.batch, w[0], *(axis.outputs for axis in self.axes))
        dtype = PRECISIONS[precision][0]
        return ConvProblem.build(
            Tensor.build(x, dtype, self._placed("x", x, x)),
            Tensor.build(w, dtype, self._placed("w", w, w), "filter"),
            direction,
            y_layout=self._placed("y", y, (*y[:2], *sizes) if self.y_spaced_as_x else y),
            pad=before,
            pad_after=after,
            stride=stride,
            dilation=dilation,
            groups=self.groups,
            flip=self.flip,
            alpha=self.alpha,
            beta=self.beta,
        )

    def _layout_of(self, tensor: str) -> Layout:
        if tensor != self.other_layout:
            return self.layout
        return "NHWC" if self.layout == "NCHW" else "NCHW"

    def _placed(self, tensor: str, shape: Shape, buffer_shape: Shape) -> Layout | Shape:
        """The tensor's layout, or its strides if it is not packed."""
        layout, names = self._layout_of(tensor), "nc" + self.axis_names
        order = f"n{self.axis_names}c" if layout == "NHWC" else names
        if tensor in self.order[0]:
            order = self.order[1]
        gapped_tensors, gapped_axes, extra = self.gap
        strides, step = [0] * len(shape), 1
        for axis in reversed(order):
            if self.aligned and tensor != "w" and axis != order[-1]:
                step += -step % VECTOR
            if tensor in gapped_tensors and axis in gapped_axes:
                step += extra
            is_zero = tensor in self.zero_strides and shape[names.index(axis)] == 1
            strides[names.index(axis)] = 0 if is_zero else step
            step *= buffer_shape[names.index(axis)]
        return layout if tuple(strides) == packed_strides(shape, layout) else tuple(strides)


def pointwise(rank: int, layout: Layout) -> Layer:
    return Layer(tuple(Axis(size, 1, 1, 1, 0, 0) for size in _SIZES[rank]), layout)


def three_taps(rank: int, layout: Layout) -> Layer:
    return Layer(tuple(Axis(size, 3, 1, 1, 1, 1) for size in _SIZES[rank]), layout)


def depthwise(rank: int, layout: Layout) -> Layer:
    return three_taps(rank, layout).changed(groups=VECTOR, channels=1, filters=1)


def vectors(rank: int) -> Layer:
    """Channels last, under a window with no path of its own, which a kernel would try first."""
    return Layer(tuple(Axis(size, 2, 1, 2, 1, 1) for size in _SIZES[rank]), "NHWC", aligned=True)
