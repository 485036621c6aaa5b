"""The numerics of a convolution that a framework hands to cuDNN without saying which engine ran."""

import dataclasses

from nvlibs_test.core.arrays import Shape
from nvlibs_test.core.backend import NARROW, Algorithm, Numerics, Precision, Transform
from nvlibs_test.core.element_types import DOUBLE, FLOAT, is_fp8
from nvlibs_test.ops.conv.problem import ConvProblem

# By the size of the filter.
_LARGE_TILES: dict[Shape, Transform] = {(3, 3): "winograd_6x6", (5, 5): "winograd_13x13"}


def cudnn_algorithm(name: str, problem: ConvProblem) -> Algorithm:
    """Declares what the case's math type gives, and as `wider` what else cuDNN has for it."""
    dtype, taps = problem.x.dtype, problem.w.shape[2:]
    narrow = NARROW.get(dtype)
    tensor_cores = problem.math_type != "FMA_MATH" and dtype != DOUBLE
    if is_fp8(dtype) and tensor_cores:  # cuDNN has no transform for it.
        return Algorithm(name, Numerics(partial_sums="float22", truncates=True))
    inputs: Precision | None = "tf32" if tensor_cores and dtype == FLOAT else None
    tightest = Numerics(inputs=inputs, truncates=tensor_cores)

    wider = []
    if narrow:  # A sum that is split among blocks may be gathered in the 16-bit result.
        wider.append(Numerics(partial_sums=narrow, truncates=tensor_cores))
    if dtype != DOUBLE and max(*problem.stride, *problem.dilation) == 1:
        if taps == (3, 3):
            wider.append(Numerics(transform="winograd_4x4"))
        wider.append(Numerics(transform="fft"))
        if tile := _LARGE_TILES.get(taps):
            wider.append(Numerics(transform=tile))
        # Its stages may pass tiles on in a narrow type. A 13x13 tile would then be all error.
        if tile == "winograd_6x6" and (inputs or narrow):
            wider.append(Numerics(inputs or narrow, truncates=tensor_cores, transform=tile))
    first, *others = (without_strict_nan(numerics, problem) for numerics in (tightest, *wider))
    return Algorithm(name, first, wider=tuple(others))


def without_strict_nan(numerics: Numerics, problem: ConvProblem) -> Numerics:
    """For an engine not known to have cuDNN's note STRICT_NAN_PROP, on a case where it counts."""
    if problem.non_finite == "FINITE_ONLY":
        return numerics
    return dataclasses.replace(numerics, spreads_nan=True)
