"""Tensors that are views into larger ones: they start at an offset, or a filter has strides.

Every size is a whole number of vectors, so that only the view keeps a kernel off its fast path.
"""

import dataclasses
import itertools
from collections.abc import Iterator

from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, FLOAT, HALF, INT8, DType
from nvlibs_test.core.item import Item
from nvlibs_test.core.problem import Problem
from nvlibs_test.core.tensor import Layout, Tensor, packed_strides
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem
from nvlibs_test.ops.pool.problem import PoolMode, PoolProblem
from nvlibs_test.ops.quantized_conv.problem import Quantization, QuantizedConvProblem
from nvlibs_test.sampling.budget import Budget
from nvlibs_test.sampling.family import Case, Family, Request

_LAYOUTS: tuple[Layout, ...] = ("NCHW", "NHWC")
# The side of the filter, and the groups of 16 channels.
_LAYERS = {"1x1": (1, 1), "3x3": (3, 1), "depthwise": (3, 16)}
_TWO_LAYERS = (("3x3", _LAYOUTS[0]), ("depthwise", _LAYOUTS[1]))
_CHANNELS = 16
# A type, and an offset that leaves it aligned to 2, 2, 8, 8, 16 and 32 bytes.
_ALIGNMENTS = ((HALF, 1), (BFLOAT16, 3), (FLOAT, 2), (DOUBLE, 1), (FLOAT, 4), (FLOAT, 8))
_QUANTIZATION = Quantization(
    input_scale=2**-7,
    input_zero_point=-8,
    filter_scale=(2**-7,),
    output_scale=2**-4,
    output_zero_point=3,
)


def offsets(request: Request) -> Iterator[Case]:
    """Usual layers in which one tensor starts an element past an aligned address, or all start at
    a multiple of 2 to 32 bytes.
    """
    layers = list(itertools.product(_LAYERS, _LAYOUTS))
    for (name, layout), moved in itertools.product(layers, "xwy"):
        problem = _moved(_layer(name, layout, FLOAT), moved, 1)
        yield _case(problem, "offsets", name, layout, f"{moved}_at_1")
    for (name, layout), (dtype, offset) in zip(layers, _ALIGNMENTS):
        problem = _moved(_layer(name, layout, dtype, batch=1), "xwy", offset)
        yield _case(problem, "offsets", name, layout, dtype.name, f"all_at_{offset}")


def filter_strides(request: Request) -> Iterator[Case]:
    """Filters that are cut from a larger one, or whose axes lie in another order."""
    for name, layout in _TWO_LAYERS:
        plain = _layer(name, layout, FLOAT)
        filters, channels, rows, columns = plain.w.shape
        views = {
            "some_channels": packed_strides((filters, channels + 8, rows, columns), layout),
            "some_taps": packed_strides((filters, channels, rows + 2, columns + 2), layout),
            "hwio": (1, filters, columns * channels * filters, channels * filters),
            "iowh": (rows * columns, filters * rows * columns, 1, rows),
        }
        for view, strides in views.items():
            w = Tensor.build(plain.w.shape, FLOAT, strides, "filter")
            yield _case(dataclasses.replace(plain, w=w), "filter_strides", name, layout, view)


def epilogue_offsets(request: Request) -> Iterator[Case]:
    """Fused and integer convolutions whose operands, or whose result, start at an offset."""
    for (name, layout), moved in itertools.product(_TWO_LAYERS, ("xw", "y")):
        conv = _moved(_layer(name, layout, FLOAT), moved, 1)
        fused = FusedConvProblem.build(conv, bias=layout == "NCHW", activation="RELU")
        yield _case(fused, "epilogue_offsets", name, layout, "relu", f"{moved}_at_1")
        conv = _moved(_layer(name, layout, INT8), moved, 1)
        quantized = QuantizedConvProblem.build(conv, bias=True, quantization=_QUANTIZATION)
        yield _case(quantized, "epilogue_offsets", name, layout, "int8", f"{moved}_at_1")


def pooling_offsets(request: Request) -> Iterator[Case]:
    """Pooling whose input or output starts at an offset."""
    modes: tuple[PoolMode, ...] = ("max", "avg_include_pad")
    for mode, layout, moved in itertools.product(modes, _LAYOUTS, "xy"):
        x = Tensor.build((2, _CHANNELS, 8, 16), FLOAT, layout)
        plain = PoolProblem.build(x, (2, 2), mode=mode, stride=(2, 2))
        problem = dataclasses.replace(plain, **{moved: getattr(plain, moved).at_offset(1)})
        yield _case(problem, "pooling_offsets", mode, layout, f"{moved}_at_1")


def _layer(name: str, layout: Layout, dtype: DType, batch: int = 2) -> ConvProblem:
    side, groups = _LAYERS[name]
    return ConvProblem.build(
        Tensor.build((batch, _CHANNELS, 4, 32), dtype, layout),
        Tensor.build((_CHANNELS, _CHANNELS // groups, side, side), dtype, layout),
        pad=(side // 2,) * 2,
        groups=groups,
    )


def _moved(problem: ConvProblem, names: str, offset: int) -> ConvProblem:
    tensors = {name: getattr(problem, name).at_offset(offset) for name in names}
    return dataclasses.replace(problem, **tensors)


def _case(problem: Problem, *label: str) -> Case:
    return Case(Item(problem, label=".".join(label).lower()))


PARTS = {p.__name__: p for p in (offsets, filter_strides, epilogue_offsets, pooling_offsets)}
FAMILY = Family("views", Budget(multiply_adds=1 << 20, nbytes=1 << 20), PARTS, tuple(PARTS))
