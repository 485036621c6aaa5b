"""Times algorithms that have passed their check. This runs in the worker."""

import functools
import math
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nvlibs_test.bench.timers import timer_for
from nvlibs_test.checks.call_buffers import CallBuffers
from nvlibs_test.checks.engine import CheckEngine
from nvlibs_test.checks.errors import explain_error, own_code
from nvlibs_test.core.backend import Algorithm
from nvlibs_test.core.item import Item
from nvlibs_test.core.row import Outcome
from nvlibs_test.core.settings import SETUP_SECONDS

_MAX_ITERATIONS = 10_000


@dataclass(frozen=True)
class TimingPlan:
    timing: str = "kernel-duration"
    repetitions: int = 9  # The fewest on which Google Benchmark's compare.py trusts its U test.
    min_seconds: float = 0.02  # Of one repetition, by the host's clock.


class Sample(NamedTuple):
    """One repetition, per call."""

    seconds: float
    cpu_seconds: float


@dataclass(frozen=True)
class Timing:
    algo: str
    outcome: Outcome = "passed"
    reason: str = ""
    iterations: int = 0  # Calls in each repetition.
    samples: tuple[Sample, ...] = ()

    @property
    def median(self) -> float:
        return statistics.median(sample.seconds for sample in self.samples)

    @property
    def spread(self) -> float | None:
        """The coefficient of variation; None for a single repetition."""
        seconds = [sample.seconds for sample in self.samples]
        return statistics.stdev(seconds) / statistics.fmean(seconds) if len(seconds) > 1 else None


def describe_timer(engine: CheckEngine, plan: TimingPlan) -> Iterator[tuple[str, str]]:
    timer = timer_for(plan.timing, engine.memory)
    yield timer.name, timer.note


def time_algorithms(
    engine: CheckEngine, item: Item, names: Sequence[str], plan: TimingPlan
) -> Iterator[Timing]:
    """Stops after an error, which may have spoiled the buffers."""
    buffers, loaded, name = None, None, names[0]
    try:
        algorithms = {algorithm.name: algorithm for algorithm in engine.algorithms(item)}
        for name in names:
            judgement = engine.judgement(item, algorithms[name])
            first = judgement.pending.pop(0)
            if buffers is None or loaded is None or not first.shares_data_with(loaded):
                buffers = None  # Frees the last ones first.
                buffers, loaded = engine.buffers(first), first
            timing = _time(engine, item, algorithms[name], buffers, plan)
            # The result, the operands and every guard zone must have survived the repeated calls.
            with own_code():
                judgement.add(buffers.expected, first, buffers.collect())
            if failure := judgement.mismatch or judgement.gross_error:
                raise failure
            yield timing
    except Exception as error:
        outcome, fields = explain_error(error)
        yield Timing(name, outcome, f"while being timed: {fields['reason']}")


def _time(
    engine: CheckEngine, item: Item, algorithm: Algorithm, buffers: CallBuffers, plan: TimingPlan
) -> Timing:
    timer = timer_for(plan.timing, engine.memory)
    with engine.watch(algorithm.name, SETUP_SECONDS):
        kernel = engine.backend.prepare(item.problem, algorithm)
    call = buffers.new_call(algorithm.workspace_bytes)
    # A result that is added to itself call after call would overflow, or sink into subnormals.
    accumulates = item.problem.scaling[1] != 0

    def repetition(count: int) -> tuple[Sample, float]:
        """Also returns the host's time for it all."""
        seconds = cpu = 0.0
        limit = engine.timeout(item.problem) + count * expected * 10
        with engine.watch(algorithm.name, limit):
            start = time.perf_counter()
            for batch in [1] * count if accumulates else [count]:
                buffers.restore_result()  # So that an earlier call's result cannot pass the check.
                engine.memory.synchronize()
                cpu -= time.process_time()
                seconds += timer.seconds(functools.partial(kernel, call), batch)
                cpu += time.process_time()
            return Sample(seconds / count, cpu / count), time.perf_counter() - start

    count, expected = 1, 0.0
    with timer.running():
        repetition(1)  # Warms up caches, clocks and lazily loaded code.
        while True:
            sample, wall = repetition(count)
            expected = wall / count
            if wall >= plan.min_seconds or count == _MAX_ITERATIONS:
                break
            count = min(_MAX_ITERATIONS, 10 * count, math.ceil(1.2 * plan.min_seconds / expected))
        samples = (sample, *(repetition(count)[0] for _ in range(plan.repetitions - 1)))
    return Timing(algorithm.name, iterations=count, samples=samples)
