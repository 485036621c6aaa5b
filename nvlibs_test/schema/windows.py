"""The fields that convolution and pooling descriptors share."""

from collections.abc import Iterator, Sequence
from typing import Any

from nvlibs_test.core.window import Axis, Padding
from nvlibs_test.schema import nvlibs_test_pb2 as pb

# A padding rule and explicit pads are alternatives, so stating one drops the other from the base.
PADDING_DISPLACES = {
    "padding": ("pad", "pad_after"),
    "pad": ("padding",),
    "pad_after": ("padding",),
}


def read_padding(descriptor: Any) -> dict[str, Any]:
    """A descriptor's pads and dilation, as arguments of a problem's `build`."""
    stated = descriptor.HasField("padding")
    return {
        "pad": descriptor.pad,
        "pad_after": descriptor.pad_after,
        "padding": pb.Padding.Name(descriptor.padding) if stated else "EXPLICIT",
        "dilation": descriptor.dilation,
    }


def window_fields(axes: Sequence[Axis], padding: Padding, stride_name: str) -> dict[str, Any]:
    """The inverse of `read_padding`, and the stride, leaving out what the defaults give."""
    _, _, stride, dilation, before, after = zip(*axes)
    explicit = padding == "EXPLICIT"
    return {
        "padding": None if explicit else padding,
        "pad": before if explicit and any(before) else None,
        "pad_after": after if explicit and after != before else None,
        stride_name: stride if max(stride) > 1 else None,
        "dilation": dilation if max(dilation) > 1 else None,
    }


def short_lists(config: Any, owner: str, own_lists: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The path and meaning of each list with fewer values than there are spatial axes."""
    rank = len(config.input.dimension) - 2
    for name in ("pad", "pad_after", *own_lists, "dilation"):
        values = list(getattr(getattr(config, owner), name))
        if 0 < len(values) < rank:
            meaning = values + [0 if "pad" in name else 1] * (rank - len(values))
            yield f"{owner}.{name}", f"{name} {values} on {rank} spatial axes means {meaning}"
