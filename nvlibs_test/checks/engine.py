"""Checks items on one back end, in this process."""

import contextlib
import json
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeAlias

import numpy as np

from nvlibs_test.backends.registry import backend_for, explained
from nvlibs_test.checks import page_faults
from nvlibs_test.checks.arena import ArenaBuffers, fits_an_arena
from nvlibs_test.checks.call_buffers import CallBuffers
from nvlibs_test.checks.device_proof import prove_data, prove_reference, proven_arena_kernels
from nvlibs_test.checks.errors import explain_error, own_code
from nvlibs_test.checks.float_modes import FloatModes
from nvlibs_test.checks.judgement import Judgement
from nvlibs_test.checks.memory import HOST, Memory, keep_freed_memory, memory_for
from nvlibs_test.checks.pages import Placement, Side
from nvlibs_test.checks.room import excuse_lack_of_memory, require_room
from nvlibs_test.checks.rows import finished_row, row_after_error, row_after_twin
from nvlibs_test.checks.selection import offered, selected
from nvlibs_test.core.arrays import bits
from nvlibs_test.core.backend import Algorithm, Backend, DeviceLost, Kernel, Unsupported
from nvlibs_test.core.item import Item
from nvlibs_test.core.problem import Problem
from nvlibs_test.core.row import NO_ALGORITHM, CheckFailed, Row
from nvlibs_test.core.settings import SETUP_SECONDS, Settings
from nvlibs_test.numerics.data import Uniform
from nvlibs_test.numerics.passes import Criteria, Pass
from nvlibs_test.ops.registry import OPERATIONS

# Wraps each call into the back end. Takes the algorithm's name and the seconds that it may take.
Watch: TypeAlias = Callable[[str, float], contextlib.AbstractContextManager[object]]

_BASE_SECONDS = 30.0
# This rate is far below any real kernel's, so that a busy machine causes no timeout.
_MULTIPLY_ADDS_PER_SECOND = 2e7
_MAX_TWICE_RUN = 1 << 27  # Multiply-adds up to which determinism is checked.
# CuPy reads a subnormal float as 0, so data whose products may be that small is judged on the host.
_TINY_VALUES = 1e-12


def _unwatched(algorithm: str, seconds: float) -> contextlib.AbstractContextManager[object]:
    return contextlib.nullcontext()


