"""Turns a kernel that exists only in this process into bytes for the worker."""

import ctypes
import importlib.machinery
import io
import os
import sys
from typing import Any

import cloudpickle
import numpy as np

from nvlibs_test.core.errors import BadInput


def pickled(kernel: object) -> bytes:
    """Raises BadInput, with the remedy, if the kernel uses something that cannot be sent."""
    module = sys.modules.get(getattr(kernel, "__module__", ""))
    by_value = module is not None and not _worker_can_import(module.__name__)
    if by_value:
        cloudpickle.register_pickle_by_value(module)
    try:
        _Pickler(file := io.BytesIO()).dump(kernel)
    except Exception as error:
        raise BadInput(
            f"the kernel cannot be sent to a worker process ({type(error).__name__}: {error})."
            " Make that object inside the function, or define the kernel in a module that can be"
            " imported. With in_process=True nothing is sent, but a crash ends your program"
        ) from error
    finally:
        if by_value:
            cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()


def _worker_can_import(name: str) -> bool:
    """Not a module that was loaded from a path, as some of pytest's import modes do.

    Its name would give the worker nothing, or another file's function.
    """
    package = name.partition(".")[0]
    spec = importlib.machinery.PathFinder.find_spec(package)
    return spec is not None and spec.origin == getattr(sys.modules.get(package), "__file__", None)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Also sends what a C kernel's glue holds: a ctypes library, its functions and their types."""

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, ctypes.CDLL):
            used = {n: f for n, f in vars(obj).items() if isinstance(f, ctypes._CFuncPtr)}  # type: ignore[attr-defined]
            signatures = {name: (f.argtypes, f.restype) for name, f in used.items()}
            return _load_library, (type(obj), _location(obj), signatures)
        if isinstance(obj, ctypes._CFuncPtr) and (library := _library_of(obj)):  # type: ignore[attr-defined]
            return _find_function, (library, vars(obj)["__name__"], obj.argtypes, obj.restype)
        if isinstance(obj, type) and hasattr(obj, "_ndim_"):  # From numpy.ctypeslib.ndpointer.
            return np.ctypeslib.ndpointer, (obj._dtype_, obj._ndim_, obj._shape_, obj._flags_)  # type: ignore[attr-defined]
        if isinstance(obj, type) and issubclass(obj, ctypes._Pointer) and hasattr(obj, "_type_"):
            return ctypes.POINTER, (obj._type_,)
        if isinstance(obj, type) and issubclass(obj, ctypes.Array) and hasattr(obj, "_length_"):
            return ctypes.ARRAY, (obj._type_, obj._length_)
        return super().reducer_override(obj)


def _location(library: ctypes.CDLL) -> str | None:
    """A bare name is for the loader to search for, and None is the program itself."""
    name = library._name
    return os.path.abspath(name) if name and os.sep in str(name) else name


def _library_of(function: Any) -> ctypes.CDLL | None:
    kept = function._objects or {}  # A function keeps its library alive.
    return next((value for value in kept.values() if isinstance(value, ctypes.CDLL)), None)


def _load_library(kind: type[ctypes.CDLL], name: str | None, signatures: dict[str, Any]) -> Any:
    library = kind(name)
    for function, signature in signatures.items():
        setattr(library, function, _find_function(library, function, *signature))
    return library


def _find_function(library: ctypes.CDLL, name: str, argtypes: Any, restype: Any) -> Any:
    function: Any = library[name]
    function.restype = restype
    if argtypes is not None:
        function.argtypes = argtypes
    return function
