"""The two places where a kernel's arrays can live."""

import contextlib
import ctypes
import functools
import importlib
import os
import platform
import resource
from pathlib import Path
from typing import Any

import numpy as np

from nvlibs_test.core.arrays import ALIGNMENT, Array, module_of
from nvlibs_test.core.backend import Backend, DeviceLost, Unavailable, check_memory_needs
from nvlibs_test.core.tensor import Tensor

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class HostMemory:
    """NumPy arrays."""

    name = "host"
    xp: Any = np

    def allocate(self, nbytes: int) -> Array:
        block = np.empty(nbytes + ALIGNMENT, np.uint8)
        start = -ctypes.addressof(ctypes.c_char.from_buffer(block.data)) % ALIGNMENT
        return block[start : start + nbytes]

    def write(self, target: Array, source: Array) -> None:
        target[...] = source

    def synchronize(self) -> None:
        """Host kernels are done when they return."""

    def free_bytes(self, root: Path = Path("/")) -> int:
        """The least that the machine, the container and `ulimit -v` leave."""
        page = os.sysconf("SC_PAGE_SIZE")
        limits = [os.sysconf("SC_PHYS_PAGES") * page]
        with contextlib.suppress(OSError):
            limits.append(_counters(root / "proc/meminfo")["MemAvailable:"] * 1024)
            mapped = int((root / "proc/self/statm").read_text().split()[0]) * page
            if (ceiling := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
                limits.append(ceiling - mapped)
        for folder, limit, used in (
            ("sys/fs/cgroup", "memory.max", "anon"),
            ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
        ):
            with contextlib.suppress(OSError, KeyError, ValueError):  # "max" means no limit.
                in_use = _counters(root / folder / "memory.stat")[used]
                limits.append(int((root / folder / limit).read_text()) - in_use)
        return max(0, min(limits))


class CudaMemory:
    """CuPy arrays on one device."""

    name = "device"

    def __init__(self, device: int) -> None:
        self.xp: Any = importlib.import_module("cupy")
        self.xp.cuda.Device(device).use()

    def allocate(self, nbytes: int) -> Array:
        return self.xp.empty(nbytes, np.uint8)  # CUDA aligns every allocation to 256 bytes.

    def write(self, target: Array, source: Array) -> None:
        if module_of(source) is np:
            target.set(source)
        else:
            target[...] = source

    def synchronize(self) -> None:
        """Waits for the kernel. If it faulted, this raises and the CUDA context is unusable."""
        try:
            self.xp.cuda.runtime.deviceSynchronize()
        except RuntimeError as error:
            raise DeviceLost(f"CUDA error: {error}") from error

    def free_bytes(self) -> int:
        pooled = self.xp.get_default_memory_pool().free_bytes()
        return self.xp.cuda.runtime.memGetInfo()[0] + pooled


Memory = HostMemory | CudaMemory
HOST = HostMemory()


def memory_for(backend: Backend, cuda_device: int) -> Memory:
    name = getattr(backend.array_module, "__name__", backend.array_module)
    if name not in ("numpy", "cupy"):
        raise Unavailable(f"its array_module is {name}, but must be numpy or cupy")
    try:
        check_memory_needs(backend.alignment, backend.reads_past_end)
    except ValueError as error:
        raise Unavailable(f"its {error}") from None
    return HOST if name == "numpy" else CudaMemory(cuda_device)


@functools.cache
def keep_freed_memory() -> None:
    """Stops glibc handing each large array back to the system, only to fault its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # This is the largest value that glibc accepts.
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def tensor_view(raw: Array, offset: int, tensor: Tensor) -> Array:
    """`tensor` laid over the bytes of `raw` from `offset`, with exactly its strides."""
    strides = tuple(stride * tensor.dtype.itemsize for stride in tensor.strides)
    xp = module_of(raw)
    if xp is np:
        return np.ndarray(tensor.shape, tensor.dtype, raw, offset, strides)
    return xp.ndarray(tensor.shape, tensor.dtype, raw.data + offset, strides)


def _counters(path: Path) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, path.read_text().splitlines())}
