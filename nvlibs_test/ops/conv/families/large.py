"""Tensors too large for a signed 32-bit offset. Checking one takes three times its memory."""

import itertools
from collections.abc import Iterator

from nvlibs_test.core.element_types import FLOAT, HALF, DType
from nvlibs_test.core.item import Item
from nvlibs_test.core.tensor import Layout, Tensor
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem
from nvlibs_test.ops.pool.problem import PoolMode, PoolProblem
from nvlibs_test.sampling.budget import Budget
from nvlibs_test.sampling.family import Case, Family, Request, Suite

BUDGET = Budget(multiply_adds=1 << 38, nbytes=20 << 30)

_LIMIT = 1 << 31
_LAYOUTS: tuple[Layout, ...] = ("NCHW", "NHWC")
_POOL_MODES: tuple[PoolMode, ...] = ("max", "avg_include_pad")


def past_bytes(request: Request) -> Iterator[Case]:
    """Float tensors just past 2^31 bytes, where an offset in bytes wraps."""
    return _cases("bytes", FLOAT, _LIMIT // FLOAT.itemsize)


def past_elements(request: Request) -> Iterator[Case]:
    """Half tensors just past 2^31 elements, where an index wraps; so past 2^32 bytes too."""
    return _cases("elements", HALF, _LIMIT)


def pools(request: Request) -> Iterator[Case]:
    """Pooling of half tensors just past 2^31 elements, by images, by channels and by rows."""
    # The input's shape, the window's side, the stride and the pad.
    shapes = {
        "volumes": ((_past(32 * 100**3), 32, 100, 100, 100), 5, 5, 0),
        "by_batch": ((_past(64 * 112 * 112), 64, 112, 112), 3, 2, 1),
        "by_channels": ((1, _past(32 * 32), 32, 32), 4, 4, 0),
        "by_rows": ((1, 512, _past(512 * 2048), 2048), 4, 4, 0),
        "output": ((_past(64 * 128 * 128), 64, 128, 128), 3, 1, 1),
    }
    for (name, (shape, side, stride, pad)), mode in itertools.product(shapes.items(), _POOL_MODES):
        for layout in _LAYOUTS:
            rank = len(shape) - 2
            x = Tensor.build(shape, HALF, layout)
            problem = PoolProblem.build(
                x, [side] * rank, mode=mode, stride=[stride] * rank, pad=[pad] * rank
            )
            item = Item(problem, label=f"pools.{name}.{mode}.{layout.lower()}")
            # The gradient of `output` would hold three such tensors.
            yield Case(item, all_directions=name != "output")
    for mode, layout in itertools.product(_POOL_MODES, _LAYOUTS):
        x = Tensor.build((_past(256 * 56 * 56), 256, 56, 56), HALF, layout)
        adaptive = AdaptivePoolProblem.build(x, [5], mode=mode)
        yield Case(Item(adaptive, label=f"pools.adaptive.{mode}.{layout.lower()}"))


def fused(request: Request) -> Iterator[Case]:
    """A bias and ReLU on the cases of `bytes` and `elements` whose output is large. A library
    that works through such a tensor in pieces must finish each of them.
    """
    for case in itertools.chain(past_bytes(request), past_elements(request)):
        conv = case.item.problem
        assert isinstance(conv, ConvProblem)
        if conv.y.nbytes > _LIMIT:
            problem = FusedConvProblem.build(conv, bias=True, activation="RELU")
            yield Case(Item(problem, label=f"fused.{case.item.label}"))


PARTS = {"bytes": past_bytes, "elements": past_elements, "pools": pools, "fused": fused}


def _past(step: int) -> int:
    """How many steps of this many elements reach a whole step past the limit."""
    return _LIMIT // step + 2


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
        "large", "Tensors past 2^31 bytes and past 2^31 elements. Needs up to 28 GiB of memory."
    ),
)
