"""Checks items in a worker process, and starts another whenever a kernel takes one down."""

import dataclasses
import sys
from collections.abc import Callable, Iterator
from typing import Any

from nvlibs_test.backends.registry import resolve_auto
from nvlibs_test.checks.engine import CheckEngine
from nvlibs_test.core.backend import Backend
from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.item import Item, cost
from nvlibs_test.core.row import FAILURES, NO_ALGORITHM, Row
from nvlibs_test.core.settings import Settings
from nvlibs_test.worker.exits import ExitGuard, linger, thread_count
from nvlibs_test.worker.process import WorkerLost, WorkerProcess

_MULTIPLY_ADDS_PER_SECOND = 2e7  # Far below the speed of our data, reference and comparison.


class WorkerClient:
    """Use it as a context manager. Raises BadInput if the back end cannot start.

    `worker` is one that is already starting with these settings. `backend` is one that has
    started in this process, for `settings.in_process`.
    """

    def __init__(
        self,
        settings: Settings,
        worker: WorkerProcess | None = None,
        backend: Backend | None = None,
    ) -> None:
        self.settings = dataclasses.replace(settings, backend=resolve_auto(settings.backend))
        self._runner: CheckEngine | WorkerProcess
        self.deaths: list[str] = []  # Deaths that belong to no row, such as one during `close`.
        self._guard: ExitGuard | None = None
        if settings.in_process:
            self._threads, self._guard = thread_count(), ExitGuard()
            try:
                self._runner = CheckEngine(self.settings, backend)
            except BaseException:
                self._guard.close()
                raise
            self.environment = self._runner.environment
        else:
            self._runner = worker or WorkerProcess(self.settings)
            self.environment = self._runner.environment()

    def __enter__(self) -> "WorkerClient":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the worker, which frees all its memory. A later task starts another."""
        if isinstance(self._runner, WorkerProcess):
            try:
                self._runner.close()
            except WorkerLost as lost:
                output = _without_own_frames(lost.output)
                self.deaths.append(f"{lost} after its last item\n{output}".rstrip())
        elif self._guard:
            linger(self._threads)
            self._guard.close()
            self._guard = None

    def run(self, task: Callable[..., Iterator[Any]], *arguments: object) -> Iterator[Any]:
        """Yields what `task(engine, *arguments)` yields in the worker, or raises WorkerLost.

        `task` must be importable there. What the worker prints goes to standard error.
        """
        if isinstance(self._runner, CheckEngine):
            self._guard = self._guard or ExitGuard()
            try:
                yield from task(self._runner, *arguments)
            except SystemExit as error:
                reason = f"the back end called sys.exit({error.code!r})"
                raise WorkerLost(reason, NO_ALGORITHM, False, "") from None
            return
        if self._runner.sent_ahead not in (None, (task, arguments)):
            self._runner.kill()
        if not self._runner.alive:
            self._runner = WorkerProcess(self.settings)
        work = sum(cost(argument) for argument in arguments if isinstance(argument, Item))
        yield from self._runner.request((task, arguments), work / _MULTIPLY_ADDS_PER_SECOND)
        sys.stderr.write(self._runner.new_output())

    def expect(self, item: Item) -> None:
        """Says that `item` is checked next, so that the worker can start on it at once."""
        if isinstance(self._runner, WorkerProcess) and self._runner.alive:
            self._runner.send_ahead((CheckEngine.check, (item, set(), None)))

    def check(self, item: Item) -> list[Row]:
        """A row for each algorithm. A crash or a hang fails only the algorithm that caused it."""
        return list(self.results(item))

    def results(self, item: Item, timeout: float | None = None) -> Iterator[Row]:
        """Yields the rows of `check` as they finish. `timeout` replaces that of the settings.

        If the worker dies between calls, an earlier item may be the cause, so this item is tried
        again. The death still gets a row, unless the second try fails the whole item.
        """
        unexplained: list[WorkerLost] = []
        item_failed = False
        for row in self._rows(item, timeout, unexplained):
            if unexplained and row.algo == NO_ALGORITHM:
                if row.outcome not in FAILURES:
                    continue  # The death's row takes its place.
                item_failed = True
            yield row
        if unexplained and not item_failed:
            row = _lost_row(item, unexplained[0])
            row.reason += "; a new worker got through, so the cause may be an earlier item"
            yield row

    def _rows(
        self, item: Item, timeout: float | None, unexplained: list[WorkerLost]
    ) -> Iterator[Row]:
        """Puts the first death between calls into `unexplained`, in place of a row."""
        done: set[str] = set()
        while NO_ALGORITHM not in done:
            try:
                new = []
                for row in self.run(CheckEngine.check, item, set(done), timeout):
                    done.add(row.algo)
                    new.append(row)
                    yield row
                if not any(row.outcome == "crashed" for row in new):
                    if any(row.check == "stray_write" for row in new):
                        self.retire()  # It may have written past the guards too.
                    break
                self.retire()
            except WorkerLost as lost:
                if lost.algorithm is None and NO_ALGORITHM in done:  # That row exists already.
                    self.deaths.append(f"{lost} after {item.id}")
                    break
                if lost.algorithm is None and not unexplained:
                    unexplained.append(lost)
                    continue
                row = _lost_row(item, lost)
                done.add(row.algo)
                yield row
            except BadInput as error:
                reason = f"no new worker: {error}"
                yield Row.of(item, NO_ALGORITHM, "crashed", reason=reason, check="crash")
                break

    def retire(self) -> None:
        """Kills the worker, whose memory may be damaged. A later task starts another."""
        if isinstance(self._runner, WorkerProcess):
            self._runner.kill()


def _lost_row(item: Item, lost: WorkerLost) -> Row:
    return Row.of(
        item,
        lost.algorithm or NO_ALGORITHM,
        "timeout" if lost.timed_out else "crashed",
        reason=f"{lost}" if lost.algorithm else f"{lost}, outside any call to the back end",
        check="timeout" if lost.timed_out else "crash",
        details=_without_own_frames(lost.output),
    )


def _without_own_frames(output: str) -> str:
    """Drops our own part of the stack that faulthandler prints, and its list of modules."""
    noise = ("/nvlibs_test/checks/", "/nvlibs_test/worker/", '"<string>"', "Extension modules:")
    lines = (line for line in output.splitlines() if line and not any(n in line for n in noise))
    return "\n".join(lines)
