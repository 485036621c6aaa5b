"""The ways in which other systems state a layer, put in the terms of a problem."""

from collections.abc import Sequence
from typing import Any

from nvlibs_test.core.arrays import Shape
from nvlibs_test.core.element_types import DType
from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.core.tensor import Layout, Tensor, check_shape, packed_strides
from nvlibs_test.core.window import Axis, Padding, rule_pads
from nvlibs_test.importers.findings import Entry, Inexpressible
from nvlibs_test.ops.conv.transposed import full_size

NO_BIAS_GRADIENT = "no case checks the gradient of a bias"
ONE_ZERO_POINT = "its channels' zero points differ, and the first serves all"

_PACKED: tuple[Layout, ...] = ("NCHW", "NHWC")


def axes_of(*columns: Sequence[int]) -> list[Axis]:
    """Makes axes from lists of sizes, taps, strides, dilations, and leading and trailing pads."""
    if len(set(map(len, columns))) > 1:
        raise Inexpressible("its window, strides, dilations and pads differ in rank from its input")
    axes = list(map(Axis, *columns))
    if any(min(axis.stride, axis.dilation) < 1 for axis in axes):
        raise Inexpressible("a stride or a dilation is not positive")
    return axes


def fitted(axes: Sequence[Axis], outputs: Sequence[int]) -> dict[str, Shape]:
    """`build`'s arguments for `axes`, with the trailing pads moved the least to give `outputs`."""
    if len(outputs) != len(axes):
        raise Inexpressible("its output differs in rank from its input")
    after = []
    for axis, count in zip(axes, outputs):
        least = (count - 1) * axis.stride + axis.reach - axis.size - axis.before
        after.append(min(max(axis.after, least), least + axis.stride - 1))
    return {
        "pad": tuple(axis.before for axis in axes),
        "pad_after": tuple(after),
        "stride": tuple(axis.stride for axis in axes),
        "dilation": tuple(axis.dilation for axis in axes),
    }


def transposed(
    axes: Sequence[Axis], outputs: Sequence[int], padding: Padding = "EXPLICIT"
) -> dict[str, Any]:
    """`build`'s arguments for a transposed convolution of `axes` whose result has these sizes.

    Output padding makes up the sizes where it can, and otherwise the trailing pads move. `padding`
    is kept if it gives the same.
    """
    if len(outputs) != len(axes):
        raise Inexpressible("its output differs in rank from its input")
    after, extra = [], []
    for axis, size in zip(axes, outputs):
        missing = more = size - (full_size(axis) - axis.before - axis.after)
        if not 0 <= missing < max(axis.stride, axis.dilation):
            more = min(max(missing, 0), axis.stride - 1)
        after.append(axis.after - (missing - more))
        extra.append(more)
    _, taps, stride, dilation, before, _ = zip(*axes)
    window = {"transposed": True, "stride": stride, "dilation": dilation}
    if padding != "EXPLICIT":
        pads = rule_pads(padding, tuple(outputs), taps, stride, dilation)
        if pads == (before, tuple(after)) and padding == "VALID":
            return {**window, "padding": padding, "output_padding": extra}
        if pads == (before, tuple(after)) and list(outputs) == [a.size * a.stride for a in axes]:
            return {**window, "padding": padding}
    return {**window, "pad": before, "pad_after": after, "output_padding": extra}


def like_output(y: Tensor) -> dict[str, Any]:
    """`build`'s arguments for a convolution whose output must be `y`."""
    return {"y_dtype": y.dtype, "y_layout": layout_of(y), "y_shape": y.shape}


def layout_of(tensor: Tensor) -> Layout | Shape:
    return tensor.strides if tensor.layout == "strided" else tensor.layout


def strided_tensor(
    entry: Entry, shape: Sequence[int], dtype: DType, strides: Sequence[int], role: str
) -> Tensor:
    """A tensor with these strides. Where no case can have them, it is packed and noted."""
    shape, strides = tuple(shape), tuple(strides)
    check_shape(shape, role)
    for layout in _PACKED:
        if packed_strides(shape, layout) == strides:
            return Tensor.build(shape, dtype, layout, role)
    if role == "filter":  # cuDNN's legacy calls take a filter only in a packed layout.
        for layout in _PACKED:
            pairs = zip(shape, packed_strides(shape, layout), strides)
            if all(size == 1 or packed == stride for size, packed, stride in pairs):
                return Tensor.build(shape, dtype, layout, role)
    try:
        return Tensor.build(shape, dtype, strides, role)
    except InvalidProblem:
        entry.changes.append(f"the {role}'s strides overlap or do not fit it, so it is packed")
    return Tensor.build(shape, dtype, "NCHW", role)
