"""A CUDA device, reached through CuPy, with a cuDNN handle on it."""

import importlib
import os
from typing import Any

from nvlibs_test.backends.cudnn.driver import cuda_version_text, find_gpu
from nvlibs_test.backends.cudnn.extras import install_advice, require_cudnn_runs, require_cupy_runs
from nvlibs_test.backends.cudnn.library import Library
from nvlibs_test.backends.cudnn.status import CudnnError
from nvlibs_test.core.backend import DeviceLost, Unavailable, Unsupported


class Device:
    """Kernels run on the default stream, as CuPy's do, so the two stay in order."""

    def __init__(self, library: Library, index: int) -> None:
        self.library = library
        self.index = index
        if gpu := find_gpu(index):  # If there is none, CuPy says why.
            require_cudnn_runs(gpu, library.cudnn)
            require_cupy_runs(gpu)
        try:
            self.xp: Any = importlib.import_module("cupy")
        except ImportError as error:
            advice = install_advice(gpu, library.cudnn)
            raise Unavailable(f"cannot import CuPy: {error}; {advice}") from error
        try:
            count = self.xp.cuda.runtime.getDeviceCount()
            if not 0 <= index < count:
                raise Unavailable(f"there is no CUDA device {index}; this machine has {count}")
            self.xp.cuda.Device(index).use()
            self.xp.cuda.runtime.deviceSynchronize()  # Makes the context that cuDNN joins.
        except RuntimeError as error:
            raise Unavailable(f"no usable NVIDIA GPU and driver: {error}") from error
        try:
            self.handle = library.create("cudnnCreate")
        except (CudnnError, DeviceLost, Unsupported) as error:
            raise Unavailable(str(error)) from error

    def environment(self) -> dict[str, Any]:
        runtime = self.xp.cuda.runtime
        properties = runtime.getDeviceProperties(self.index)
        return {
            **self.library.environment(),
            "device": properties["name"].decode(),
            "compute_capability": f"{properties['major']}.{properties['minor']}",
            "driver_cuda": cuda_version_text(runtime.driverGetVersion()),
            "cupy": self.xp.__version__,
            "NVIDIA_TF32_OVERRIDE": os.environ.get("NVIDIA_TF32_OVERRIDE"),
        }

    def call(self, name: str, *arguments: object) -> None:
        """Calls a function whose first parameter is the handle."""
        try:
            self.library.call(name, self.handle, *arguments)
        except CudnnError as error:
            try:  # A spoiled context can come back under any status.
                self.xp.cuda.runtime.deviceSynchronize()
            except RuntimeError as sticky:
                raise DeviceLost(f"{error}; CUDA error: {sticky}") from error
            raise
