"""Finds libcudnn 9 and loads all of it from one folder.

libcudnn.so.9 only passes calls on to sub-libraries, which it opens by name when first needed. The
system's loader searches LD_LIBRARY_PATH for them before it looks beside libcudnn.so.9. It does not
search for a name that is loaded already, so loading them by path keeps another cuDNN out.
"""

import contextlib
import ctypes
import importlib.util
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from nvlibs_test.core.backend import Unavailable

_SONAME = "libcudnn.so.9"
_GRAPH = "libcudnn_graph.so.9"
# The sub-libraries that the back ends reach in every release, each after those that it links to.
_SUB_LIBRARIES = (
    _GRAPH,
    "libcudnn_ops.so.9",
    "libcudnn_cnn.so.9",
    "libcudnn_heuristic.so.9",
    "libcudnn_engines_precompiled.so.9",
    "libcudnn_engines_runtime_compiled.so.9",
)
_RTLD_DI_LINKMAP = 2


class NoCudnn(Unavailable):
    """Neither a wheel nor the system has a cuDNN 9."""


@dataclass(frozen=True)
class Cudnn:
    """A loaded cuDNN 9."""

    dll: ctypes.CDLL
    path: Path
    release: tuple[int, int, int]
    cuda_version: int  # That it was built for: 1000 * major + 10 * minor.

    @property
    def version(self) -> str:
        return ".".join(map(str, self.release))

    @property
    def cuda_major(self) -> int:
        return self.cuda_version // 1000


class _LinkMap(ctypes.Structure):
    """The head of glibc's record of a loaded library."""

    _fields_ = (("address", ctypes.c_void_p), ("path", ctypes.c_char_p))


