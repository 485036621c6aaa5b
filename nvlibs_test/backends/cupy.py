"""The `cupy` back end: the `numpy` kernels on a GPU, where they exercise cuBLAS and cuFFT."""

import importlib
import os
from typing import Any

from nvlibs_test.backends.numpy.backend import NumpyBackend
from nvlibs_test.core.backend import Unavailable


class CupyBackend(NumpyBackend):
    array_module = "cupy"

    def __init__(self, cuda_device: int = 0) -> None:
        if os.environ.get("CUPY_TF32", "0") not in ("", "0"):
            raise Unavailable("CUPY_TF32 narrows the float products that it declares; unset it")
        self._device = describe_device(cuda_device)

    def environment(self) -> dict[str, Any]:
        return {"version": self._device["cupy"], **self._device}


def describe_device(index: int) -> dict[str, str]:
    """Facts for the report. Raises Unavailable unless CuPy can reach that device."""
    cupy = importlib.import_module("cupy")
    runtime = cupy.cuda.runtime
    try:
        if index >= (count := runtime.getDeviceCount()):
            raise Unavailable(f"there is no CUDA device {index}; this machine has {count}")
        properties, driver = runtime.getDeviceProperties(index), runtime.driverGetVersion()
    except RuntimeError as error:
        raise Unavailable(f"no usable NVIDIA GPU and driver: {error}") from error
    return {
        "device": properties["name"].decode(),
        "compute_capability": f"{properties['major']}.{properties['minor']}",
        "driver_cuda": f"{driver // 1000}.{driver % 1000 // 10}",
        "cupy": cupy.__version__,
    }
