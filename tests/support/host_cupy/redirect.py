"""Replaces the functions of a Cython module, for Python and for other Cython modules.

CuPy's compiled modules reach CUDA through C function pointers, which they copy on import from the
capsules in `__pyx_capi__` of the runtime and driver modules. Each capsule is pointed at a small C
function that calls ours. A ctypes callback would not do, because it swallows exceptions.
"""

import ctypes
from collections.abc import Callable, Collection, Mapping
from types import ModuleType

from tests.support.host_cupy.build import build_library

_PRELUDE = """
typedef __SIZE_TYPE__ size_t;
typedef __INTPTR_TYPE__ intptr_t;
typedef __UINTMAX_TYPE__ uintmax_t;
typedef struct PyObject PyObject;
PyObject *PyObject_CallFunction(PyObject *, const char *, ...);
long long PyLong_AsLongLong(PyObject *);
double PyFloat_AsDouble(PyObject *);
void Py_DecRef(PyObject *);
"""
# How Py_BuildValue spells each C type of an argument.
_FORMATS = {"PyObject *": "O", "int": "i", "unsigned int": "I", "size_t": "k", "intptr_t": "l"}
# For each type of number returned, the value that makes Cython's callers look for an exception.
_ERROR_VALUES = {
    "int": -1,
    "unsigned int": 0,
    "size_t": -1,
    "intptr_t": 0,
    "uintmax_t": 0,
    "float": 0,
}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_set_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
    ("PyCapsule_SetPointer", ctypes.pythonapi)
)


class UnknownCall(NotImplementedError):
    """A CUDA call that the host CuPy was not written for."""

    def __init__(self, name: str) -> None:
        super().__init__(f"the host CuPy has no {name}. Its calls are in tests/support/host_cupy")


def redirect(module: ModuleType, calls: Mapping[str, Callable], keep: Collection[str]) -> None:
    """Puts `calls` in the module. Its other functions raise UnknownCall, except those in `keep`."""
    capsules = module.__pyx_capi__
    # A capsule's name is its C type, so those of functions have parentheses and variables' do not.
    signatures = {name: _capsule_name(capsule).decode() for name, capsule in capsules.items()}
    exported = {name for name, signature in signatures.items() if "(" in signature}
    in_python = {name for name, value in vars(module).items() if _is_function_of(module, value)}
    if missing := calls.keys() - exported:
        raise ImportError(f"{module.__name__} does not export {', '.join(sorted(missing))}")

    handlers = {
        name: calls.get(name) or refusal(f"{module.__name__}.{name}")
        for name in (exported | in_python) - set(keep)
    }
    for name in in_python & handlers.keys():
        setattr(module, name, handlers[name])

    in_c = sorted(exported & handlers.keys())
    forwarders = (_forwarder(name, signatures[name], name in calls) for name in in_c)
    library = build_library(_PRELUDE + "".join(forwarders))
    for name in in_c:
        handler = ctypes.py_object(handlers[name])
        ctypes.pythonapi.Py_IncRef(handler)  # CuPy frees memory until the process ends.
        ctypes.py_object.in_dll(library, f"handler_{name}").value = handler.value
        _set_capsule(capsules[name], library[f"forward_{name}"])


def _is_function_of(module: ModuleType, value: object) -> bool:
    is_function = callable(value) and not isinstance(value, type)
    return is_function and getattr(value, "__module__", None) == module.__name__


def refusal(name: str) -> Callable:
    """A function that raises UnknownCall."""

    def refuse(*arguments, **keywords):
        raise UnknownCall(name)

    return refuse


def _forwarder(name: str, signature: str, passes_arguments: bool) -> str:
    """A C function with that signature, such as `intptr_t (size_t)`, that calls `handler_NAME`."""
    result, _, listed = (part.strip() for part in signature.removesuffix(")").partition("("))
    types = listed.split(", ") if passes_arguments else []
    types = [text for text in types if text not in ("void", "int __pyx_skip_dispatch")]
    parameters = ", ".join(f"{text} a{i}" for i, text in enumerate(types)) or "void"
    formats = "".join(_FORMATS[text] for text in types)
    arguments = "".join(f", a{i}" for i in range(len(types)))
    call = f'PyObject_CallFunction(handler_{name}, "({formats})"{arguments})'
    if result.endswith("*"):  # A Python object, or null with an exception.
        result, body = "PyObject *", f"return {call};"
    else:
        unbox = "PyFloat_AsDouble" if result == "float" else "PyLong_AsLongLong"
        body = f"""
            PyObject *boxed = {call};
            if (!boxed) return {_ERROR_VALUES[result]};
            {result} value = {unbox}(boxed);
            Py_DecRef(boxed);
            return value;"""
    return f"PyObject *handler_{name};\n{result} forward_{name}({parameters}) {{ {body} }}\n"
