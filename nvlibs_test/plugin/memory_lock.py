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

# The harness's own copies of each tensor, and as many again for a library's scratch memory.
_COPIES = 6
_OUT_OF_ROOM = ("out of memory", "too big for the")
_DOOR, _ROOM = 0, 1  # The bytes of the file that are locked.


def lock_path(run: str) -> Path:
    return Path(tempfile.gettempdir(), f"nvlibs-test-{run}.lock")


class MemoryLock:
    """`run` names the run, and `workers` is how many of its workers may share this machine."""

    def __init__(self, checker: WorkerClient, run: str, workers: int) -> None:
        self._checker = checker
        (free,) = checker.run(_free_bytes)
        self._fair_share = free // workers
        self._path = lock_path(run)
        self._file = self._path.open("a+")

    def close(self) -> None:
        self._file.close()
        self._path.unlink(missing_ok=True)

    def check(self, item: Item) -> list[Row]:
        """An item that finds no room beside the others runs again alone."""
        tensors = [*item.problem.operands.values(), item.problem.result]
        deaths: dict[str, Row] = {}  # Of the first try, which the second must not hide.
        if _COPIES * sum(tensor.nbytes for tensor in tensors) <= self._fair_share:
            with self._turn(fcntl.LOCK_SH):
                rows = self._checker.check(item)
            if not any(
                r.outcome == "unsupported" and r.reason.startswith(_OUT_OF_ROOM) for r in rows
            ):
                return rows
            deaths = {row.algo: row for row in rows if row.outcome in ("crashed", "timeout")}
        with self._turn(fcntl.LOCK_EX):
            rows = self._checker.check(item)
            self._checker.close()  # Libraries keep the memory that they have once had.
        return list(({row.algo: row for row in rows} | deaths).values())

    @contextlib.contextmanager
    def _turn(self, mode: int) -> Iterator[None]:
        # Whoever waits for the room holds the door, so small items cannot starve a large one.
        fcntl.lockf(self._file, fcntl.LOCK_EX, 1, _DOOR)
        fcntl.lockf(self._file, mode, 1, _ROOM)
        fcntl.lockf(self._file, fcntl.LOCK_UN, 1, _DOOR)
        try:
            yield
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, _ROOM)


def _free_bytes(engine: CheckEngine) -> Iterator[int]:
    yield min(engine.memory.free_bytes(), HOST.free_bytes())
