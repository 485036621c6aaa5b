"""An OpenCL device that builds and runs our kernels."""

import contextlib
import importlib
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import KernelError, Unavailable, Unsupported

_INSTALL = (
    "install your GPU's OpenCL driver or, to run on the CPU, PoCL: apt install pocl-opencl-icd"
)
_PROBE = "kernel void probe(global int *out) { *out = 1; }"


class Device:
    """The first working device with `wanted` in its name or its platform's; GPUs come first."""

    def __init__(self, wanted: str, threads: int) -> None:
        for variable in ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"):  # Old and new PoCL.
            os.environ[variable] = str(threads)
        self._cl: Any = importlib.import_module("pyopencl")
        devices = self._list()
        if not devices:
            raise Unavailable(f"there is no OpenCL device; {_INSTALL}")
        matches = [device for device in devices if wanted.lower() in _label(device).lower()]
        if not matches:
            names = "; ".join(map(_label, devices))
            raise Unavailable(f"no OpenCL device has {wanted!r} in its name; there are: {names}")
        faults = []
        for self._device in matches:
            try:
                self._probe()
                return
            except KernelError as error:
                faults.append(f"{_label(self._device)}: {error}")
        raise Unavailable(f"no OpenCL device works ({'; '.join(faults)}); {_INSTALL}")

    def environment(self) -> dict[str, Any]:
        return {
            "version": self._device.driver_version,
            "device": _label(self._device),
            "opencl": self._device.version,
            "pyopencl": self._cl.VERSION_TEXT,
        }

    def build(self, source: str, name: str, defines: Sequence[str] = ()) -> Any:
        """The kernel called `name`."""
        with self._errors(), warnings.catch_warnings():
            warnings.simplefilter("ignore", self._cl.CompilerWarning)  # Drivers' chatter.
            program = self._cl.Program(self._context, source)
            return self._cl.Kernel(program.build([f"-D{define}" for define in defines]), name)

    def launch(self, kernel: Any, grid: Sequence[int], *arguments: object) -> None:
        # PoCL compiles a kernel anew for each size of work group, so on a CPU there is only one.
        group = (1,) * len(grid) if self._device.type & self._cl.device_type.CPU else None
        with self._errors():
            for index, argument in enumerate(arguments):
                kernel.set_arg(index, argument)
            self._cl.enqueue_nd_range_kernel(self._queue, kernel, grid, group).wait()

    def upload(self, array: Array) -> Any:
        if array.nbytes > (limit := self._device.max_mem_alloc_size):
            raise Unsupported(f"the device allocates up to {limit} bytes, not {array.nbytes}")
        flags = self._cl.mem_flags.READ_WRITE | self._cl.mem_flags.COPY_HOST_PTR
        with self._errors():
            return self._cl.Buffer(self._context, flags, hostbuf=array)

    def download(self, buffer: Any, array: Array) -> None:
        with self._errors():
            self._cl.enqueue_copy(self._queue, array, buffer)

    def _list(self) -> list[Any]:
        devices = []
        with contextlib.suppress(self._cl.Error):  # How the loader says that there are none.
            for platform in self._cl.get_platforms():
                with contextlib.suppress(self._cl.Error):
                    devices += platform.get_devices()
        return sorted(devices, key=lambda device: not device.type & self._cl.device_type.GPU)

    def _probe(self) -> None:
        """A driver can list a device that it cannot compile for."""
        with self._errors():
            self._context = self._cl.Context([self._device])
            self._queue = self._cl.CommandQueue(self._context)
        result = np.zeros(1, np.int32)
        buffer = self.upload(result)
        self.launch(self.build(_PROBE, "probe"), (1,), buffer)
        self.download(buffer, result)
        if result[0] != 1:
            raise KernelError("a trivial kernel did not run")

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except self._cl.MemoryError as error:
            raise MemoryError(str(error)) from error
        except self._cl.Error as error:
            raise KernelError(" ".join(str(error).split())) from error


def _label(device: Any) -> str:
    return f"{device.name.strip()} ({device.platform.name.strip()})"
