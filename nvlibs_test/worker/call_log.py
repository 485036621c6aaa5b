"""Records which call to the back end is under way, so that a crash or a hang is charged to it.

The log is a shared file, since a message for each call would wake the parent a dozen times an item,
and a kernel that runs wild could overwrite shared memory.
"""

import contextlib
import itertools
import json
import os
import signal
import time
from collections.abc import Iterator

# Asks a worker that is between calls for a sign of life. A process with no handler ignores it.
PROBE = signal.SIGURG


class CallLog:
    """The file's first line is the call under way. Between calls it is a rising counter."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._numbers = itertools.count()
        self._in_call = False
        self._seen, self._since = b"", 0.0

    @contextlib.contextmanager
    def watch(self, algorithm: str, seconds: float) -> Iterator[None]:
        self.enter(algorithm, seconds)
        try:
            yield
        except Exception:  # Not SystemExit, which ends the worker and is this call's doing.
            self.leave()
            raise
        self.leave()

    def enter(self, algorithm: str, seconds: float) -> None:
        self._in_call = True
        line = json.dumps([algorithm, seconds, next(self._numbers)])
        os.pwrite(self._descriptor, f"{line}\n".encode(), 0)

    def leave(self) -> None:
        os.pwrite(self._descriptor, f"{next(self._numbers)}\n".encode(), 0)
        self._in_call = False

    def answer_probe(self, *_: object) -> None:
        """The worker's handler of PROBE. Python runs it only if the main thread can go on."""
        if not self._in_call:
            self.leave()

    def algorithm(self) -> str | None:
        """The algorithm whose call is under way, or was when the worker ended."""
        line = self.line()
        return json.loads(line)[0] if _is_call(line) else None

    def check_time(self) -> None:
        """Raises TimeoutError once the logged call has run past its time limit."""
        line, now = self.line(), time.monotonic()
        if line != self._seen:  # It may be half written, so it is parsed only when seen twice.
            self._seen, self._since = line, now
        elif _is_call(line) and now - self._since >= (seconds := json.loads(line)[1]):
            raise TimeoutError(f"the call did not return within {seconds:.4g} seconds")

    def line(self) -> bytes:
        size = os.fstat(self._descriptor).st_size
        return os.pread(self._descriptor, size, 0).partition(b"\n")[0]


class ProbeCounter:
    """Counts the probes that a worker leaves unanswered between calls.

    Our own work there has no time limit, but it always gets back to the interpreter soon. Probes
    are counted, and not seconds, so that a run which was suspended is not taken to have hung.
    """

    def __init__(self, calls: CallLog) -> None:
        self._calls = calls
        self._seen, self._next_probe = b"", time.monotonic() + 1
        self.seconds = 0  # Since the last sign of life.
        self.answers = 0

    def probe_is_due(self) -> bool:
        """True at most once a second, and only for a worker that stood still between calls."""
        if (now := time.monotonic()) < self._next_probe:
            return False
        line, self._next_probe = self._calls.line(), now + 1
        still = line == self._seen and not _is_call(line)
        if self.seconds and not still:
            self.answers += 1
        self._seen, self.seconds = line, self.seconds + 1 if still else 0
        return still


def _is_call(line: bytes) -> bool:
    return line.startswith(b"[")
