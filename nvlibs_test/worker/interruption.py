"""Makes SIGTERM and SIGHUP end a run as Ctrl-C does, and ignores all three while it saves."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator

# `timeout` and CI runners signal a process and then its group, so one request arrives twice.
_REPEAT_SECONDS = 2.0


class Interruption:
    def __init__(self) -> None:
        self.signal_name: str | None = None
        self._ignore_until = 0.0
        self._previous = {
            number: signal.signal(number, self._handle)
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
            # A signal that is ignored, as under nohup, or that has a handler, is left alone.
            if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler)
            and threading.current_thread() is threading.main_thread()
        }

    def close(self) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    @contextlib.contextmanager
    def ignored(self) -> Iterator[None]:
        before, self._ignore_until = self._ignore_until, float("inf")
        try:
            yield
        finally:
            self._ignore_until = before

    def _handle(self, number: int, frame: object) -> None:
        if time.monotonic() >= self._ignore_until:
            self._ignore_until = time.monotonic() + _REPEAT_SECONDS
            self.signal_name = signal.Signals(number).name
            raise KeyboardInterrupt(self.signal_name)
