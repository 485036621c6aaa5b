"""The process in which kernels run. `client` starts it and reads its messages.

A request is a function of the engine and its arguments; the function yields what to send back.
"""

import contextlib
import ctypes
import faulthandler
import os
import resource
import signal
import sys
from multiprocessing.connection import Connection

from nvlibs_test.checks.engine import CheckEngine
from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.garbage_collection import end_startup
from nvlibs_test.worker.call_log import PROBE, CallLog
from nvlibs_test.worker.exits import linger, thread_count
from nvlibs_test.worker.process import IN_WORKER

_PR_SET_PDEATHSIG = 1


def serve(descriptor: int, calls_descriptor: int, parent: int) -> None:
    die_with(parent)
    os.environ[IN_WORKER] = str(os.getpid())
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    faulthandler.enable()
    os.set_inheritable(descriptor, False)
    os.set_inheritable(calls_descriptor, False)
    connection, calls = Connection(descriptor), CallLog(calls_descriptor)
    threads = thread_count()

    try:
        engine = CheckEngine(connection.recv(), watch=calls.watch)
    except BadInput as error:
        connection.send(("refused", str(error)))
        return
    end_startup()
    calls.leave()
    idle = calls.line()
    signal.signal(PROBE, calls.answer_probe)
    connection.send(("value", engine.environment))
    connection.send(("done", None))
    with contextlib.suppress(EOFError):
        while True:
            task, arguments = connection.recv()
            try:
                for value in task(engine, *arguments):
                    connection.send(("value", value))
            except BadInput as error:
                connection.send(("refused", str(error)))
            else:
                connection.send(("done", None))
    if calls.line() != idle:  # The back end was called.
        linger(threads)


def die_with(parent: int) -> None:
    """Even a kernel that hangs must not outlive a pytest that was killed."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        sys.exit()
