"""Finds and starts the back end that a name stands for."""

import contextlib
import ctypes
import importlib
import importlib.metadata
import importlib.util
import inspect
import os
import pickle
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from nvlibs_test.backends.cudnn import extras
from nvlibs_test.backends.cudnn.driver import find_gpu
from nvlibs_test.backends.cudnn.loading import wheel_folder
from nvlibs_test.backends.own.call_function import FunctionBackend
from nvlibs_test.backends.own.declared import DeclaredBackend
from nvlibs_test.backends.own.decorator import declaration_of
from nvlibs_test.core.backend import Backend, Unavailable
from nvlibs_test.core.errors import BadInput, near_miss
from nvlibs_test.core.settings import Settings

ENTRY_POINT_GROUP = "nvlibs_test.backends"
# Name: the class, and the extra that installs what it imports.
BUILT_IN = {
    "numpy": ("nvlibs_test.backends.numpy.backend:NumpyBackend", None),
    "cudnn": ("nvlibs_test.backends.cudnn.legacy:CudnnBackend", "cupy"),
    "cudnn-graph": ("nvlibs_test.backends.cudnn.graph:CudnnGraphBackend", "cupy"),
    "cupy": ("nvlibs_test.backends.cupy:CupyBackend", "cupy"),
    "cutlass": ("nvlibs_test.backends.cutlass.backend:CutlassBackend", "cutlass"),
    "torch": ("nvlibs_test.backends.torch.backend:TorchBackend", "torch"),
    "onnxruntime": ("nvlibs_test.backends.onnxruntime:OnnxRuntimeBackend", "onnxruntime"),
    "openvino": ("nvlibs_test.backends.openvino:OpenVinoBackend", "openvino"),
    "jax": ("nvlibs_test.backends.jax:JaxBackend", "jax"),
    "paddle": ("nvlibs_test.backends.paddle:PaddleBackend", "paddle"),
    "litert": ("nvlibs_test.backends.litert:LiteRtBackend", "litert"),
    "megengine": ("nvlibs_test.backends.megengine:MegEngineBackend", "megengine"),
    "opencl": ("nvlibs_test.backends.opencl.backend:OpenclBackend", "opencl"),
}
_CUPY_WITHOUT_CUDNN = ("cupy", "cutlass")  # The cuDNN back ends check the driver themselves.
_COMPILED_FILE = re.compile(r"\.(so(\.\d+)*|dll|dylib|o|c|cc|cpp|cu|cubin|ptx)$")
_NVIDIA_VENDOR_ID = "0x10de"
_PCI_DISPLAY_CLASS = "0x03"


def has_nvidia_gpu(root: Path = Path("/")) -> bool:
    """Whether there is an NVIDIA device or driver, working or not."""
    if (root / "proc/driver/nvidia").exists() or any(root.glob("dev/nvidia*")):
        return True
    for device in root.glob("sys/bus/pci/devices/*"):
        with contextlib.suppress(OSError):
            vendor, kind = ((device / name).read_text() for name in ("vendor", "class"))
            if vendor.strip() == _NVIDIA_VENDOR_ID and kind.startswith(_PCI_DISPLAY_CLASS):
                return True
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def resolve_auto(name: str) -> str:
    if name != "auto":
        return name
    return "cudnn" if has_nvidia_gpu() else "numpy"


def known_backends() -> dict[str, str]:
    """The `module:object` of every built-in and registered name."""
    targets = {name: target for name, (target, _) in BUILT_IN.items()}
    for point in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        targets.setdefault(point.name, point.value)
    return targets


def source_files(name: str) -> list[str]:
    """The file of a `file.py:object` back end, or none."""
    source = name.rpartition(":")[0]
    return [source] if source.endswith(".py") else []


def input_files(name: str, options: Mapping[str, str]) -> list[str]:
    """What a back end may read, as far as flags tell: its file, and any that an option names."""
    return [*source_files(name), *filter(os.path.isfile, options.values())]


def backend_for(settings: Settings) -> Backend:
    """The back end that `settings` name or hold. Raises BadInput with the cause."""
    if settings.pickled_backend is None:
        return start_backend(settings.backend, settings.options, settings.cuda_device)
    with explained(settings.backend):
        found = pickle.loads(settings.pickled_backend)
        return as_backend(found, settings.options, settings.cuda_device)


def start_backend(name: str, options: Mapping[str, str], cuda_device: int = 0) -> Backend:
    """Imports and constructs a back end, or raises BadInput with the cause."""
    with explained(name):
        if name in _CUPY_WITHOUT_CUDNN and (gpu := find_gpu(cuda_device)):
            extras.require_cupy_runs(gpu)
        return as_backend(_import_object(name), options, cuda_device)


