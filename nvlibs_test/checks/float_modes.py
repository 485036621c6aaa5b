"""Keeps a library's floating-point modes away from our own arithmetic.

A library can tell the processor to flush subnormal numbers to zero, or to round in one direction.
The setting stays with the thread, where it would spoil the data, the reference and the comparison.
"""

import contextlib
import ctypes
import sys
from collections.abc import Iterator

from nvlibs_test.core.row import CheckFailed

_C = ctypes.PyDLL(None)
_DEFAULT_ENVIRONMENT = ctypes.c_void_p(-1)  # FE_DFL_ENV in glibc and musl.
_ENVIRONMENT_BYTES = 64  # More than a fenv_t takes.
_SMALLEST_NORMAL = sys.float_info.min


class FloatModes:
    """Our code runs under the default modes, and a library under those that it chose."""

    def __init__(self) -> None:
        self._chosen: ctypes.Array[ctypes.c_char] | None = None
        #: The failure of the last kernel call, if that left the modes changed.
        self.leak: CheckFailed | None = None

    @contextlib.contextmanager
    def setting_up(self) -> Iterator[None]:
        """For loading a library or preparing a kernel. Modes that this sets are its choice."""
        self._enter()
        try:
            yield
        finally:
            self._chosen = None
            if _departures():
                self._chosen = ctypes.create_string_buffer(_ENVIRONMENT_BYTES)
                _C.fegetenv(self._chosen)
                _C.fesetenv(_DEFAULT_ENVIRONMENT)

    @contextlib.contextmanager
    def calling(self) -> Iterator[None]:
        """For a kernel call, which must add nothing to the modes that it was called under."""
        self._enter()
        before, self.leak = _departures(), None
        try:
            yield
        finally:
            if after := _departures():
                _C.fesetenv(_DEFAULT_ENVIRONMENT)
            if added := [mode for mode in after if mode not in before]:
                reason = f"the kernel left its caller's thread {' and '.join(added)}"
                self.leak = CheckFailed("float_modes", reason)

    def _enter(self) -> None:
        if self._chosen:
            _C.fesetenv(self._chosen)


def _departures() -> list[str]:
    """How this thread's arithmetic differs from the default."""
    found = {
        "flushing subnormal numbers to zero": _SMALLEST_NORMAL / 2 * 2 != _SMALLEST_NORMAL,
        "rounding otherwise than to nearest": _C.fegetround() != 0,
    }
    return [mode for mode, is_set in found.items() if is_set]
