"""The real CuPy wheel with no GPU. No result of it is evidence about hardware.

Its arrays live in host memory, and the PTX that the real NVRTC makes of its kernels runs on the
CPU. docs/developing.md has a map of this package.
"""

import importlib
import sys
from importlib.machinery import PathFinder
from pathlib import Path

DEVICE_NAME = "stand-in on host memory (no GPU)"
SITE = Path(__file__).with_name("site")  # On PYTHONPATH, it calls `install` as Python starts.

# While this is false, counting the devices fails as it does on a machine with no driver.
device_visible = True


class _Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name != "cupy" or not (spec := PathFinder.find_spec(name, path)):
            return None
        from tests.support.host_cupy.loader import HostLoader

        spec.loader = HostLoader(name, spec.origin)
        return spec


def is_installed():
    return _Finder in sys.meta_path


def install():
    """Makes `import cupy` give the host CuPy, for the rest of this process. It imports nothing."""
    if is_installed():
        return
    if sys.modules.get("cupy"):
        raise RuntimeError("CuPy was imported before the host CuPy could take its place")
    sys.meta_path.insert(0, _Finder)


def load():
    install()
    return importlib.import_module("cupy")
