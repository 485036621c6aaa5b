"""The distinct convolution layers of four well-known networks."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from nvlibs_test.core.element_types import FLOAT
from nvlibs_test.core.item import Item
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.core.window import Padding
from nvlibs_test.ops.conv.families.traits import config
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.sampling.budget import Budget
from nvlibs_test.sampling.family import Case, Family, Request, Suite

BUDGET = Budget(multiply_adds=1 << 34, nbytes=1 << 30)

# Laid over the base config, which is NCHW float.
_CONFIGS = {
    "nhwc_half": config("half", "nhwc", math="tensor_op"),
    "nhwc_bfloat16": config("bfloat16", "nhwc", math="tensor_op"),
}


class Layer(NamedTuple):
    side: int
    channels: int
    filters: int
    taps: int
    stride: int = 1
    dilation: int = 1
    groups: int = 1


_Named: TypeAlias = Iterable[tuple[str, Layer]]


def resnet50_layers(stride_on_3x3: bool) -> _Named:
    """The first version puts a block's stride on its first 1x1 layer, and v1.5 on its 3x3."""
    yield "conv1", Layer(224, 3, 64, 7, 2)
    side, channels = 56, 64
    for stage, width in enumerate((64, 128, 256, 512), 2):
        stride = 1 if stage == 2 else 2
        early, late = (1, stride) if stride_on_3x3 else (stride, 1)
        yield f"conv{stage}_shortcut", Layer(side, channels, 4 * width, 1, stride)
        yield f"conv{stage}_first_reduce", Layer(side, channels, width, 1, early)
        yield f"conv{stage}_first_3x3", Layer(side // early, width, width, 3, late)
        side, channels = side // stride, 4 * width
        yield f"conv{stage}_expand", Layer(side, width, channels, 1)
        yield f"conv{stage}_reduce", Layer(side, channels, width, 1)
        yield f"conv{stage}_3x3", Layer(side, width, width, 3)


def resnet50(request: Request) -> Iterator[Case]:
    """ResNet-50 v1.5 on 224x224 images, at batch 2."""
    return _cases("resnet50", resnet50_layers(stride_on_3x3=True), batch=2, rank=2)


def mobilenet(request: Request) -> Iterator[Case]:
    """MobileNet v1 on 224x224 images, at batch 2. SAME pads its strided layers at the end only."""
    layers, side, channels = [("conv1", Layer(224, 3, 32, 3, 2))], 112, 32
    widths = (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024)
    for block, filters in enumerate(widths, 1):
        stride = 2 if block > 1 and filters > channels else 1
        depthwise = Layer(side, channels, channels, 3, stride, groups=channels)
        side //= stride
        layers.append((f"block{block}_depthwise", depthwise))
        layers.append((f"block{block}_pointwise", Layer(side, channels, filters, 1)))
        channels = filters
    return _cases("mobilenet", layers, batch=2, rank=2, padding="SAME")


def unet3d(request: Request) -> Iterator[Case]:
    """A padded 3-D U-Net of four levels on one patch of 32x32x32. An up-convolution is the data
    gradient of the strided layer that stands for it.
    """
    layers, channels = [], 3
    for level in range(4):
        side, width = 32 >> level, 32 << level
        layers.append((f"down{level}_first", Layer(side, channels, width, 3)))
        layers.append((f"down{level}_second", Layer(side, width, 2 * width, 3)))
        channels = 2 * width
    for level in (2, 1, 0):
        side, width = 32 >> level, 64 << level
        layers.append((f"up{level}_transposed", Layer(side, 2 * width, 2 * width, 2, 2)))
        layers.append((f"up{level}_first", Layer(side, 3 * width, width, 3)))
        layers.append((f"up{level}_second", Layer(side, width, width, 3)))
    layers.append(("head", Layer(32, 64, 3, 1)))
    return _cases("unet3d", layers, batch=1, rank=3, padding="SAME")


def audio(request: Request) -> Iterator[Case]:
    """A 1-D network on one second at 16 kHz: a strided encoder like wav2vec 2.0's, with its wide
    grouped position filter, and dilated layers like WaveNet's.
    """
    layers, length, channels = [], 16000, 1
    for number, (taps, stride) in enumerate([(10, 5), *[(3, 2)] * 4, (2, 2), (2, 2)]):
        layers.append((f"encoder{number}", Layer(length, channels, 512, taps, stride)))
        length, channels = (length - taps) // stride + 1, 512
    yield from _cases("audio", layers, batch=1, rank=1, padding="VALID")
    position = Layer(length, 768, 768, 128, groups=16)
    yield from _cases("audio", [("position", position)], batch=1, rank=1)
    dilated = [(f"dilation{1 << k}", Layer(16000, 32, 64, 2, 1, 1 << k)) for k in range(10)]
    yield from _cases("audio", dilated, batch=1, rank=1, padding="SAME_LOWER")


PARTS = {"resnet50": resnet50, "mobilenet": mobilenet, "unet3d": unet3d, "audio": audio}


def _cases(
    network: str, layers: _Named, *, batch: int, rank: int, padding: Padding = "EXPLICIT"
) -> Iterator[Case]:
    """A layer that recurs keeps its first name. Explicit pads are half the filter."""
    names: dict[Layer, str] = {}
    for name, layer in layers:
        names.setdefault(layer, name)
    for (side, channels, filters, taps, stride, dilation, groups), name in names.items():
        problem = ConvProblem.build(
            Tensor.build((batch, channels, *[side] * rank), FLOAT),
            Tensor.build((filters, channels // groups, *[taps] * rank), FLOAT),
            pad=[taps // 2] * rank if padding == "EXPLICIT" else (),
            padding=padding,
            stride=[stride] * rank,
            dilation=[dilation] * rank,
            groups=groups,
        )
        yield Case(Item(problem, label=f"{network}.{name}"), _CONFIGS)


FAMILY = Family("models", BUDGET, PARTS, suite=Suite("models", "The layers of real networks."))
