"""The comparison and the tolerances of google/nvidia_libs_test."""

import numpy as np
import pytest

from nvlibs_test import tensor_data_equal
from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, HALF
from nvlibs_test.numerics.upstream import upstream_tolerance
from tests.support import faulty_kernels
from tests.support.conv_problems import conv
from tests.support.running import check


def test_upstream_mode_misses_zeros_in_half_as_upstream_does():
    (row,) = check(faulty_kernels.zeros, conv(HALF), tolerance="upstream")
    assert (row.outcome, row.tolerance, row.exact) == ("passed", 10, None)
    assert check(faulty_kernels.zeros, conv(), tolerance="upstream")[0].check == "tolerance"


@pytest.mark.parametrize(
    ("problem", "algorithm", "tolerance"),
    [
        (conv(), "CONVOLUTION_FWD_ALGO_GEMM", 1e-4),
        (conv(), "CONVOLUTION_BWD_DATA_ALGO_0", 1e-5),
        (conv(DOUBLE), "CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED", 1e-10),
        (conv(HALF, math_type="TENSOR_OP_MATH"), "CONVOLUTION_FWD_ALGO_FFT", 0.1),
        (conv(BFLOAT16), "fft", 10),
    ],
)
def test_upstream_tolerances(problem, algorithm, tolerance):
    assert upstream_tolerance(algorithm, problem.w.dtype, problem.math_type) == pytest.approx(
        tolerance
    )


def test_tensor_data_equal():
    assert tensor_data_equal([1, 3], [1, 4], 0.2)
    unequal = tensor_data_equal([1, 3], [1, 4], 0.19)
    assert (bool(unequal), unequal.count, unequal.distance) == (False, 1, 0.2)
    assert "[1]: 3 vs 4, distance 0.2" in str(unequal)
    assert not tensor_data_equal([np.nan], [np.nan], 10)
    assert len(str(tensor_data_equal(np.zeros(20), np.arange(20), 0)).split("\n")) == 1 + 8
