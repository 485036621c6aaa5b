"""Compiles conv.cu with nvcc, into a cache that is keyed by everything that goes in."""

import fcntl
import hashlib
import importlib.util
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from nvlibs_test.core.backend import KernelError, Unavailable

_SOURCE = Path(__file__).with_name("conv.cu")
_FLAGS = ("-std=c++17", "-O2", "--expt-relaxed-constexpr", "-shared", "-Xcompiler=-fPIC")
_NVCC_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN")
_MAX_ERROR_CHARACTERS = 2000


class Compiler:
    """Raises Unavailable if the headers, nvcc or the cache are missing. Empty paths are found."""

    def __init__(self, architecture: str, include: str, nvcc: str, cache: str) -> None:
        self.architecture = architecture
        self.include = Path(include).absolute() if include else _wheel_headers()
        self.version = _cutlass_version(self.include)
        self.nvcc = find_nvcc(nvcc)
        banner = subprocess.check_output([self.nvcc, "--version"], text=True)
        self.nvcc_version = "".join(re.findall(r", V([\d.]+)", banner))
        root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self._cache = Path(cache).absolute() if cache else root / "nvlibs-test/cutlass"
        try:
            self._cache.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Unavailable(f"cannot make its cache: {error}; give option cache=DIR") from None
        self._inputs = hashlib.sha256(repr([banner, *map(os.getenv, _NVCC_VARIABLES)]).encode())
        for path in (_SOURCE, *sorted(self.include.rglob("*.[hi]*"))):
            self._inputs.update(path.name.encode() + path.read_bytes())

    def build(self, macros: Mapping[str, object]) -> Path:
        """The shared library, compiled unless it is in the cache. Raises KernelError."""
        flags = [*_FLAGS, f"-arch={self.architecture}", *(f"-D{k}={v}" for k, v in macros.items())]
        key = self._inputs.copy()
        key.update(repr(flags).encode())
        library = self._cache / f"{key.hexdigest()[:32]}.so"
        if not library.exists():
            with library.with_suffix(".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)  # Parallel workers wait for one compilation.
                if not library.exists():
                    self._compile(flags, library)
        return library

    def _compile(self, flags: list[str], library: Path) -> None:
        draft = library.with_suffix(".tmp")
        # The wheel's nvcc looks for its runtime in lib64, but the wheels put it in lib.
        paths = [f"-I{self.include}", f"-L{self.nvcc.parents[1] / 'lib'}"]
        done = subprocess.run(
            [self.nvcc, *flags, *paths, _SOURCE, "-o", draft],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        if done.returncode:
            raise KernelError(f"nvcc failed: {done.stdout.strip()[:_MAX_ERROR_CHARACTERS]}")
        draft.replace(library)


def find_nvcc(given: str = "") -> Path:
    """On PATH, or else in the toolkit, or else in NVIDIA's wheel."""
    wheels = importlib.util.find_spec("nvidia")
    folders = [
        *os.get_exec_path(),
        f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin",
        *(f"{root}/cu13/bin" for root in (wheels and wheels.submodule_search_locations) or ()),
    ]
    if found := shutil.which(given or "nvcc", path=os.pathsep.join(folders)):
        return Path(found).absolute()
    raise Unavailable(
        f"option nvcc names no program: {given}"
        if given
        else "there is no nvcc; install the CUDA toolkit or the cutlass extra, or give option"
        " nvcc=PATH"
    )


def _wheel_headers() -> Path:
    spec = importlib.util.find_spec("cutlass_library")  # Importing it would need much more.
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("No module named 'cutlass_library'")
    return Path(spec.origin).parent / "source/include"


def _cutlass_version(include: Path) -> str:
    header = include / "cutlass/version.h"
    if not header.is_file():
        raise Unavailable(f"there is no {header}; option include names CUTLASS's include folder")
    return ".".join(re.findall(r"define CUTLASS_(?:MAJOR|MINOR|PATCH) (\d+)", header.read_text()))
