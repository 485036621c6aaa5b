"""Starts, watches and ends one worker process. Imports nothing heavy, so that it starts early."""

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

from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.row import NO_ALGORITHM
from nvlibs_test.core.settings import SETUP_SECONDS, Settings
from nvlibs_test.worker.call_log import PROBE, CallLog, ProbeCounter

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
IN_WORKER = "NVLIBS_TEST_WORKER"  # This variable holds the process id of a worker.
_POLL_MILLISECONDS = 50
_EXIT_SECONDS = 2.0
# How long a worker may give no sign of life between calls: by default, and with a short timeout.
_SILENCE_SECONDS, _MIN_SILENCE_SECONDS = 30.0, 10.0
_ANSWERS_AT_EXIT = 2  # A worker that still answers probes after some 5 seconds is killed.
_MAX_OUTPUT_BYTES = 1 << 16
# A fresh interpreter, since CUDA cannot be used after a fork. It searches the parent's path.
_MAIN = (
    "import sys; sys.path[:] = sys.argv[4:];"
    " from nvlibs_test.core.garbage_collection import begin_startup; begin_startup();"
    " from nvlibs_test.worker.server import serve; serve(*map(int, sys.argv[1:4]))"
)
# A small process whose standard input closes when the parent dies. It then kills the worker's
# process group, which includes any children that a kernel started.
_REAPER = "import os, sys; sys.stdin.read(); os.killpg(int(sys.argv[1]), 9)"


class WorkerLost(Exception):
    """The worker died or was killed. `algorithm` is None if no back-end call was under way."""

    def __init__(self, reason: str, algorithm: str | None, timed_out: bool, output: str) -> None:
        super().__init__(reason)
        self.algorithm, self.timed_out, self.output = algorithm, timed_out, output


class WorkerProcess:
    """The process starts in the background. `environment` and `request` wait until it is ready."""

    def __init__(self, settings: Settings) -> None:
        self._connection, theirs = Pipe()
        self._arrivals = select.poll()
        self._arrivals.register(self._connection, select.POLLIN)
        self._log_read = 0
        self.sent_ahead: object = None
        try:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115 (lives as long as the process)
            self._calls_file = tempfile.TemporaryFile()  # noqa: SIM115
            self._calls = CallLog(self._calls_file.fileno())
            self._calls.enter(NO_ALGORITHM, SETUP_SECONDS)
        except OSError as error:
            raise BadInput(f"cannot write the worker's temporary files: {error.strerror}") from None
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
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _REAPER, str(self._process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._backend = settings.backend
        self._patience = max(settings.timeout or _SILENCE_SECONDS, _MIN_SILENCE_SECONDS)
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

    def request(self, message: object, extra_seconds: float = 0.0) -> Iterator[Any]:
        """`extra_seconds` is how long one step of our own work on the request may take."""
        self.environment()  # Reads the worker's first reply, which comes before any other.
        was_sent, self.sent_ahead = self.sent_ahead is not None, None
        return self._exchange(None if was_sent else message, extra_seconds)

    def send_ahead(self, message: object) -> None:
        """Lets an idle worker start on `message`, which must be that of the next `request`."""
        self.sent_ahead = message
        with contextlib.suppress(OSError):  # That request reports the death.
            self._connection.send(message)

    def _exchange(self, message: object, extra_seconds: float = 0.0) -> Iterator[Any]:
        """Sends `message` unless it is None, and yields the replies.

        The worker is killed if the exchange stops before its last reply.
        """
        try:
            if message is not None:
                self._connection.send(message)
            while True:
                kind, value = self._receive(self._patience + extra_seconds)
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
        """Lets an idle worker exit by itself. Raises WorkerLost if that goes wrong."""
        if self.sent_ahead is not None:  # The run has stopped early, and nobody waits for this.
            self.kill()
        if not self.alive:
            return
        self._connection.close()
        try:
            if self._wait_for_exit():
                raise WorkerLost(self._cause_of_death(), None, False, self.new_output())
        except TimeoutError as error:
            raise WorkerLost(str(error), None, True, self.new_output()) from None
        finally:
            self.kill()

    def kill(self) -> None:
        if self.alive:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._reaper.kill()
            self._reaper.communicate()
            self._process.wait()
            self._connection.close()
            self._calls_file.close()
            self._log.close()

    def _receive(self, patience: float) -> tuple[str, Any]:
        probes = ProbeCounter(self._calls)
        while not self._arrivals.poll(_POLL_MILLISECONDS):
            # A child that the kernel forked would keep the pipe open.
            if self._process.poll() is not None and not self._connection.poll():
                raise EOFError
            self._calls.check_time()
            self._probe(probes, patience)
        return self._connection.recv()

    def _wait_for_exit(self) -> int | None:
        """The exit status, or None if the worker is well and only waits for a thread to end."""
        probes = ProbeCounter(self._calls)
        while probes.answers < _ANSWERS_AT_EXIT:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return self._process.wait(_POLL_MILLISECONDS / 1000)
            self._probe(probes, self._patience)
        return None

    def _probe(self, probes: ProbeCounter, patience: float) -> None:
        if probes.probe_is_due():
            if probes.seconds > patience:
                raise TimeoutError(f"the worker gave no sign of life for {patience:.0f} seconds")
            self._process.send_signal(PROBE)

    def _cause_of_death(self) -> str:
        try:
            status = self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            return "the worker began to exit and hung"
        if status >= 0:
            return f"the worker exited with status {status}"
        name = {member.value: member.name for member in signal.Signals}.get(-status, -status)
        return f"the worker died of signal {name} ({signal.strsignal(-status)})"
