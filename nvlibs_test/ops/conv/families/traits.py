"""Turns a geometry and named levels (types, layout, grouping, blend) into a labelled case."""

import functools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from nvlibs_test.core.arrays import Shape
from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, FLOAT, HALF, INT8, INT32, UINT8, DType
from nvlibs_test.core.item import Item
from nvlibs_test.core.problem import Problem
from nvlibs_test.core.tensor import Layout, Tensor
from nvlibs_test.core.window import Axis, Padding
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.sampling.covering import Factors, Feasible, Levels, cover, shuffled
from nvlibs_test.sampling.family import Case, Request
from nvlibs_test.schema.tensors import TYPE_NAMES

BATCHES = {"batch2or3": (2, 3), "batch1": (1,), "batch_past4": (5, 5, 8, 9, 17)}
# The types of x, w and y, and what they are summed in.
PRECISIONS: dict[str, tuple[DType, DType, DType, DType]] = {
    "float": (FLOAT, FLOAT, FLOAT, FLOAT),
    "half": (HALF, HALF, HALF, FLOAT),
    "bfloat16": (BFLOAT16, BFLOAT16, BFLOAT16, FLOAT),
    "double": (DOUBLE, DOUBLE, DOUBLE, DOUBLE),
    "true_half": (HALF, HALF, HALF, HALF),
    "half_to_float": (HALF, HALF, FLOAT, FLOAT),
    "bfloat16_to_float": (BFLOAT16, BFLOAT16, FLOAT, FLOAT),
    "float_to_half": (FLOAT, FLOAT, HALF, FLOAT),
    "float_filter": (HALF, FLOAT, HALF, FLOAT),
    "float_input": (FLOAT, BFLOAT16, BFLOAT16, FLOAT),
    "summed_in_double": (FLOAT, FLOAT, FLOAT, DOUBLE),
}
TYPES, MIXED_TYPES = tuple(PRECISIONS)[:5], tuple(PRECISIONS)[5:]
INTEGERS: dict[str, tuple[DType, DType, DType, DType]] = {
    "uint8_by_int8": (UINT8, INT8, UINT8, INT32),
    "int8": (INT8, INT8, INT8, INT32),
    "uint8": (UINT8, UINT8, UINT8, INT32),
    "uint8_to_int8": (UINT8, INT8, INT8, INT32),
    "int8_by_uint8": (INT8, UINT8, UINT8, INT32),
    "uint8_to_int32": (UINT8, UINT8, INT32, INT32),
    "int8_to_int32": (INT8, INT8, INT32, INT32),
    "int8_to_float": (INT8, INT8, FLOAT, INT32),
    "uint8_to_float": (UINT8, INT8, FLOAT, INT32),
}
PACKED = ("nchw", "nhwc")
LAYOUTS = (*PACKED, "mixed_layouts", "gapped", "permuted")
MODES = ("correlation", "flipped")
# Alphas and betas. No binary type holds 0.6 or 0.3 exactly, so rounding one to a narrower type
# shows.
_BLENDS = {
    "no_blend": ((1,), (0,)),
    "alpha": ((0.6, -1.5, 2), (0,)),
    "beta": ((1,), (1, 1, 0.3, -0.5)),
    "alpha_beta": ((0.6, -1.5), (1, 0.3, -2)),
    "alpha0": ((0,), (0,)),
    "alpha0_beta1": ((0,), (1,)),
    "alpha0_beta": ((0,), (0.3, -0.5)),
}
BLENDS = tuple(_BLENDS)[:4]
_MATH_TYPES: dict[str, Any] = {
    "default_math": "DEFAULT_MATH",
    "tensor_op": "TENSOR_OP_MATH",
    "fma": "FMA_MATH",
    "allow_conversion": "TENSOR_OP_MATH_ALLOW_CONVERSION",
}
MATHS = tuple(_MATH_TYPES)


class Counts(NamedTuple):
    batch: int
    groups: int
    channels: int  # Input channels in one group.
    filters: int  # Filters in one group.


def grouped(grouping: str, batch: int, first: int, second: int, rng: random.Random) -> Counts:
    """Gives two widths to the dimensions that a kernel for this grouping would vectorize."""
    few = rng.choice((2, 3, 4))
    shapes = {
        "dense": (1, first, second),
        "grouped": (few, first, second),
        "depthwise": (first, 1, 1),
        "multiplier": (first, 1, few),
        "one_channel": (1, 1, second),
        "rgb": (1, 3, second),
        "one_filter": (rng.choice((1, few)), first, 1),
    }
    return Counts(batch, *shapes[grouping])