class CheckEngine:
    """Raises BadInput if the back end cannot start."""

    def __init__(
        self, settings: Settings, backend: Backend | None = None, watch: Watch = _unwatched
    ) -> None:
        keep_freed_memory()
        self.settings, self.watch = settings, watch
        self._modes = FloatModes()
        with self._modes.setting_up():
            self.backend = backend or backend_for(settings)
        self._proven: set[str] = set()  # Operations whose reference may judge on the device.
        with explained(settings.backend):
            self.memory = memory_for(self.backend, settings.cuda_device)
            self.judge: Memory = HOST if settings.reference == "cpu" else self.memory
            self._prove_reference("conv")  # A device that cannot judge should stop the run at once.
            self._arena_kernels = None if self.judge is HOST else proven_arena_kernels(self.memory)
            self.environment: dict[str, Any] = {
                # Whatever strict JSON cannot hold becomes text.
                **json.loads(
                    json.dumps(self.backend.environment(), default=str), parse_constant=str
                ),
                "reference": self.judge.name,
            }
            # A kernel that ran out of memory may still hold what it allocated.
            self._free_at_start = min(memory.free_bytes() for memory in (self.memory, HOST))
            budget = settings.memory_limit_mb << 20
            self._budget = budget if budget >= 0 else max(0, self.memory.free_bytes() + budget)

    def algorithms(self, item: Item) -> list[Algorithm]:
        """The algorithms that get a row, refused or not. Raises Unsupported for a whole item."""
        with self.watch(NO_ALGORITHM, SETUP_SECONDS), self._modes.setting_up():
            algorithms = offered(self.backend, item, self._budget, self.settings.algos)
        return selected(self.backend, item, algorithms, self.settings.algos)

    def check(
        self, item: Item, done: Collection[str] = (), timeout: float | None = None
    ) -> Iterator[Row]:
        """Yields a row for each algorithm not in `done`, and stops after one that crashed.

        `timeout` takes the place of the one in the settings.
        """
        try:
            # The twin is asked about first, since a library may make its plan when it is asked.
            twins = self._twin_judgements(item)
            if not self.backend.outside(item.problem):
                require_room(item.problem, self.memory)
            algorithms = [a for a in self.algorithms(item) if a.name not in done]
            self._prove_reference(item.problem.operation)
            judgements = [self.judgement(item, algorithm) for algorithm in algorithms]
        except Exception as error:
            error = excuse_lack_of_memory(error, item.problem, self._free_at_start)
            outcome, fields = explain_error(error)
            yield Row.of(item, NO_ALGORITHM, outcome, **fields)
            return

        unfinished = []
        for judgement in judgements:
            if refusal := judgement.algorithm.refusal:
                yield row_after_error(item, judgement, Unsupported(refusal))
            else:
                unfinished.append(judgement)
        if twin := item.twin_item:
            for judgement in unfinished:
                first = [twins[name]] if (name := judgement.algorithm.name) in twins else []
                row = row_after_twin(
                    item, self._run(twin, first, timeout), self._run(item, [judgement], timeout)
                )
                yield row
                if row.outcome == "crashed":
                    return
        else:
            yield from self._run(item, unfinished, timeout)

    def _twin_judgements(self, item: Item) -> dict[str, Judgement]:
        """By name, for each algorithm that can run the item's twin."""
        if (twin := item.twin_item) is None:
            return {}
        try:
            require_room(twin.problem, self.memory)
            algorithms = self.algorithms(twin)
        except Unsupported:
            return {}
        self._prove_reference(twin.problem.operation)
        return {a.name: self.judgement(twin, a) for a in algorithms if not a.refusal}

    def _run(self, item: Item, unfinished: list[Judgement], timeout: float | None) -> Iterator[Row]:
        """Takes each algorithm through all its passes, and stops after one that crashed."""
        # Algorithms whose next passes have the same data run together, so that memory holds one
        # set of data and the reference is computed once.
        while unfinished:
            leader = max(unfinished, key=lambda judgement: len(judgement.pending)).pending[0]
            group = [j for j in unfinished if j.pending[0].shares_data_with(leader)]
            for row in self._run_next_pass(item, group, timeout or self.timeout(item.problem)):
                unfinished = [j for j in unfinished if j.algorithm.name != row.algo]
                yield row
                if row.outcome == "crashed":
                    return

    def judgement(self, item: Item, algorithm: Algorithm) -> Judgement:
        """A new judgement, whose `pending` holds all the passes that the algorithm gets."""
        upstream = self.settings.tolerance == "upstream"
        with own_code():
            return Judgement(item.problem, Criteria.of(item, algorithm, upstream))

    def timeout(self, problem: Problem) -> float:
        """The seconds that one call may take."""
        work = problem.multiply_adds + sum(tensor.size for tensor in problem.tensors.values())
        return self.settings.timeout or _BASE_SECONDS + work / _MULTIPLY_ADDS_PER_SECOND

    def buffers(self, one: Pass, reused: bool = True) -> CallBuffers:
        tiny = any(isinstance(d, Uniform) and 0 < d.rms < _TINY_VALUES for _, d in one.data)
        judge = HOST if tiny or one.special else self.judge
        if judge is not HOST:
            prove_data(one, judge)
        with own_code():
            return CallBuffers(one, self.settings.seed, self.memory, judge, reused)

    def _buffers_for_checking(self, one: Pass, reused: bool) -> CallBuffers:
        """As `buffers`, but in an arena on a device and between closed pages on the host."""
        if self._arena_kernels and fits_an_arena(one.problem):
            with own_code():
                return ArenaBuffers(one, self.settings.seed, self._arena_kernels, reused)
        backend = self.backend
        # Catching a fault can hang the process, which only a worker's parent recovers from.
        can_catch = page_faults.SUPPORTED and not self.settings.in_process
        if not (self.memory is HOST and backend.page_guards and can_catch):
            return self.buffers(one, reused)
        flush: Side = "start" if one.name == "rounding" else "end"
        placement = Placement(flush, backend.alignment, backend.reads_past_end)
        with own_code():
            return CallBuffers(one, self.settings.seed, HOST, HOST, reused, placement)

    def _prove_reference(self, operation: str) -> None:
        """Runs on an operation's first use, so that nothing is compiled for unused ones."""
        if self.judge is not HOST and operation not in self._proven:
            prove_reference(OPERATIONS[operation], self.judge)
            self._proven.add(operation)

    def _run_next_pass(self, item: Item, group: list[Judgement], timeout: float) -> Iterator[Row]:
        """Takes each algorithm through its next pass, and yields the rows of those that end."""
        shared, buffers = group[0].pending[0], None
        calls = max(self.settings.repeat, item.repeat or 1)
        for judgement in group:
            algorithm = judgement.algorithm
            try:
                with self.watch(algorithm.name, SETUP_SECONDS), self._modes.setting_up():
                    kernel = self.backend.prepare(shared.problem, algorithm)
                if buffers is None:
                    start = time.perf_counter()
                    buffers = self._buffers_for_checking(shared, reused=len(group) * calls > 1)
                    judgement.seconds["data"] += time.perf_counter() - start
                one = judgement.pending.pop(0)
                self._call_and_judge(one, kernel, buffers, judgement, timeout, calls)
            except Exception as error:
                error = excuse_lack_of_memory(
                    error, item.problem, self._free_at_start, algorithm.workspace_bytes
                )
                yield row_after_error(item, judgement, self._recover(buffers, error))
            else:
                if not judgement.pending:
                    yield finished_row(item, judgement)

    def _call_and_judge(
        self,
        one: Pass,
        kernel: Kernel,
        buffers: CallBuffers,
        judgement: Judgement,
        timeout: float,
        calls: int,
    ) -> None:
        """Wrong values go into the judgement. Any other failure is raised."""
        algorithm, expected, seconds = judgement.algorithm, buffers.expected, judgement.seconds
        must_repeat_bits = (
            algorithm.numerics.deterministic
            and one.name != "exact"
            and one.problem.multiply_adds <= _MAX_TWICE_RUN
        )
        first_bits, modes = None, self._modes
        for _ in range(max(calls, 2 if must_repeat_bits else 1)):
            with own_code():
                call = buffers.new_call(algorithm.workspace_bytes)
            start = time.perf_counter()
            # On special values, a NumPy kernel's warnings of NaN or overflow are no fault.
            quiet = np.errstate(all="ignore") if one.special else contextlib.nullcontext()
            with self.watch(algorithm.name, timeout), buffers.watched(), quiet, modes.calling():
                kernel(call)
                self.memory.synchronize()
            del call  # Dropping the call frees its workspace before the next one is allocated.
            judgement.trespass = judgement.trespass or buffers.trespass() or modes.leak
            returned, reference_before = time.perf_counter(), expected.reference_seconds
            try:
                with own_code():
                    result = buffers.collect()
                    changed = 0 if first_bits is None else int((bits(result) != first_bits).sum())
                    if first_bits is None or changed:
                        judgement.add(expected, one, result)
                    if must_repeat_bits and first_bits is None:
                        first_bits = bits(result).copy()
            finally:
                reference = expected.reference_seconds - reference_before
                seconds["kernel"] += returned - start
                seconds["reference"] += reference
                seconds["comparison"] += time.perf_counter() - returned - reference
            if changed:
                judgement.irreproducible = CheckFailed(
                    "determinism",
                    f"declared deterministic, but {changed} of {result.size} elements differ"
                    " between two runs",
                )
                return

    def _recover(self, buffers: CallBuffers | None, error: Exception) -> Exception:
        """Readies the buffers for the next algorithm. Returns the error to report."""
        if isinstance(error, CheckFailed | DeviceLost):
            return error
        try:
            self.memory.synchronize()
        except DeviceLost as lost:
            return DeviceLost(f"{error}; then {lost}")
        if buffers:
            buffers.repair()
        return error
