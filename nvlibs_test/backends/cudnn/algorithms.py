"""The legacy convolution algorithms, and the numerics that cuDNN documents for each."""

import os
from dataclasses import dataclass
from typing import Literal

from nvlibs_test.backends.cudnn.datatypes import SIXTEEN_BIT
from nvlibs_test.backends.hidden_engine import without_strict_nan
from nvlibs_test.core.backend import Numerics, Precision, Transform
from nvlibs_test.core.element_types import DOUBLE, FLOAT, is_integer
from nvlibs_test.ops.conv.problem import ConvProblem


@dataclass(frozen=True)
class Traits:
    tensor_cores: bool = False
    atomics: bool = False  # Adds into the result, in an order that varies.
    transform: Literal["fft", "winograd", "winograd_nonfused"] | None = None


@dataclass(frozen=True)
class Pass:
    """One of the three calls."""

    stem: str  # As in cudnnConvolution<stem>.
    order: str  # The call's tensors: two operands, then the result.
    algorithms: dict[str, Traits]  # In the order of cuDNN's enum.

    def number(self, name: str) -> int:
        return list(self.algorithms).index(name)


_FFT = Traits(transform="fft")
_WINOGRAD = Traits(transform="winograd")
_NONFUSED = Traits(transform="winograd_nonfused", tensor_cores=True)

PASSES = {
    "fwd": Pass(
        "Forward",
        "xwy",
        {
            "CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM": Traits(),
            "CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM": Traits(tensor_cores=True),
            "CONVOLUTION_FWD_ALGO_GEMM": Traits(),
            "CONVOLUTION_FWD_ALGO_DIRECT": Traits(),
            "CONVOLUTION_FWD_ALGO_FFT": _FFT,
            "CONVOLUTION_FWD_ALGO_FFT_TILING": _FFT,
            "CONVOLUTION_FWD_ALGO_WINOGRAD": _WINOGRAD,
            "CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED": _NONFUSED,
        },
    ),
    "bwd_data": Pass(
        "BackwardData",
        "wyx",
        {
            "CONVOLUTION_BWD_DATA_ALGO_0": Traits(atomics=True),
            "CONVOLUTION_BWD_DATA_ALGO_1": Traits(tensor_cores=True),
            "CONVOLUTION_BWD_DATA_ALGO_FFT": _FFT,
            "CONVOLUTION_BWD_DATA_ALGO_FFT_TILING": _FFT,
            "CONVOLUTION_BWD_DATA_ALGO_WINOGRAD": _WINOGRAD,
            "CONVOLUTION_BWD_DATA_ALGO_WINOGRAD_NONFUSED": _NONFUSED,
        },
    ),
    "bwd_filter": Pass(
        "BackwardFilter",
        "xyw",
        {
            "CONVOLUTION_BWD_FILTER_ALGO_0": Traits(atomics=True),
            "CONVOLUTION_BWD_FILTER_ALGO_1": Traits(tensor_cores=True),
            "CONVOLUTION_BWD_FILTER_ALGO_FFT": _FFT,
            "CONVOLUTION_BWD_FILTER_ALGO_3": Traits(atomics=True),
            "CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD": _WINOGRAD,
            "CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED": _NONFUSED,
            "CONVOLUTION_BWD_FILTER_ALGO_FFT_TILING": _FFT,
        },
    ),
}


def numerics(problem: ConvProblem, traits: Traits) -> Numerics:
    dtype = problem.x.dtype
    if is_integer(dtype):
        return Numerics(deterministic=True, requantization="once")
    # Tensor cores do double in full IEEE arithmetic.
    tensor_cores = traits.tensor_cores and problem.math_type != "FMA_MATH" and dtype != DOUBLE
    inputs: Precision | None = None
    if tensor_cores and dtype == FLOAT:
        if problem.math_type == "TENSOR_OP_MATH_ALLOW_CONVERSION":
            inputs = "float16"
        elif os.environ.get("NVIDIA_TF32_OVERRIDE") != "0":
            inputs = "tf32"
        else:
            tensor_cores = False
    partial_sums = SIXTEEN_BIT.get(problem.result.dtype) if traits.atomics else None

    transform: Transform | None = None
    if traits.transform == "fft":
        transform = "fft"
    elif traits.transform == "winograd":
        transform = "winograd_4x4"
    elif traits.transform == "winograd_nonfused":
        transform = "winograd_6x6" if max(problem.w.shape[2:]) <= 3 else "winograd_13x13"
        # Its stages are separate kernels, which pass tiles on in the tensors' own type.
        inputs = inputs or SIXTEEN_BIT.get(dtype)
    declared = Numerics(inputs, partial_sums, tensor_cores, transform, not traits.atomics)
    return without_strict_nan(declared, problem)  # The legacy API shows no engine's notes.
