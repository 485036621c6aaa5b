"""Imports the CuPy wheel with everything that would reach a GPU replaced."""

import contextlib
import ctypes
import os
import runpy
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path

from tests.support.host_cupy import cufft
from tests.support.host_cupy.build import cache_folder
from tests.support.host_cupy.redirect import redirect, refusal

CUPY_RELEASE = "14.2"  # The host CuPy relies on internals, which any other release may change.
DIRTY_BYTE = 0xFE


class HostLoader(SourceFileLoader):
    """Loads cupy/__init__.py."""

    def exec_module(self, module):
        check_version(runpy.run_path(str(Path(self.path).with_name("_version.py")))["__version__"])
        _replace_cuda()
        with _settings():
            super().exec_module(module)
        _adjust(module)


def check_version(version):
    if not version.startswith(f"{CUPY_RELEASE}."):
        raise ImportError(
            f"the host CuPy was written for CuPy {CUPY_RELEASE}, but {version} is installed."
            " `make test-all` installs the right one"
        )


def _replace_cuda():
    """Must come before CuPy's own modules, which keep the function pointers that they find."""
    from cupy_backends.cuda import libs
    from cupy_backends.cuda.api import driver as cuda_driver
    from cupy_backends.cuda.api import runtime as cuda_runtime

    from tests.support.host_cupy import cublas, driver, runtime

    redirect(cuda_runtime, runtime.calls(), runtime.KEEP)
    redirect(cuda_driver, driver.calls(), driver.KEEP)
    libs.cublas = sys.modules[f"{libs.__name__}.cublas"] = cublas


@contextlib.contextmanager
def _settings():
    """CuPy reads these on import. They are then undone, as a child may want the real CuPy."""
    settings = {
        "CUPY_ACCELERATORS": "",  # CUB and cuTENSOR come as machine code for a GPU.
        "CUPY_CACHE_DIR": str(cache_folder() / "ptx"),
        "CUPY_COMPILE_WITH_PTX": "1",
        "CUPY_NVRTC_USE_PCH": "1",  # Precompiled headers halve NVRTC's time.
    }
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(before)


def _adjust(cupy):
    """Replaces what is Python, and so can wait until CuPy is imported."""
    cufft.replace_transforms(cupy)
    # Thrust is linked into the wheel with its own CUDA runtime, which would reach a real driver.
    for name in ("sort", "argsort", "lexsort"):
        setattr(cupy.cuda.thrust, name, refusal(f"thrust.{name}"))
    pool = cupy.get_default_memory_pool()

    def allocate_dirty(size):
        """Code that counts on new memory being zero must fail every time, not by chance."""
        memory = pool.malloc(size)
        ctypes.memset(memory.ptr, DIRTY_BYTE, size)
        return memory

    cupy.cuda.set_allocator(allocate_dirty)
