"""Standard output that may be full or closed."""

import contextlib
import errno
import os
from collections.abc import Iterator
from typing import Any, TextIO


class GuardedStream:
    """Records a failed write and drops its text, so that the run can finish and save its files.

    `stream` is None if the process was started with it closed.
    """

    def __init__(self, stream: TextIO | None, *, stop_at_broken_pipe: bool = False) -> None:
        self.stream: Any = stream
        self.error: OSError | None = None
        self._stop_at_broken_pipe = stop_at_broken_pipe

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> int:
        if self.stream is None:
            self.error = OSError(errno.EBADF, os.strerror(errno.EBADF))
        else:
            with self._guarded():
                self.stream.write(text)
        return len(text)

    def flush(self) -> None:
        if self.stream is not None:
            with self._guarded():
                self.stream.flush()

    def failure(self) -> str | None:
        """Flushes, and says why some of the output was lost, if it was."""
        with contextlib.suppress(BrokenPipeError):
            self.flush()
        return f"cannot write standard output: {self.error.strerror}" if self.error else None

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error = self.error or error
            # What is left in the buffer would fail again as Python exits.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.stream.fileno())
            self.stream.flush()
            if self._stop_at_broken_pipe and isinstance(error, BrokenPipeError):
                raise
