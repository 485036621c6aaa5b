"""Element types as cuDNN numbers them, and the mixes that it documents."""

from ctypes import c_double, c_float

from nvlibs_test.core.arrays import LANES
from nvlibs_test.core.backend import Precision, Unsupported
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
    is_fp8,
)
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.quantized_conv.problem import QuantizedConvProblem

DATA_TYPES = {
    FLOAT: 0,
    DOUBLE: 1,
    HALF: 2,
    BFLOAT16: 9,
    INT8: 3,
    INT32: 4,
    UINT8: 6,
    E4M3: 12,
    E5M2: 13,
}
INT8X4 = 5
SIXTEEN_BIT: dict[DType, Precision] = {HALF: "float16", BFLOAT16: "bfloat16"}
# The tensors' type and the compute type.
_CONFIGS = {(DOUBLE, DOUBLE), (FLOAT, FLOAT), (HALF, FLOAT), (HALF, HALF), (BFLOAT16, FLOAT)}
# With an int8 filter: x's type, the layout of x and w, and y's type and layout.
_INTEGER_CONFIGS = {
    *((x, "NHWC", y, "NHWC") for x in (INT8, UINT8) for y in (INT8, FLOAT)),
    (INT8, "NCHW_VECT_C", INT8, "NCHW_VECT_C"),
    (INT8, "NCHW_VECT_C", FLOAT, "NCHW"),
}


def data_type(dtype: DType) -> int:
    return DATA_TYPES[dtype]


def element_type(tensor: Tensor) -> int:
    return INT8X4 if tensor.layout == "NCHW_VECT_C" else DATA_TYPES[tensor.dtype]


def scalar(value: float, dtype: DType) -> c_double | c_float:
    """Alpha or beta for tensors of `dtype`."""
    return c_double(value) if dtype == DOUBLE else c_float(value)


def type_mix(problem: ConvProblem) -> str | None:
    """Describes the problem's types if they are none of cuDNN's documented configurations."""
    x, w, y, compute = problem.x.dtype, problem.w.dtype, problem.y.dtype, problem.compute_dtype
    if x == w == y and (x, compute) in _CONFIGS:
        return None
    if any(map(is_fp8, (x, w, y))):
        return "cuDNN has only some FP8 convolutions, in engines that it compiles for a recent GPU"
    return f"cuDNN documents no convolution of {x} x, {w} w and {y} y summed in {compute}"


def refuse_quantization(problem: QuantizedConvProblem) -> None:
    if problem.quantization:
        raise Unsupported("cuDNN's int8 calls scale by alpha, and take no `quantization`")


def integer_mix(problem: ConvProblem) -> str | None:
    """Says how an integer problem departs from cuDNN's documented int8 configurations."""
    if problem.transposed:
        return "cuDNN documents no built-in integer data gradient"
    x, w, y = problem.x, problem.w, problem.y
    listed = (x.dtype, x.layout, y.dtype, y.layout) in _INTEGER_CONFIGS
    if not listed or (w.dtype, w.layout) != (INT8, x.layout):
        tensors = ", ".join(f"{t.dtype} {t.layout} {name}" for name, t in zip("xwy", (x, w, y)))
        return f"cuDNN documents no integer convolution of {tensors}"
    if w.shape[0] // problem.groups % LANES or w.shape[1] % LANES:
        return f"cuDNN's integer convolutions want channels in multiples of {LANES}"
    if len(problem.axes) > 2 or max(problem.dilation) > 1 or problem.flip:
        return "cuDNN's integer convolutions are 2-D cross-correlations with no dilation"
    return None