def build(
    row: Levels, counts: Counts, axes: Sequence[Axis], padding: Padding, rng: random.Random
) -> ConvProblem:
    """A factor that `row` lacks takes its ordinary level."""
    batch, groups, channels, filters = counts
    sizes, taps, stride, dilation, before, after = zip(*axes)
    x_shape = (batch, groups * channels, *sizes)
    y_shape = (batch, groups * filters, *(axis.outputs for axis in axes))
    x_type, w_type, y_type, compute = (PRECISIONS | INTEGERS)[row.get("type", "float")]
    x_layout, w_layout, y_layout = draw_layouts(row.get("layout", "nchw"), x_shape, y_shape, rng)
    alpha, beta = map(rng.choice, _BLENDS[row.get("blend", "no_blend")])
    return ConvProblem.build(
        Tensor.build(x_shape, x_type, x_layout),
        Tensor.build((groups * filters, channels, *taps), w_type, w_layout),
        y_dtype=y_type,
        y_layout=y_layout,
        pad=before if padding == "EXPLICIT" else (),
        pad_after=after if padding == "EXPLICIT" else (),
        padding=padding,
        stride=stride,
        dilation=dilation,
        groups=groups,
        flip=row.get("mode") == "flipped",
        alpha=alpha,
        beta=beta,
        compute_dtype=compute,
        math_type=_MATH_TYPES[row.get("math", "default_math")],
    )


def config(
    precision: str, layout: str = "nchw", math: str = "default_math", mode: str = ""
) -> dict[str, Any]:
    """The fields of a test that changes a base config to one of `TYPES`, and to NHWC if asked."""
    dtype, _, _, compute = PRECISIONS[precision]
    return {
        "input": {
            "data_type": TYPE_NAMES[dtype],
            "format": "TENSOR_NHWC" if layout == "nhwc" else None,
        },
        "convolution": {
            "mode": "CONVOLUTION" if mode == "flipped" else None,
            "compute_mode": TYPE_NAMES[compute] if compute == HALF else None,
            "math_type": None if math == "default_math" else _MATH_TYPES[math],
        },
    }


def covered(
    part: str,
    request: Request,
    factors: Factors,
    also: Iterable[tuple[str, ...]],
    feasible: Feasible,
    draw: Callable[[Levels, random.Random], Problem],
) -> Iterator[Case]:
    """A small, labelled case for each row of a covering array."""
    for row in cover(factors, request.rng, also, feasible):
        problem = request.budget.small(functools.partial(draw, row, request.rng))
        yield Case(Item(problem, label=label(part, row, factors)))


def unconstrained(row: Levels) -> bool:
    return True


def label(part: str, row: Levels, factors: Factors) -> str:
    """Names the levels of `row` that are not the ordinary ones."""
    return ".".join([part, *(level for name, level in row.items() if level != factors[name][0])])


def draw_layouts(
    level: str, x: Shape, y: Shape, rng: random.Random
) -> tuple[Layout | Shape, Layout, Layout | Shape]:
    formats: tuple[Layout, Layout] = ("NCHW", "NHWC")
    if level in PACKED:
        return (formats[level == "nhwc"],) * 3
    if level == "vect_c":
        return ("NCHW_VECT_C",) * 3
    own, other = shuffled(formats, rng)
    if level == "mixed_layouts":
        odd = rng.randrange(3)
        return other if odd == 0 else own, other if odd == 1 else own, other if odd == 2 else own
    # Usually both x and y are strided. Then every direction has a strided operand, and two of
    # them have a strided result.
    strided = rng.choice(("xy", "xy", "xy", "xy", "x", "y"))
    x_layout, y_layout = (
        draw_strides(shape, own, level, rng) if name in strided else own
        for name, shape in (("x", x), ("y", y))
    )
    return x_layout, own, y_layout


def draw_strides(shape: Shape, like: Layout, level: str, rng: random.Random) -> Shape:
    """A slice of a larger tensor, with gaps at one depth or at all; or the axes in any order."""
    spatial = range(2, len(shape))
    order = [0, *spatial, 1] if like == "NHWC" else [0, 1, *spatial]
    gaps: Sequence[int] = ()
    if level == "permuted":
        order = shuffled(order, rng)
    else:
        long = [axis for axis in order if shape[axis] > 1] or order
        gaps = rng.choice((order, long[:-1] or long, [rng.choice(long)]))
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = step + (rng.choice((1, 1, 3) if step > 1 else (1,)) if axis in gaps else 0)
        step = strides[axis] * shape[axis]
    return tuple(strides)