def load_cudnn(option: str = "") -> Cudnn:
    """The file that `option` names; by default the wheel's, or else the system's."""
    if option and not Path(option).is_file():
        raise Unavailable(f"option library names no file: {option}")
    path = Path(option).absolute() if option else _installed_cudnn()
    try:
        folder = _sub_library_folder(path)
        if folder:
            for name in _sub_library_names(folder):
                if (folder / name).exists():
                    ctypes.CDLL(str(folder / name))
        dll = ctypes.CDLL(str(path))
        dll.cudnnGetVersion.restype = dll.cudnnGetCudartVersion.restype = ctypes.c_size_t
    except (OSError, AttributeError) as error:
        raise Unavailable(f"cannot load cuDNN: {error}") from error
    number = dll.cudnnGetVersion()
    if number // 10000 != 9:  # Other major versions number their statuses differently.
        raise Unavailable(f"{path} is version {number}, not cuDNN 9")
    cudnn = Cudnn(dll, path, (9, number // 100 % 100, number % 100), dll.cudnnGetCudartVersion())
    if folder:
        _require_unmixed(cudnn, folder)
    return cudnn


def load_dependencies(cudnn: Cudnn) -> None:
    """Loads cuBLASLt, since cuDNN aborts the process when it first needs that and finds none."""
    cuda = cudnn.cuda_major

    def load(soname: str, package: str) -> None:
        # A cuDNN wheel from another environment has its dependencies there.
        roots = (cudnn.path.parent.parent.parent, *_wheel_roots())
        files = (root / name / "lib" / soname for root in roots for name in (f"cu{cuda}", package))
        ctypes.CDLL(next((str(file) for file in files if file.is_file()), soname))

    try:
        load(f"libcublasLt.so.{cuda}", "cublas")
    except OSError as error:
        wheel = f"'nvidia-cublas=={cuda}.*'" if cuda >= 13 else f"nvidia-cublas-cu{cuda}"
        raise Unavailable(f"cuDNN needs cuBLAS: {error}; pip install {wheel}") from error
    with contextlib.suppress(OSError):  # Only the engines compiled at run time need it.
        load(f"libnvrtc.so.{cuda}", "cuda_nvrtc")


def wheel_folder() -> Path | None:
    """Where a cuDNN wheel of any version has its libraries. All of them use the same folder."""
    folders = (root / "cudnn" / "lib" for root in _wheel_roots())
    return next((folder for folder in folders if any(folder.glob("libcudnn.so*"))), None)


def _wheel_roots() -> Iterator[Path]:
    spec = importlib.util.find_spec("nvidia")
    return map(Path, (spec and spec.submodule_search_locations) or ())


def _installed_cudnn() -> Path:
    folder = wheel_folder()
    if folder and (folder / _SONAME).is_file():
        return _system_copy_of_wheel(folder) or folder / _SONAME
    if path := _ask_loader(_SONAME):
        return path
    raise NoCudnn(f"cannot load cuDNN: neither a wheel nor the system has {_SONAME}")


def _system_copy_of_wheel(folder: Path) -> Path | None:
    """The system's libcudnn, if it is the very release that the wheel in `folder` holds.

    cuDNN asks first for names such as libcudnn_graph.so.9.19.0, which a system installation has
    and a wheel has not. That copy would run whatever we load, so it is the one to name.
    """
    header = folder.parent / "include" / "cudnn_version.h"
    if not header.is_file():
        return None
    numbers = re.findall(r"#define CUDNN_(?:MINOR|PATCHLEVEL) (\d+)", header.read_text())
    graph = _search(".".join([_GRAPH, *numbers]), folder)
    if graph and graph.with_name(_SONAME).is_file():
        return graph.with_name(_SONAME)
    return None


def _sub_library_folder(path: Path) -> Path | None:
    """None for a library that has no sub-libraries."""
    for folder in (path.parent, path.resolve().parent):
        if (folder / _GRAPH).is_file():
            return folder
    if b"libcudnn_graph.so" in path.read_bytes():
        raise Unavailable(
            f"{path} has no {_GRAPH} beside it, and would run whichever cuDNN it finds on"
            " LD_LIBRARY_PATH or in the system; keep all of cuDNN's libraries in one folder"
        )
    return None


def _sub_library_names(folder: Path) -> list[str]:
    present = sorted(file.name for file in folder.glob("libcudnn_*.so.9"))
    return list(dict.fromkeys([*_SUB_LIBRARIES, *present]))


def _require_unmixed(cudnn: Cudnn, folder: Path) -> None:
    """Looks for each sub-library under the names that cuDNN tries, in its order."""
    _, minor, patch = cudnn.release
    for name in _sub_library_names(folder):
        own = folder / name
        found = (
            _search(f"{name}.{minor}.{patch}", folder)
            or _search(f"{name}.{minor}", folder)
            or (_ask_loader(name) if own.exists() else _search(name, folder))
        )
        if found and not (own.exists() and found.samefile(own)):
            raise Unavailable(
                f"{cudnn.path} would run {found}, which belongs to another cuDNN. Take"
                f" {found.parent} off LD_LIBRARY_PATH if it is there, or test that cuDNN with"
                f" option library={found.with_name(_SONAME)}"
            )


def _search(name: str, folder: Path) -> Path | None:
    """The file that a cuDNN in `folder` gets when it opens `name`, which is not loaded yet."""
    variable = os.environ.get("LD_LIBRARY_PATH")
    for place in (*(re.split("[:;]", variable) if variable else ()), folder):
        if os.path.isfile(file := Path(place, name)):
            return file.absolute()
    return _ask_loader(name)


def _ask_loader(name: str) -> Path | None:
    """Loads a library by its bare name, and returns the file that the system's loader chose."""
    try:
        handle = ctypes.c_void_p(ctypes.CDLL(name)._handle)
    except OSError:
        return None
    record = ctypes.POINTER(_LinkMap)()
    ctypes.CDLL("libdl.so.2").dlinfo(handle, _RTLD_DI_LINKMAP, ctypes.byref(record))
    return Path(os.fsdecode(record.contents.path)).absolute()
