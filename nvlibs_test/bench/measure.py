"""Takes one benchmark through its check and its timing."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nvlibs_test.bench.timing import Timing, TimingPlan, time_algorithms
from nvlibs_test.cases.benchmarks import Benchmark
from nvlibs_test.checks.selection import no_match
from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.row import FAILURES, NO_ALGORITHM, Row
from nvlibs_test.worker.client import WorkerClient
from nvlibs_test.worker.process import WorkerLost

FASTEST = "fastest"  # Ends the name of a find_algo row, which must not change with the winner.
_SEARCH_REPETITIONS = 3


@dataclass(frozen=True)
class BenchmarkRow:
    name: str
    benchmark: Benchmark
    check: Row
    timing: Timing  # Has samples only if its outcome is "passed".

    @property
    def flops(self) -> int:
        """The operations of the direct sum, even if the algorithm needs fewer."""
        return 2 * self.benchmark.problem.multiply_adds

    @property
    def nbytes(self) -> int:
        """Each tensor, moved once."""
        problem = self.benchmark.problem
        return sum(t.size * t.dtype.itemsize for t in problem.tensors.values())

    @property
    def extra_work(self) -> list[str]:
        """What the time includes besides the library's own call."""
        copies = ["copies"] if self.check.guards is False else []
        return [f"emulated {feature}" for feature in self.check.emulated] + copies


def measure(client: WorkerClient, benchmark: Benchmark, plan: TimingPlan) -> Iterator[BenchmarkRow]:
    """An algorithm that does not pass its check gets a row with the reason, and no time."""
    if benchmark.disabled:
        results = [Row.of(benchmark, None, "disabled", reason="its label starts with DISABLED_")]
    else:
        results = client.check(benchmark)
    if not results:
        reason = no_match(client.settings.algos)
        results = [Row.of(benchmark, NO_ALGORITHM, "unsupported", reason=reason)]
    checks = {result.algo: result for result in results}
    passed = [result.algo for result in results if result.outcome == "passed"]

    def row(timing: Timing, name: str | None = None) -> BenchmarkRow:
        return BenchmarkRow(
            f"{benchmark.id}/{name or timing.algo}", benchmark, checks[timing.algo], timing
        )

    for result in results:
        hidden = benchmark.fastest and passed and result.outcome not in FAILURES
        if result.outcome != "passed" and not hidden:
            whole = benchmark.fastest and result.algo == NO_ALGORITHM
            yield row(
                Timing(result.algo, result.outcome, result.reason), FASTEST if whole else None
            )
    if benchmark.fastest and len(passed) > 1:
        # The winner is timed afresh: the least of many noisy times is too low.
        search = dataclasses.replace(plan, repetitions=min(plan.repetitions, _SEARCH_REPETITIONS))
        tried = list(_timings(client, benchmark, passed, search))
        yield from (row(timing) for timing in tried if not timing.samples)
        ranked = sorted((timing for timing in tried if timing.samples), key=lambda t: t.median)
        passed = [timing.algo for timing in ranked[:1]]
    for timing in _timings(client, benchmark, passed, plan):
        yield row(timing, FASTEST if benchmark.fastest else None)


def _timings(
    client: WorkerClient, benchmark: Benchmark, names: Sequence[str], plan: TimingPlan
) -> Iterator[Timing]:
    """A timing for each name. A crash or a hang fails only the algorithm that caused it."""
    pending = list(names)
    while pending:
        try:
            for timing in client.run(time_algorithms, benchmark, tuple(pending), plan):
                pending.remove(timing.algo)
                yield timing
            if timing.outcome in FAILURES:
                client.close()  # Its memory or its CUDA context may be spoiled.
        except (WorkerLost, BadInput) as lost:
            timed_out = isinstance(lost, WorkerLost) and lost.timed_out
            reason = f"while being timed: {lost}"
            if pending:
                yield Timing(pending.pop(0), "timeout" if timed_out else "crashed", reason)
