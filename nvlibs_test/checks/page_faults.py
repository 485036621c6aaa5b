"""Lets a process go on after it has touched a protected page.

Python's own signal handlers run too late for that, so this one is a ctypes callback. When it
returns, the processor tries the access again.
"""

import ctypes
import platform
import signal
import sys
from collections.abc import Callable

#: Whether the structures below are this system's.
SUPPORTED = sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64")

_SEGV, _SA_SIGINFO = int(signal.SIGSEGV), 4


class _SignalInfo(ctypes.Structure):
    _fields_ = (
        ("number", ctypes.c_int),
        ("errno", ctypes.c_int),
        ("code", ctypes.c_int),  # Positive for a fault, and not for a signal that was sent.
        ("address", ctypes.c_size_t),
    )


_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.POINTER(_SignalInfo), ctypes.c_void_p)


class _SignalAction(ctypes.Structure):
    _fields_ = (
        ("handler", _Handler),
        ("mask", ctypes.c_uint64 * 16),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


class FaultTrap:
    """Inside a `with` block, gives the address of each segmentation fault to `resolve`.

    That returns whether the access may be tried again. If not, the fault goes to the handler that
    was there before, and so usually ends the process.
    """

    def __init__(self, resolve: Callable[[int], bool]) -> None:
        self._resolve = resolve
        self._libc = ctypes.PyDLL(None)
        self._callback = _Handler(self._handle)
        self._ours = ctypes.byref(_SignalAction(handler=self._callback, flags=_SA_SIGINFO))
        self._previous = ctypes.byref(_SignalAction())

    def __enter__(self) -> None:
        self._libc.sigaction(_SEGV, self._ours, self._previous)

    def __exit__(self, *exception: object) -> None:
        self._libc.sigaction(_SEGV, self._previous, None)

    def _handle(self, number: int, info: "ctypes._Pointer[_SignalInfo]", context: int) -> None:
        was_sent = info.contents.code <= 0
        if was_sent or not self._resolve(info.contents.address):
            self.__exit__()
            if was_sent:  # A fault comes again by itself.
                self._libc["raise"](number)
