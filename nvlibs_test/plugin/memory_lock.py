"""Lets the workers of one machine share its memory: a large item runs while the others wait."""

import contextlib
import fcntl
import tempfile
from collections.abc import Iterator
from pathlib import Path

from nvlibs_test.checks.engine import CheckEngine
from nvlibs_test.checks.memory import HOST
from nvlibs_test.core.item import Item
from nvlibs_test.core.row import Row
from nvlibs_test.worker.client import WorkerClient

# Our own copies of each tensor, and as many again for a library's scratch memory.
_COPIES = 6
_OUT_OF_MEMORY = ("out of memory", "too big for the")
_QUEUE_BYTE, _MEMORY_BYTE = 0, 1  # The bytes of the file that are locked.


def lock_path(run: str) -> Path:
    return Path(tempfile.gettempdir(), f"nvlibs-test-{run}.lock")


class MemoryLock:
    """`run` names the run, and `workers` is how many of its workers may share this machine."""

    def __init__(self, client: WorkerClient, run: str, workers: int) -> None:
        (free,) = client.run(_free_bytes)
        self._fair_share = free // workers
        self._path = lock_path(run)
        self._file = self._path.open("a+")

    def close(self) -> None:
        self._file.close()
        self._path.unlink(missing_ok=True)

    def check(self, client: WorkerClient, item: Item) -> list[Row]:
        """An item that runs out of memory while others are running is run again alone."""
        tensors = [*item.problem.operands.values(), item.problem.result]
        deaths: dict[str, Row] = {}  # The first try's crashes, which the second must not hide.
        if _COPIES * sum(tensor.nbytes for tensor in tensors) <= self._fair_share:
            with self._locked(fcntl.LOCK_SH):
                rows = client.check(item)
            if not any(
                r.outcome == "unsupported" and r.reason.startswith(_OUT_OF_MEMORY) for r in rows
            ):
                return rows
            deaths = {row.algo: row for row in rows if row.outcome in ("crashed", "timeout")}
        with self._locked(fcntl.LOCK_EX):
            rows = client.check(item)
            client.close()  # Libraries keep their memory until the process ends.
        return list(({row.algo: row for row in rows} | deaths).values())

    @contextlib.contextmanager
    def _locked(self, mode: int) -> Iterator[None]:
        # A worker holds the queue lock while it waits for the memory lock. Otherwise a stream of
        # small items could keep a large one waiting for ever.
        fcntl.lockf(self._file, fcntl.LOCK_EX, 1, _QUEUE_BYTE)
        fcntl.lockf(self._file, mode, 1, _MEMORY_BYTE)
        fcntl.lockf(self._file, fcntl.LOCK_UN, 1, _QUEUE_BYTE)
        try:
            yield
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, _MEMORY_BYTE)


def _free_bytes(engine: CheckEngine) -> Iterator[int]:
    yield min(engine.memory.free_bytes(), HOST.free_bytes())
