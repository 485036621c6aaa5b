"""What an engine's notes declare about its numerics, and which math types admit it."""

from collections.abc import Collection

from nvlibs_test.backends.cudnn.datatypes import SIXTEEN_BIT
from nvlibs_test.backends.hidden_engine import without_strict_nan
from nvlibs_test.core.backend import Numerics, Precision, Transform
from nvlibs_test.core.element_types import DOUBLE, FLOAT, is_fp8, is_integer
from nvlibs_test.ops.conv.problem import ConvProblem

# In the order of cuDNN's enums.
NUMERICAL_NOTES = (
    "TENSOR_CORE",
    "DOWN_CONVERT_INPUTS",
    "REDUCED_PRECISION_REDUCTION",
    "FFT",
    "NONDETERMINISTIC",
    "WINOGRAD",
    "WINOGRAD_TILE_4x4",
    "WINOGRAD_TILE_6x6",
    "WINOGRAD_TILE_13x13",
    "STRICT_NAN_PROP",
    "FULL_PRECISION_MATH",
)
BEHAVIOR_NOTES = (
    "RUNTIME_COMPILATION",
    "REQUIRES_FILTER_INT8x32_REORDER",
    "REQUIRES_BIAS_INT8x32_REORDER",
    "SUPPORTS_CUDA_GRAPH_NATIVE_API",
    "CUBLASLT_DEPENDENCY",
)
_TILES: dict[str, Transform] = {
    "WINOGRAD_TILE_13x13": "winograd_13x13",
    "WINOGRAD_TILE_6x6": "winograd_6x6",
    "WINOGRAD_TILE_4x4": "winograd_4x4",
}


def admitted(problem: ConvProblem, notes: Collection[str]) -> bool:
    """The graph API has no math type, so we apply the legacy API's meaning of it."""
    if "DOWN_CONVERT_INPUTS" in notes:
        return problem.math_type == "TENSOR_OP_MATH_ALLOW_CONVERSION"
    return "TENSOR_CORE" not in notes or problem.math_type != "FMA_MATH"


def numerics(problem: ConvProblem, notes: Collection[str]) -> Numerics:
    dtype, deterministic = problem.x.dtype, "NONDETERMINISTIC" not in notes
    if is_integer(dtype):
        return Numerics(deterministic=deterministic, requantization="once")
    tensor_cores = "TENSOR_CORE" in notes and dtype != DOUBLE  # Double is full IEEE there.
    narrow = SIXTEEN_BIT.get(dtype)
    inputs: Precision | None = None
    if "DOWN_CONVERT_INPUTS" in notes:
        # The note names no type. The engines that carry it for float are those that run half.
        inputs = narrow = "float16"
    elif tensor_cores and dtype == FLOAT and "FULL_PRECISION_MATH" not in notes:
        # With that note, several TF32 products make up each product of floats.
        inputs = "tf32"
    partial_sums = narrow if "REDUCED_PRECISION_REDUCTION" in notes else None
    if tensor_cores and any(is_fp8(tensor.dtype) for tensor in problem.operands.values()):
        partial_sums = partial_sums or "float22"

    transform: Transform | None = "fft" if "FFT" in notes else None
    if "WINOGRAD" in notes or any(note in notes for note in _TILES):
        transform = next((tile for note, tile in _TILES.items() if note in notes), "winograd_4x4")
        if transform != "winograd_4x4":  # Not fused: tiles pass between kernels in `narrow`.
            inputs = inputs or narrow
    declared = Numerics(inputs, partial_sums, tensor_cores, transform, deterministic)
    return declared if "STRICT_NAN_PROP" in notes else without_strict_nan(declared, problem)
