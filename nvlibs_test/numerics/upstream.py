"""google/nvidia_libs_test's TensorDataEqual and its tolerances."""

from dataclasses import dataclass

import numpy as np

from nvlibs_test.core.arrays import Array, convert, module_of, to_host
from nvlibs_test.core.element_types import DOUBLE, FLOAT, DType, is_fp8
from nvlibs_test.numerics.passes import Block

WORST_SHOWN = 8
_OTHER = 1e-4  # The tolerance of an algorithm that upstream does not list.
_TOLERANCES = {
    "CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM": 1e-4,
    "CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM": 1e-4,
    "CONVOLUTION_FWD_ALGO_GEMM": 1e-4,
    "CONVOLUTION_FWD_ALGO_DIRECT": 0,
    "CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED": 1e-2,
    "CONVOLUTION_BWD_DATA_ALGO_1": 1e-4,
    "CONVOLUTION_BWD_DATA_ALGO_FFT_TILING": 1e-4,
    "CONVOLUTION_BWD_DATA_ALGO_WINOGRAD_NONFUSED": 1e-2,
    "CONVOLUTION_BWD_FILTER_ALGO_1": 1e-4,
    "CONVOLUTION_BWD_FILTER_ALGO_3": 1e-4,
    "CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD": 0,
    "CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED": 1e-2,
}


@dataclass(frozen=True)
class Comparison:
    """True if no element is further apart than the tolerance. `str()` says what differs."""

    count: int
    distance: float
    message: str

    def __bool__(self) -> bool:
        return self.count == 0

    def __str__(self) -> str:
        return self.message


def tensor_data_equal(first: Array, second: Array, tolerance: float) -> Comparison:
    """Compares by |a - b| / (max(|a|, |b|) + 1). A NaN or an infinity equals nothing."""
    a, b = (np.atleast_1d(np.asarray(to_host(array), DOUBLE)) for array in (first, second))
    if a.shape != b.shape:
        raise ValueError(f"the shapes differ: {a.shape} and {b.shape}")
    with np.errstate(all="ignore"):
        distances = np.nan_to_num(_distances(a, b), nan=np.inf, posinf=np.inf).ravel()
    wrong = np.flatnonzero(~(distances <= tolerance))
    lines = [f"{wrong.size} of {a.size} elements differ by more than {tolerance:g}"]
    for flat in wrong[np.argsort(-distances[wrong], kind="stable")[:WORST_SHOWN]]:
        at = tuple(int(i) for i in np.unravel_index(flat, a.shape))
        lines.append(f"{list(at)}: {a[at]:.9g} vs {b[at]:.9g}, distance {distances[flat]:.3g}")
    return Comparison(wrong.size, float(distances.max(initial=0)), "\n".join(lines))


@dataclass(frozen=True)
class UpstreamBound:
    """As upstream does, it compares two tensors of the result's type."""

    tolerance: float
    dtype: DType
    coarse: bool = False

    def distances(self, found: Array, block: Block) -> Array:
        if is_fp8(self.dtype):  # Then `found` has had its rounding undone.
            return _distances(found, block.values)
        expected = convert(convert(block.values, self.dtype), DOUBLE)
        # Where the true value overflows the type, infinity is the right answer.
        return module_of(found).where(found == expected, 0, _distances(found, expected))

    def overflows(self, peak: float) -> bool:
        return False


def upstream_tolerance(algorithm: str, filter_dtype: DType, math_type: str) -> float:
    tolerance = _TOLERANCES.get(algorithm, 1e-5 if algorithm.startswith("CONVOLUTION_") else _OTHER)
    return tolerance * _type_factor(filter_dtype, math_type == "TENSOR_OP_MATH")


def default_tolerance(dtype: DType) -> float:
    """What upstream's rule gives a kernel that it does not know."""
    return _OTHER * _type_factor(dtype, tensor_op=False)


def _type_factor(dtype: DType, tensor_op: bool) -> float:
    if dtype in (DOUBLE, FLOAT):
        return 1e-8 if dtype == DOUBLE else 1
    return 1e4 if tensor_op else 1e5


def _distances(a: Array, b: Array) -> Array:
    return abs(a - b) / (module_of(a).maximum(abs(a), abs(b)) + 1)
