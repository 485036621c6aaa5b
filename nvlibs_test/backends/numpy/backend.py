"""The adapters of the `numpy` back end."""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from nvlibs_test.backends.adapter import AdapterBackend
from nvlibs_test.backends.numpy.bias_gradient import BiasGradient
from nvlibs_test.backends.numpy.conv import Conv, FusedConv
from nvlibs_test.backends.numpy.layout_copy import LayoutCopy
from nvlibs_test.backends.numpy.pool import AdaptivePool, Pool, PoolIndices
from nvlibs_test.backends.numpy.quantized import QuantizedConv
from nvlibs_test.core.backend import Algorithm, Kernel
from nvlibs_test.core.problem import Problem

# The end of a cuDNN algorithm's name, and what stands in for it. The rest are implicit GEMMs.
_NEAREST = {
    "ALGO_GEMM": "gemm",
    "FFT": "fft",
    "FFT_TILING": "fft",
    "WINOGRAD": "winograd_4x4",
    "WINOGRAD_NONFUSED": "winograd_6x6",
}


class NumpyBackend(AdapterBackend):
    """Implicit GEMM, GEMM, FFT and Winograd, for every mix of types and layouts."""

    alignment = 1

    adapters = (
        Conv(),
        FusedConv(),
        QuantizedConv(),
        Pool(),
        AdaptivePool(),
        PoolIndices(),
        BiasGradient(),
        LayoutCopy(),
    )

    def environment(self) -> dict[str, Any]:
        module = importlib.import_module(str(self.array_module))
        return {"version": module.__version__, "device": "cpu"}

    def nearest(self, cudnn_name: str, usable: Sequence[Algorithm]) -> Algorithm:
        wanted = [name for ending, name in _NEAREST.items() if cudnn_name.endswith(ending)]
        return next((algorithm for algorithm in usable if algorithm.name in wanted), usable[0])

    def prepare(self, problem: Problem, algorithm: Algorithm) -> Kernel:
        """There is nothing to plan, so all the work is in `run`, which takes any call."""
        return lambda call: self.run(call, algorithm)

    def run(self, call: Any, algorithm: Algorithm) -> None:
        with np.errstate(all="ignore"):  # Overflow is for the checks to judge.
            super().prepare(call.problem, algorithm)(call)
