"""The geometry of a transposed convolution, which is the data gradient of an ordinary one.

Input i and tap t add to output i * stride + t * dilation - pad. So its windows slide over its
output, and its pads crop that.
"""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from nvlibs_test.core.arrays import Shape
from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.core.window import Axis, Padding, per_axis, rule_pads

T = TypeVar("T")

TRANSPOSED = "transposed"  # Its name in `Problem.extensions`.
_FIELD = "convolution.output_padding"


def exchanged(tensors: Mapping[str, T]) -> dict[str, T]:
    """With x and y under each other's names, as the ordinary convolution knows them."""
    return {{"x": "y", "y": "x"}.get(name, name): value for name, value in tensors.items()}


def full_size(axis: Axis) -> int:
    """What `axis.size` inputs spread over, before any pad is taken off."""
    return (axis.size - 1) * axis.stride + axis.reach


def transposed_geometry(
    stated: Sequence[Axis], output_padding: Sequence[int], padding: Padding
) -> tuple[tuple[Axis, ...], Shape, Shape]:
    """The axes with a rule's pads, the output padding and the output's sizes.

    `stated` has the input's sizes. Raises InvalidProblem.
    """
    extra = per_axis(output_padding, len(stated), 0, _FIELD)
    axes = tuple(stated)
    if padding in ("SAME", "SAME_LOWER"):
        if any(extra):
            raise InvalidProblem(
                f"padding: {padding} makes the output the input times the stride, so it takes no"
                " output_padding",
                _FIELD,
            )
        _, taps, stride, dilation, _, _ = zip(*axes)
        grown = tuple(axis.size * axis.stride for axis in axes)
        pads = zip(*rule_pads(padding, grown, taps, stride, dilation))
        axes = tuple(axis._replace(before=b, after=a) for axis, (b, a) in zip(axes, pads))
        extra = tuple(max(0, axis.stride - axis.reach) for axis in axes)
    sizes = []
    for number, (axis, more) in enumerate(zip(axes, extra)):
        if not 0 <= more < max(axis.stride, axis.dilation):
            raise InvalidProblem(
                f"output_padding is {more} on spatial axis {number}, but must be at least 0 and"
                f" less than the stride ({axis.stride}) or the dilation ({axis.dilation})",
                _FIELD,
            )
        sizes.append(full_size(axis) + more - axis.before - axis.after)
        if sizes[-1] < 1:
            raise InvalidProblem(
                f"the output is empty: on spatial axis {number} the pads crop"
                f" {axis.before + axis.after} of its {full_size(axis) + more} elements",
                "convolution.pad",
                "convolution",
            )
    return axes, extra, tuple(sizes)


def check_transposed_filter(x: Tensor, w: Tensor, groups: int) -> None:
    if w.shape[0] != x.shape[1]:
        raise InvalidProblem(
            f"the input has {x.shape[1]} channels, but the filter expects {w.shape[0]}; a"
            " transposed convolution's filter is C, K / groups, spatial",
            "filter.dimension",
            "input.dimension",
        )
    if x.shape[1] % groups:
        raise InvalidProblem(
            f"the input's {x.shape[1]} channels do not divide into {groups} groups",
            "convolution.group_count",
            "input.dimension",
        )


def refuse_vectors(*tensors: Tensor) -> None:
    if any(tensor.layout == "NCHW_VECT_C" for tensor in tensors):
        raise InvalidProblem(
            "a transposed convolution takes no DATA_INT8x4 and no TENSOR_NCHW_VECT_C",
            "convolution.transposed",
        )


def refuse_output_padding(output_padding: Sequence[int]) -> None:
    if any(output_padding):
        raise InvalidProblem("output_padding needs transposed: true", _FIELD)
