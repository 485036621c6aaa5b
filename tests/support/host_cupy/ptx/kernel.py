"""A PTX kernel, built for the host and ready to launch."""

import ctypes
import functools
import math
from pathlib import Path

from tests.support.host_cupy.build import build_library
from tests.support.host_cupy.ptx.translate import translate

Size = tuple[int, int, int]
_MAX_THREADS = 1024
_FAULTS = {  # By the Status of threads.h.
    3: "reached a trap",
    4: "used a misaligned address",
    5: "synchronized part of a warp, which the host CuPy cannot do",
    6: "deadlocked: some lanes wait for their warp and others for the block",
}


class KernelFault(RuntimeError):
    """A kernel stopped before its end."""


class HostKernel:
    def __init__(self, ptx: str, name: str) -> None:
        self.name = name
        source = _read("threads.h") + _read("values.h") + translate(ptx, name)
        self._run_thread = build_library(source).run_thread

    def launch(self, grid: Size, block: Size, parameters: int) -> None:
        """Runs it to the end. `parameters` is the address of an array of argument addresses."""
        if not 0 < math.prod(block) <= _MAX_THREADS or 0 in grid:
            raise ValueError(f"no GPU launches {self.name} on {grid} blocks of {block} threads")
        sizes = [(ctypes.c_uint32 * 3)(*size) for size in (grid, block)]
        if status := _scheduler().launch(self._run_thread, *sizes, ctypes.c_void_p(parameters)):
            raise KernelFault(f"kernel {self.name} {_FAULTS[status]}")


@functools.cache
def _scheduler() -> ctypes.PyDLL:
    return build_library(_read("threads.h") + _read("scheduler.c"))


@functools.cache
def _read(name: str) -> str:
    return Path(__file__).with_name(name).read_text()
