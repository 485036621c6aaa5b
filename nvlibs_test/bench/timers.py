"""The three clocks that a benchmark can be timed by."""

import contextlib
import functools
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from nvlibs_test.bench import cupti
from nvlibs_test.checks.memory import HOST, Memory


class HostClock:
    """What the caller waits for: each call, up to the end of its work on the device."""

    name = "host-clock"

    def __init__(self, memory: Memory, note: str = "") -> None:
        self.memory, self.note = memory, note

    def running(self) -> AbstractContextManager[None]:
        return contextlib.nullcontext()

    def seconds(self, call: Callable[[], object], count: int) -> float:
        """The time of `count` calls together. The device must be idle."""
        start = time.perf_counter()
        self._one_by_one(call, count)
        return time.perf_counter() - start

    def _one_by_one(self, call: Callable[[], object], count: int) -> None:
        for _ in range(count):
            call()
            self.memory.synchronize()


class CudaEvents(HostClock):
    """Calls are queued back to back, so launch gaps count only when the device is idle."""

    name = "cuda-events"

    def seconds(self, call: Callable[[], object], count: int) -> float:
        cuda = self.memory.xp.cuda
        start, end = cuda.Event(), cuda.Event()
        start.record()
        for _ in range(count):
            call()
        end.record()
        self.memory.synchronize()
        return cuda.get_elapsed_time(start, end) / 1000


class CuptiRecords(HostClock):
    """The constructor times a small kernel, and so raises an error if CUPTI is unusable."""

    name = "cupti"

    def __init__(self, memory: Memory) -> None:
        super().__init__(memory)
        self._cupti = _process_cupti()
        array = memory.allocate(256)
        memory.synchronize()
        with self.running():
            self.seconds(lambda: array.fill(1), 1)

    def running(self) -> AbstractContextManager[None]:
        return self._cupti.recording()

    def seconds(self, call: Callable[[], object], count: int) -> float:
        return self._cupti.seconds(lambda: self._one_by_one(call, count))


@functools.cache
def _process_cupti() -> cupti.Cupti:
    return cupti.Cupti(cupti.load_library())


@functools.cache
def timer_for(timing: str, memory: Memory) -> HostClock:
    """The best clock at hand for `--timing`. If that is a second choice, its `note` says why."""
    if timing == "host-duration":
        return HostClock(memory)
    if memory is HOST:
        return HostClock(memory, "the back end's arrays are on the host")
    try:
        return CuptiRecords(memory)
    except (cupti.CuptiError, ImportError, OSError, RuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        return CudaEvents(memory, f"launch gaps count, since CUPTI is unusable: {cause}")
