"""Checks random cases until the time is up, and shrinks those that fail."""

import dataclasses
import functools
import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from random import Random

from nvlibs_test.checks.engine import CheckEngine
from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.core.item import Item
from nvlibs_test.core.row import CHECKED
from nvlibs_test.fitted import draws
from nvlibs_test.fitted.tasks import fitter_of
from nvlibs_test.ops.accepts import DECLARED_OPERATIONS
from nvlibs_test.ops.registry import SEARCHABLE
from nvlibs_test.sampling.corners import pick
from nvlibs_test.schema.textproto import printable
from nvlibs_test.search.causes import cause_of
from nvlibs_test.search.client import HANG, Failure, SearchClient, failures
from nvlibs_test.search.findings import Findings, headline
from nvlibs_test.search.known_faults import KnownFaults, Needs
from nvlibs_test.search.shrinking import Finding

# Multiply-adds in a case, and how often each limit applies. Small cases find more per second.
_LIMITS = {2e5: 6, 2e6: 3.7, 4e7: 0.3}
_MULTIPLY_ADDS_PER_ELEMENT = 40  # Filling and comparing an element costs about as much.
_TRIES_PER_LIMIT = 50
_SHRINK_SECONDS = 45.0
_OVERTIME_SECONDS = 10.0  # For shrinking a failure that comes as the time runs out.
# Once shrinking has taken this share of all work, a failure that looks known is only counted.
_LOOKALIKE_SHARE = 0.25
_PROGRESS_SECONDS = 5.0


def draw(seed: int, number: int, operations: Sequence[str]) -> Item:
    """A case that depends on these arguments alone, whatever became of earlier ones."""
    rng = Random(f"{seed}/{number}")
    searches = {name: SEARCHABLE[name]() for name in operations}
    search = searches[pick(rng, {name: one.share for name, one in searches.items()})]
    return _small_draw(search.draw, rng, number)


def _draw_for_back_end(
    engine: CheckEngine, seed: int, number: int, operations: Sequence[str]
) -> Iterator[Item]:
    """A task for the worker. Where a declaration limits the operation, it draws inside that."""
    item = draw(seed, number, operations)
    if engine.backend.accepts:
        fitter, rng = fitter_of(engine), Random(f"fitted {seed}/{number}")
        if item.problem.operation in DECLARED_OPERATIONS:
            item = _small_draw(functools.partial(draws.draw, fitter, operations), rng, number)
        elif item.problem.operation == "bias_gradient" and not fitter.takes(item.problem):
            item = _small_draw(functools.partial(draws.draw_bias_gradient, fitter), rng, number)
    yield item


def _small_draw(draw_one: Callable[[Random], Item], rng: Random, number: int) -> Item:
    limit = pick(rng, _LIMITS)
    for tries in itertools.count(1):
        if tries % _TRIES_PER_LIMIT == 0:  # A declaration may allow no case that is so small.
            limit *= 10
        try:
            item = draw_one(rng)
        except InvalidProblem:
            continue
        elements = sum(tensor.span for tensor in item.problem.tensors.values())
        if item.problem.multiply_adds + _MULTIPLY_ADDS_PER_ELEMENT * elements <= limit:
            break
    return dataclasses.replace(item, id=f"case {number}")


class Fuzzer:
    def __init__(
        self,
        client: SearchClient,
        seed: int,
        say: Callable[[str], None],
        known: KnownFaults | None = None,
    ) -> None:
        self._client, self._seed, self._say, self._known = client, seed, say, known
        self.findings = Findings(client)
        self.drawn = self.checked = self.failed = 0
        self.refusals: Counter[str] = Counter()
        self._start = time.monotonic()
        self._shrinking_cost = 0

    def run(self, operations: Sequence[str], seconds: float | None, cases: int | None) -> None:
        deadline = self._start + (math.inf if seconds is None else seconds)
        reported = self._start
        for number in itertools.islice(itertools.count(1), cases):
            item = self._draw(number, operations)
            rows = self._client.rows(item)
            failed = failures(item, rows)
            self.drawn += 1
            self.checked += any(row.outcome in CHECKED for row in rows)
            self.refusals.update({row.reason for row in rows if row.outcome == "unsupported"})
            self.failed += bool(failed)
            if failed and not sum(self._follow_up(failure, deadline) for failure in failed):
                self.failed -= 1
            now = time.monotonic()
            if now >= deadline:
                break
            if now - reported >= _PROGRESS_SECONDS:
                self._say(self.progress())
                reported = now

    def _draw(self, number: int, operations: Sequence[str]) -> Item:
        if not self._client.has_declaration:
            return draw(self._seed, number, operations)
        (item,) = self._client.run(_draw_for_back_end, self._seed, number, operations)
        return item

    def known_lines(self) -> list[str]:
        counts = self._known.counts.most_common() if self._known else []
        return [printable(f"known, {count} of the failures: {reason}") for reason, count in counts]

    def progress(self) -> str:
        kind = "new" if self._known else "distinct"
        return (
            f"{time.monotonic() - self._start:.0f} s: {self.drawn} cases, {self.checked} checked,"
            f" {self.failed} failed, {len(self.findings.found)} {kind}"
        )

    def _follow_up(self, failure: Failure, deadline: float) -> bool:
        """Shrinks or counts a failure. Returns False if a suspected hang was only a slow call."""
        cause, needs = cause_of(failure, self._client), None
        if self._known and (needs := self._known.recognise(failure, cause)) is not None:
            self._look_behind(failure, needs, deadline)
            return True
        alike, before = self.findings.lookalike(failure, cause), self._client.cost
        if alike and (cause or self._shrinking_cost > _LOOKALIKE_SHARE * before):
            alike.lookalikes += 1
            return True
        if not alike:
            self._say(f"{failure.item.id}: {headline(failure)}; shrinking")
        left = max(0, deadline - time.monotonic()) + _OVERTIME_SECONDS
        explained = self._explained()
        seconds = min(_SHRINK_SECONDS, left)

        def is_known(shrunk: Finding) -> bool:
            nonlocal needs
            if self._known:
                needs = self._known.recognise(shrunk.failure, shrunk.cause, seconds)
            return needs is not None

        finding = self.findings.add(failure, failure.item.id, seconds, is_known=is_known)
        self._shrinking_cost += self._client.cost - before
        if finding:
            problem = printable(finding.failure.item.problem.describe())
            self._say(f"finding {len(self.findings.found)}: {headline(finding.failure)}: {problem}")
        if needs is not None:
            self._look_behind(failure, needs, deadline)
        return failure.kind != HANG or self._explained() > explained

    def _look_behind(self, failure: Failure, needs: Needs, deadline: float) -> None:
        """A case with a known fault may have a new one too."""
        if self._known and (other := self._known.behind(failure, needs)):
            self._follow_up(other, deadline)

    def _explained(self) -> int:
        new = sum(1 + found.repeats + found.lookalikes for found in self.findings.found)
        return new + (self._known.counts.total() if self._known else 0)