def as_backend(found: object, options: Mapping[str, str], cuda_device: int) -> Backend:
    """Takes a Backend, a subclass of it, or a function. Raises Unavailable."""
    if isinstance(found, type) and issubclass(found, Backend):
        return found(**_arguments(found, options, cuda_device))
    _arguments(Backend, options, cuda_device)  # Only a class has options.
    if isinstance(found, Backend):
        return found
    if isinstance(found, type) or not callable(found):
        raise Unavailable("it is neither a function nor a subclass of nvlibs_test.Backend")
    if declaration := declaration_of(found):
        return DeclaredBackend(declaration, cuda_device)
    return FunctionBackend(found)


@contextlib.contextmanager
def explained(name: str) -> Iterator[None]:
    """Turns whatever stops back end `name` from starting into BadInput."""
    try:
        yield
    except (Exception, SystemExit) as error:
        cause = str(error) if isinstance(error, Unavailable) else f"{type(error).__name__}: {error}"
        extra = BUILT_IN.get(name, (None, None))[1]
        if extra and isinstance(error, ImportError):
            cause += f"; {_install_advice(extra)}"
        raise BadInput(f"back end {name} cannot start: {cause}") from error


def _install_advice(extra: str) -> str:
    """Never advises a command that would replace the cuDNN wheel of this environment."""
    if extra == "cupy":  # It has a variant for each CUDA, with cuDNN and without.
        return extras.install_advice(find_gpu(), extras.find_cudnn())
    if extra == "torch" and wheel_folder():
        return "torch brings a cuDNN of its own, so install the torch extra in a new environment"
    return extras.how_to_install(extra)


def _import_object(name: str) -> object:
    if name in BUILT_IN:
        name = BUILT_IN[name][0]
    elif ":" not in name:
        targets = known_backends()
        if name not in targets:
            raise Unavailable(
                f"no back end has that name; {near_miss(name, targets)}"
                " (Your own is file.py:object or module:object.)"
            )
        name = targets[name]
    source, _, attribute = name.rpartition(":")
    if _COMPILED_FILE.search(source) and not _is_module(source):
        raise Unavailable(
            f"{source} is not Python. Load it with ctypes or CuPy in a small file.py, call it from"
            " a function that has @nvlibs_test.kernel, and name that as file.py:function."
            " docs/own-kernel.md has examples for C and CUDA"
        )
    if source_files(name):
        module = _import_file(Path(source))
    else:
        sys.path.append(str(Path.cwd()))
        module = importlib.import_module(source)
    if not hasattr(module, attribute):
        public = [name for name in vars(module) if not name.startswith("_")]
        raise Unavailable(f"{source} has no {attribute}; {near_miss(attribute, public)}")
    return getattr(module, attribute)


def _is_module(name: str) -> bool:
    """A package may have a module called `c` or `cu`."""
    try:
        return not os.path.exists(name) and importlib.util.find_spec(name) is not None
    except (ImportError, ValueError):
        return False


def _import_file(path: Path) -> object:
    # Under a name of our own, because the user's file may be called torch.py.
    spec = importlib.util.spec_from_file_location(f"nvlibs_test_user_{path.stem}", path)
    if spec is None or spec.loader is None or not path.is_file():
        raise Unavailable(f"there is no file {path}")
    sys.path.append(str(path.resolve().parent))  # So that it can import its neighbours.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _arguments(cls: type, options: Mapping[str, str], cuda_device: int) -> dict[str, Any]:
    parameters = inspect.signature(cls).parameters
    open_ended = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    arguments: dict[str, Any] = {"cuda_device": cuda_device} if "cuda_device" in parameters else {}
    for key, text in options.items():
        if key in parameters:
            arguments[key] = _convert(key, text, parameters[key].default)
        elif open_ended:
            arguments[key] = text
        elif key != "threads":  # The worker applies that one to every back end.
            known = {"threads", *parameters} - {"cuda_device"}
            raise Unavailable(f"it has no option {key}; {near_miss(key, sorted(known))}")
    return arguments


def _convert(key: str, text: str, default: object) -> object:
    try:
        if isinstance(default, bool):
            return {"true": True, "1": True, "false": False, "0": False}[text.lower()]
        return type(default)(text) if isinstance(default, int | float) else text
    except (KeyError, ValueError):
        raise Unavailable(f"option {key} must be {type(default).__name__}, not {text!r}") from None
