"""One life of the worker, seen from outside. Imports nothing heavy, so that it can start early."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from multiprocessing import Pipe
from typing import Any

from nvlibs_test.cases.errors import BadInput
from nvlibs_test.checks.result import NO_ALGORITHM
from nvlibs_test.checks.settings import SETUP_SECONDS, Settings
from nvlibs_test.runner.call_log import CallLog

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_POLL_MILLISECONDS = 50
_EXIT_SECONDS = 2.0
_MAX_OUTPUT_BYTES = 1 << 16
# A fresh interpreter, since CUDA cannot be used after a fork. It searches the parent's path.
_MAIN = (
    "import gc, sys; gc.disable(); sys.path[:] = sys.argv[4:];"
    " from nvlibs_test.runner.worker import serve; serve(*map(int, sys.argv[1:4]))"
)


class WorkerLost(Exception):
    """The worker died or was killed. `algorithm` is None if no back-end call was under way."""

    def __init__(self, reason: str, algorithm: str | None, timed_out: bool, output: str) -> None:
        super().__init__(reason)
        self.algorithm, self.timed_out, self.output = algorithm, timed_out, output


class WorkerProcess:
    """It starts in the background. `environment` and `request` wait for that."""

    def __init__(self, settings: Settings) -> None:
        self._connection, theirs = Pipe()
        self._arrivals = select.poll()
        self._arrivals.register(self._connection, select.POLLIN)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (lives as long as the process)
        self._log_read = 0
        self._calls_file = tempfile.TemporaryFile()  # noqa: SIM115
        self._calls = CallLog(self._calls_file.fileno())
        self._calls.enter(NO_ALGORITHM, SETUP_SECONDS)
        threads = dict.fromkeys(THREAD_VARIABLES, settings.options.get("threads", "1"))
        descriptors = [theirs.fileno(), self._calls_file.fileno()]
        arguments = map(str, [*descriptors, os.getpid(), *sys.path])
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-c", _MAIN, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=descriptors,
                env={**os.environ, **threads},
                start_new_session=True,  # Ctrl-C is for the parent, which then ends this group.
            )
        self._backend = settings.backend
        self._environment: dict[str, Any] | None = None
        with contextlib.suppress(OSError):  # `environment` says why it died.
            self._connection.send(settings)

    def environment(self) -> dict[str, Any]:
        """Raises BadInput if the back end cannot start."""
        if self._environment is None:
            try:
                (self._environment,) = self._exchange(None)
            except WorkerLost as lost:
                raise BadInput(
                    f"back end {self._backend} cannot start: {lost}\n{lost.output}".rstrip()
                ) from None
        return self._environment

    def request(self, message: object) -> Iterator[Any]:
        self.environment()  # The worker's first reply, which must not be taken for this one's.
        return self._exchange(message)

    def _exchange(self, message: object) -> Iterator[Any]:
        """Sends any `message`, and yields the replies. All but a full exchange ends the worker."""
        try:
            if message is not None:
                self._connection.send(message)
            while True:
                kind, value = self._receive()
                if kind == "done":
                    return
                if kind == "refused":
                    raise BadInput(value)
                yield value
        except (EOFError, OSError) as error:
            timed_out = isinstance(error, TimeoutError)
            reason = str(error) if timed_out else self._cause_of_death()
            lost = WorkerLost(reason, self._calls.algorithm(), timed_out, self.new_output())
            self.kill()
            raise lost from None
        except BaseException:
            self.kill()
            raise

    def new_output(self) -> str:
        """The end of what the worker has printed since the last call."""
        size = os.fstat(self._log.fileno()).st_size
        start, self._log_read = max(self._log_read, size - _MAX_OUTPUT_BYTES), size
        return os.pread(self._log.fileno(), size - start, start).decode(errors="replace")

    @property
    def alive(self) -> bool:
        return not self._log.closed

    def close(self) -> None:
        """Lets an idle worker exit by itself, so that its libraries can clean up."""
        self._connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        self.kill()

    def kill(self) -> None:
        if self.alive:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._connection.close()
            self._calls_file.close()
            self._log.close()

    def _receive(self) -> tuple[str, Any]:
        while not self._arrivals.poll(_POLL_MILLISECONDS):
            # A child that the kernel forked would keep the pipe open.
            if self._process.poll() is not None and not self._connection.poll():
                raise EOFError
            self._calls.check_time()
        return self._connection.recv()

    def _cause_of_death(self) -> str:
        try:
            status = self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            return "the worker began to exit and hung"
        if status >= 0:
            return f"the worker exited with status {status}"
        name = {member.value: member.name for member in signal.Signals}.get(-status, -status)
        return f"the worker died of signal {name} ({signal.strsignal(-status)})"
