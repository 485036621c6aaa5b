"""Compiles C into a cache on disk that all test processes share."""

import ctypes
import hashlib
import os
import platform
import subprocess
import tempfile
from pathlib import Path

_COMMAND = (
    *("cc", "-O1", "-pipe", "-shared", "-fPIC", "-Werror=implicit-function-declaration"),
    # As in PTX: integers wrap, memory has no type, and a product is fused only where it says so.
    *("-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off", "-fno-math-errno"),
    # Linking is quicker without libc and libm, which Python has loaded already.
    *("-nostdlib", "-xc", "-", "-lgcc"),
)


def cache_folder() -> Path:
    if chosen := os.environ.get("HOST_CUPY_CACHE"):
        return Path(chosen).absolute()
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return root / "nvlibs-test/host-cupy"


def build_library(source: str) -> ctypes.PyDLL:
    """The library, compiled unless it is in the cache. Its functions run with the GIL held."""
    key = hashlib.sha256("\0".join([platform.machine(), *_COMMAND, source]).encode())
    path = cache_folder() / f"{key.hexdigest()[:32]}.so"
    if not path.exists():
        _compile(source, path)
    return ctypes.PyDLL(str(path))


def _compile(source: str, path: Path) -> None:
    """The file gets its name only once it is whole, so processes may race to make it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        output = Path(folder, path.name)
        command = [*_COMMAND, "-o", output]
        done = subprocess.run(command, input=source, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"the host CuPy's C does not compile:\n{done.stderr}")
        output.replace(path)
