"""The tensor, convolution and pooling descriptors in a cuDNN log, of either API."""

from typing import Any, cast

from nvlibs_test.core.arrays import LANES
from nvlibs_test.core.element_types import (
    BFLOAT16,
    DOUBLE,
    E4M3,
    E5M2,
    FLOAT,
    HALF,
    INT8,
    INT32,
    UINT8,
    DType,
    is_integer,
)
from nvlibs_test.core.tensor import Layout, Tensor, inherited_layout
from nvlibs_test.importers import geometry
from nvlibs_test.importers.cudnn_records import Field
from nvlibs_test.importers.findings import Entry, Inexpressible
from nvlibs_test.ops.conv.problem import ConvProblem, Direction, MathType
from nvlibs_test.ops.pool.problem import PoolDirection, PoolMode, PoolProblem

_TYPES = {
    "DOUBLE": DOUBLE, "FLOAT": FLOAT, "HALF": HALF, "BFLOAT16": BFLOAT16,
    "INT8": INT8, "INT8x4": INT8, "UINT8": UINT8, "INT32": INT32,
    "FP8_E4M3": E4M3, "FP8_E5M2": E5M2, "FAST_FLOAT_FOR_FP8": FLOAT,
}  # fmt: skip
_FORMATS: dict[str, Layout] = {"CUDNN_TENSOR_NCHW": "NCHW", "CUDNN_TENSOR_NHWC": "NHWC"}
_MATH_TYPES = ("DEFAULT_MATH", "TENSOR_OP_MATH", "TENSOR_OP_MATH_ALLOW_CONVERSION", "FMA_MATH")
_FLIPS = {"CUDNN_CONVOLUTION": True, "CUDNN_CROSS_CORRELATION": False}
_POOL_MODES: dict[str, PoolMode] = {
    "CUDNN_POOLING_MAX": "max",
    "CUDNN_POOLING_MAX_DETERMINISTIC": "max",
    "CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING": "avg_include_pad",
    "CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING": "avg_exclude_pad",
    # The graph API logs a cudnnResampleMode_t by its number.
    "2": "avg_include_pad",
    "3": "max",
    "4": "avg_exclude_pad",
}
# Where the graph API's paddingMode (zero, minus infinity, edge) means what a case means.
_PADDING_MODES = {"max": ("1",), "avg_include_pad": ("0",), "avg_exclude_pad": ("0", "1", "2")}


def tensor(entry: Entry, descriptor: Field, role: str) -> Tensor:
    name = descriptor.word("dataType", "type")
    shape, dtype = descriptor.integers("dimA"), _data_type(name)
    lanes = descriptor.integers("vectCount")[0] if descriptor.get("vectCount") else 1
    if name.endswith("x4") or (lanes, dtype) == (LANES, INT8):  # The log counts vectors.
        shape = tuple(size * LANES if axis == 1 else size for axis, size in enumerate(shape))
        return Tensor.build(shape, dtype, "NCHW_VECT_C", role)
    if lanes != 1:
        raise Inexpressible(f"no case has vectors of {lanes} {dtype}")
    if descriptor.get("format"):
        return Tensor.build(shape, dtype, _known(descriptor.word("format"), _FORMATS), role)
    return geometry.strided_tensor(entry, shape, dtype, descriptor.integers("strideA"), role)


def convolution(
    entry: Entry, call: Field, direction: Direction, y: Field, alpha: float, beta: float
) -> ConvProblem:
    how = call.child("convDesc")
    x = tensor(entry, call.child("xDesc", "dxDesc"), "input")
    w = tensor(entry, call.child("wDesc", "dwDesc"), "filter")
    math_type = how.word("mathType") if how.get("mathType") else "CUDNN_DEFAULT_MATH"
    if alpha == 0:
        alpha = 1
        entry.changes.append("alpha is logged as 0, which would check nothing, so it is 1")
    output = geometry.like_output(tensor(entry, y, "output"))
    if y.get("isVirtual") and y.word("isVirtual") == "true" and not is_integer(x.dtype):
        output["y_dtype"] = x.dtype  # It never reaches memory, so its type is only the sum's.
    return ConvProblem.build(
        x,
        w,
        direction,
        pad=how.integers("padA", "lowerPadA"),
        pad_after=how.integers("padA", "upperPadA"),
        stride=how.integers("strideA"),
        dilation=how.integers("dilationA"),
        groups=how.integers("groupCount")[0] if how.get("groupCount") else _groups(x, w),
        flip=_known(how.word("mode"), _FLIPS),
        alpha=alpha,
        beta=beta,
        compute_dtype=_data_type(how.word("dataType", "computeType")),
        math_type=cast(MathType, _known(math_type, {f"CUDNN_{m}": m for m in _MATH_TYPES})),
        **output,
    )


def pooling(entry: Entry, call: Field, direction: PoolDirection, x_name: str, y_name: str) -> None:
    how = call.child("poolingDesc", "resampleDesc")
    x, y = tensor(entry, call.child(x_name), "input"), tensor(entry, call.child(y_name), "output")
    if (name := how.word("mode")) not in _POOL_MODES:
        raise Inexpressible(f"resampling mode {name} is not pooling")
    if x.dtype != y.dtype:
        raise Inexpressible("pooling keeps its type in a case")
    mode, taps = _POOL_MODES[name], how.integers("windowDimA")
    pads = how.integers("paddingA", "prePaddingA"), how.integers("paddingA", "postPaddingA")
    padding_mode = how.word("paddingMode") if how.get("paddingMode") else None
    if any(map(any, pads)) and padding_mode not in (None, *_PADDING_MODES[mode]):
        raise Inexpressible(f"no case has {mode} pooling with paddingMode {padding_mode}")
    axes = geometry.axes_of(x.shape[2:], taps, how.integers("strideA"), [1] * len(taps), *pads)
    # cuDNN takes the sizes from the output, which is how frameworks get ceil mode.
    window: dict[str, Any] = geometry.fitted(axes, y.shape[2:])
    layout = geometry.layout_of(y)
    if x.shape[:2] != y.shape[:2]:
        layout = inherited_layout(x)
        entry.changes.append("its output's batch or channels are wrong, so they are the input's")
    if (call.real("alpha"), call.real("beta")) != (1, 0):
        entry.changes.append("pooling has no alpha or beta in a case")
    entry.problems.append(
        PoolProblem.build(x, taps, direction, mode=mode, y_layout=layout, **window)
    )


def _groups(x: Tensor, w: Tensor) -> int:
    return max(1, x.shape[1] // w.shape[1])


def _data_type(name: str) -> DType:
    return _known(name, {f"CUDNN_DATA_{short}": dtype for short, dtype in _TYPES.items()})


def _known(name: str, meanings: dict[str, Any]) -> Any:
    if name not in meanings:
        raise Inexpressible(f"no case has {name}")
    return meanings[name]
