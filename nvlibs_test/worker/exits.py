"""Makes a kernel's late crash, or its call to exit, show in the exit status of its process."""

import atexit
import ctypes
import os
import threading
import time
from typing import NoReturn

_LINGER_SECONDS = 0.25
_FAILED = 1
_C_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def thread_count() -> int:
    """Counts native threads too, where the system lists them."""
    try:
        return len(os.listdir("/proc/self/task"))
    except OSError:
        return threading.active_count()


def linger(threads_before: int) -> None:
    """Gives threads that outlive the last call a moment, since exiting would hide their crash.

    It cannot wait for them to end, since the threads of a library's pool never do.
    """
    deadline = time.monotonic() + _LINGER_SECONDS
    while thread_count() > threads_before and time.monotonic() < deadline:
        time.sleep(0.01)


class ExitGuard:
    """Until it is closed, `os._exit` and C's `exit` end this process with status 1.

    With no worker, a kernel that calls either would choose the status of the whole run.
    """

    def __init__(self) -> None:
        self._pid: int | None = os.getpid()
        self._stderr = os.dup(2)  # pytest points descriptor 2 elsewhere while an item runs.
        self._real_exit = os._exit
        os._exit = self._exit  # type: ignore[assignment]
        # Not C's atexit, which cannot be undone. The handle lets `close` unregister the callback.
        self._libc, self._handle = ctypes.CDLL(None), ctypes.c_void_p(id(self))
        self._callback = _C_CALLBACK(lambda _: self._fail())
        self._glibc = hasattr(self._libc, "gnu_get_libc_version")  # musl cannot unregister it.
        if self._glibc:
            self._libc["__cxa_atexit"](self._callback, None, self._handle)
        atexit.register(self.close)  # The callback must not outlast the interpreter.

    def close(self) -> None:
        if self._pid is not None:
            self._pid = None
            if os._exit == self._exit:
                os._exit = self._real_exit
            if self._glibc:
                self._libc["__cxa_finalize"](self._handle)
            atexit.unregister(self.close)
            os.close(self._stderr)

    def _exit(self, status: int) -> NoReturn:
        self._fail()
        self._real_exit(status)

    def _fail(self) -> None:
        if os.getpid() == self._pid:  # A forked child may exit as it likes.
            try:
                os.write(self._stderr, b"\nnvlibs-test: the back end ended the process mid-run\n")
            finally:
                self._real_exit(_FAILED)
