"""Takes the place of CuPy's cuBLAS module, with the matrix products computed by NumPy.

Names and the order of arguments are those of cupy_backends.cuda.libs.cublas. Matrices are
column-major, and `ld` is the number of elements from one column to the next.
"""

import ctypes
import functools

import numpy as np

from tests.support.host_cupy.redirect import UnknownCall

CUBLAS_OP_N, CUBLAS_OP_T = 0, 1
CUBLAS_GEMM_DEFAULT, CUBLAS_GEMM_DEFAULT_TENSOR_OP = -1, 99
CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_PEDANTIC, CUBLAS_COMPUTE_32F_FAST_TF32 = 68, 69, 77
CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_64F_PEDANTIC = 70, 71
_DTYPES = {0: "float32", 1: "float64", 2: "float16", 4: "complex64", 5: "complex128"}


class UnknownName(UnknownCall, AttributeError):
    """Also an AttributeError, because pickle and others probe every loaded module for names."""


def __getattr__(name):
    raise UnknownName(f"cublas.{name}")


def create():
    return 1  # A handle. There is no state behind it.


def destroy(handle):
    pass


def setStream(handle, stream):
    pass


def gemmEx(
    handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, b, b_type, ldb,
    beta, c, c_type, ldc, compute_type, algorithm,
):  # fmt: skip
    gemmStridedBatchedEx(
        handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0,
        beta, c, c_type, ldc, 0, 1, compute_type, algorithm,
    )  # fmt: skip


def gemmStridedBatchedEx(
    handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, a_stride, b, b_type, ldb, b_stride,
    beta, c, c_type, ldc, c_stride, count, compute_type, algorithm,
):  # fmt: skip
    if compute_type == CUBLAS_COMPUTE_32F_FAST_TF32:
        raise UnknownCall("matrix product in TF32")
    dtype = _common_dtype(a_type, b_type, c_type)
    _check_scalars(dtype, alpha, beta)
    _multiply(
        _matrices(a, dtype, m, k, lda, op_a, count, a_stride),
        _matrices(b, dtype, k, n, ldb, op_b, count, b_stride),
        _matrices(c, dtype, m, n, ldc, CUBLAS_OP_N, count, c_stride),
    )


def _gemm_batched(dtype, handle, op_a, op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, count):
    """Here `a`, `b` and `c` are the addresses of arrays of addresses."""
    _check_scalars(dtype, alpha, beta)
    for a_i, b_i, c_i in zip(*((ctypes.c_size_t * count).from_address(p) for p in (a, b, c))):
        _multiply(
            _matrices(a_i, dtype, m, k, lda, op_a),
            _matrices(b_i, dtype, k, n, ldb, op_b),
            _matrices(c_i, dtype, m, n, ldc),
        )


sgemmBatched = functools.partial(_gemm_batched, np.dtype("float32"))
dgemmBatched = functools.partial(_gemm_batched, np.dtype("float64"))
cgemmBatched = functools.partial(_gemm_batched, np.dtype("complex64"))
zgemmBatched = functools.partial(_gemm_batched, np.dtype("complex128"))


def _common_dtype(*codes):
    """From the cudaDataType of each matrix."""
    if len(set(codes)) != 1 or codes[0] not in _DTYPES:
        raise UnknownCall(f"matrix product of the CUDA types {codes}")
    return np.dtype(_DTYPES[codes[0]])


def _check_scalars(dtype, alpha, beta):
    """CuPy's matmul and dot only ever ask for the plain product."""
    scalars = [_matrices(address, _sum_dtype(dtype), 1, 1, 1).item() for address in (alpha, beta)]
    if scalars != [1, 0]:
        raise UnknownCall("matrix product with alpha other than 1 or beta other than 0")


def _sum_dtype(dtype):
    return np.promote_types(dtype, np.float32)


def _multiply(a, b, c):
    with np.errstate(all="ignore"):  # A GPU raises no floating-point warnings.
        c[...] = np.matmul(a, b, dtype=_sum_dtype(c.dtype))


def _matrices(address, dtype, rows, columns, ld, op=CUBLAS_OP_N, count=1, stride=0):
    """A view of `count` matrices, `stride` elements apart. The shape is that after `op`."""
    if op == CUBLAS_OP_T:
        return _matrices(address, dtype, columns, rows, ld, CUBLAS_OP_N, count, stride).mT
    if op != CUBLAS_OP_N:
        raise UnknownCall(f"cuBLAS operation {op}")
    size, elements = dtype.itemsize, (count - 1) * stride + (columns - 1) * ld + rows
    memory = (ctypes.c_char * (elements * size)).from_address(address)
    strides = (stride * size, size, ld * size)
    return np.ndarray((count, rows, columns), dtype, memory, strides=strides)
