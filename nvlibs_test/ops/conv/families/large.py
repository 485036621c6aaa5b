"""Tensors too large for a signed 32-bit offset. Checking one takes three times its memory."""

from collections.abc import Iterator

from nvlibs_test.core.element_types import FLOAT, HALF, DType
from nvlibs_test.core.item import Item
from nvlibs_test.core.tensor import Layout, Tensor
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.sampling.budget import Budget
from nvlibs_test.sampling.family import Case, Family, Request, Suite

BUDGET = Budget(multiply_adds=1 << 38, nbytes=20 << 30)

_LIMIT = 1 << 31
_LAYOUTS: tuple[Layout, ...] = ("NCHW", "NHWC")


def past_bytes(request: Request) -> Iterator[Case]:
    """Float tensors just past 2^31 bytes, where an offset in bytes wraps."""
    return _cases("bytes", FLOAT, _LIMIT // FLOAT.itemsize)


def past_elements(request: Request) -> Iterator[Case]:
    """Half tensors just past 2^31 elements, where an index wraps; so past 2^32 bytes too."""
    return _cases("elements", HALF, _LIMIT)


PARTS = {"bytes": past_bytes, "elements": past_elements}


def _cases(part: str, dtype: DType, elements: int) -> Iterator[Case]:
    """The large tensors overshoot by a whole image, or by rows of one, in both layouts."""

    def past(step: int) -> int:
        return elements // step + 2

    # The input's shape, the filter's, and the stride.
    shapes = {
        "input_by_batch": ((past(16 * 256 * 256), 16, 256, 256), (2, 16, 3, 3), 4),
        "input_by_image": ((1, 8, past(8 * 8192), 8192), (2, 8, 3, 3), 2),
        "output_by_batch": ((past(32 * 128 * 128), 1, 128, 128), (32, 1, 3, 3), 1),
        "output_by_image": ((1, 1, past(32 * 4096), 4096), (32, 1, 1, 1), 1),
        "filter": ((1, 8192, 2, 2), (past(8192 * 9), 8192, 3, 3), 1),
        "depthwise": ((past(64 * 128 * 128), 64, 128, 128), (64, 1, 3, 3), 1),
        "volume": ((1, 4, past(4 * 512 * 512), 512, 512), (2, 4, 3, 3, 3), 2),
    }
    for name, (x, w, stride) in shapes.items():
        for layout in _LAYOUTS:
            problem = ConvProblem.build(
                Tensor.build(x, dtype, layout),
                Tensor.build(w, dtype, layout),
                pad=[taps // 2 for taps in w[2:]],
                stride=[stride] * len(w[2:]),
                groups=x[1] // w[1],
            )
            yield Case(Item(problem, label=f"{part}.{name}.{layout.lower()}"))


FAMILY = Family(
    "large",
    BUDGET,
    PARTS,
    suite=Suite(
        "large", "Tensors past 2^31 bytes and past 2^31 elements. Needs up to 26 GiB of memory."
    ),
)
