"""Reduces a failure to a minimal case that fails the same way."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from random import Random

from nvlibs_test.core.item import Item
from nvlibs_test.search import candidates
from nvlibs_test.search.causes import cause_of
from nvlibs_test.search.client import HANG, UNWRITTEN, WRONG, Failure, Patience, SearchClient

_RERUNS = 4  # If a failure comes and goes, a case must pass this many times to count as passing.
# A loss of precision fades as sums get shorter, so a smaller case must still miss its tolerance by
# this factor.
_MARGIN = 2.0
# How many leaps to try, by whether a failure costs a new worker. If it does, many bold tries are
# cheaper than many small steps.
_LEAPS = {False: 2, True: 25}
_HANG_SHARE = 0.45  # A hang is shrunk for this share of the time. The rest is for confirming it.


@dataclass(eq=False)
class Finding:
    """`failure` is always the smallest so far, so that an interrupted search loses nothing."""

    failure: Failure
    origin: str = ""
    cause: str | None = None  # As `cause_of` gives it. Shrinking keeps it.
    minimal: bool = False
    alone: bool | None = None  # Whether it fails as a new worker's first case. None: not tried.
    also: list[str] = field(default_factory=list)  # Other algorithms that fail the same way.
    repeats: int = 0  # Other failures that shrank to the same traits.
    lookalikes: int = 0  # Other failures that have its cause or its traits, and were not shrunk.


class Shrinker:
    def __init__(
        self,
        client: SearchClient,
        finding: Finding,
        report: Callable[[Failure], None] = lambda _: None,
    ) -> None:
        self._client, self._finding, self._report = client, finding, report
        self._first = finding.failure
        self._path = [self._first]
        self._ways = {self._first.way}
        self._tries = 1
        self._tried: set[Item] = set()

    def shrink(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds * (_HANG_SHARE if self._first.kind == HANG else 1)
        if self._first.kind != HANG and not self._reproduce():
            return
        rng, tries = Random(0), _LEAPS[self._first.costly]
        moves = (candidates.steps, candidates.paired_steps)
        try:
            while self._advance(lambda item: candidates.leaps(item, rng, tries), deadline):
                pass
            while any(self._advance(move, deadline) for move in moves):
                pass
        except TimeoutError:
            return
        self._finding.minimal = True

    def confirm(self) -> bool:
        """Checks the result in a new worker, under the real timeout. False: nothing had failed.

        An earlier case may have damaged the worker, so this steps back if the smallest passes.
        """
        finding, path = self._finding, self._path
        for index in dict.fromkeys((len(path) - 1, max(0, len(path) - 2), len(path) // 2, 0)):
            self._client.start_afresh()
            if again := self._fails(path[index].item, _RERUNS, "proof"):
                finding.failure, finding.alone = again, True
                finding.minimal &= index == len(path) - 1
                return True
        finding.alone = False
        if self._first.kind == HANG and self._client.hasty:
            self._client.hasty = False  # The kernel is slow, or compiles as it goes.
            return False
        return True

    def _reproduce(self) -> bool:
        """Learns whether the failure comes every time, and in which other ways it shows."""
        first, seen = self._first, []
        for _ in range(_RERUNS):
            seen.append(self._client.failure(first.item, first.row.algo))
            if seen[-1] and (first.costly or seen[-1].costly):
                break
        self._ways |= {failure.way for failure in seen if failure}
        self._tries = 1 if all(seen) else _RERUNS
        return any(seen)

    def _advance(self, move: Callable[[Item], Iterable[Item]], deadline: float) -> bool:
        current = self._finding.failure.item
        patience: Patience = "glance" if self._first.kind == HANG else "look"
        limit = candidates.complexity(current)
        for item in move(current):
            if time.monotonic() > deadline:
                raise TimeoutError
            if item in self._tried or candidates.complexity(item) >= limit:
                continue
            self._tried.add(item)
            failure = self._fails(item, self._tries, patience)
            if not failure or failure.margin < min(_MARGIN, self._first.margin):
                continue
            # Or else a new fault could shrink into a common one, such as saturation.
            if cause_of(failure, self._client) == self._finding.cause:
                self._path.append(failure)
                self._finding.failure = failure
                self._report(failure)
                return True
        return False

    def _fails(self, item: Item, tries: int, patience: Patience) -> Failure | None:
        for _ in range(tries):
            failure = self._client.failure(item, self._first.row.algo, patience)
            if failure:
                return failure if self._same_way(failure) else None
        return None

    def _same_way(self, failure: Failure) -> bool:
        # If the result starts as numbers and not as poison, an unwritten element shows as a wrong
        # one.
        hidden = self._first.kind == WRONG and self._first.item.problem.scaling[1] != 0
        return failure.way in self._ways or (hidden and failure.kind == UNWRITTEN)
