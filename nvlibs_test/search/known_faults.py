"""Recognises the faults of a known-failure file in cases that it does not list.

An entry names cases, and says nothing of what they have in common. So the evidence is a witness:
a listed case that fails here and now, in the same operation, algorithm and way as the new one.
"""

import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from nvlibs_test.cases.loader import FITTED, CaseFile, suites
from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.item import Item, cost
from nvlibs_test.core.row import Row
from nvlibs_test.fitted.sources import load_cases
from nvlibs_test.reporting.environment import environment
from nvlibs_test.reporting.known import Expectations
from nvlibs_test.reporting.known_file import KnownFile
from nvlibs_test.reporting.known_names import SUITE, stem_of
from nvlibs_test.search import candidates
from nvlibs_test.search.causes import SATURATION, cause_of
from nvlibs_test.search.client import Failure, SearchClient
from nvlibs_test.search.shrinking import Finding, Shrinker

Needs: TypeAlias = frozenset[str]

_CASES_TRIED = 8  # Of one fault's listed cases, for each failure that it may explain.
_WITNESSES_SHRUNK = 2  # Likewise.
_MAX_MULTIPLY_ADDS = 1e9  # A larger listed case would take the whole run.


@dataclass
class _Fault:
    """The entries that share a reason, for one operation, direction, algorithm and check."""

    reason: str
    listed: list[Item] = field(default_factory=list)
    tried: dict[Item, tuple[Failure, str | None] | None] = field(default_factory=dict)
    shrunk: dict[Item, Finding] = field(default_factory=dict)


class KnownFaults:
    """Raises BadInput for a bad file. `say` is told of each listed file that cannot be read."""

    def __init__(self, path: Path, client: SearchClient, say: Callable[[str], None]) -> None:
        if not path.exists():
            raise BadInput(f"{path}: No such file")
        self._client = client
        self.files = list(_case_files(path, client, say))
        known = KnownFile.for_run(path, client.settings.backend, self.files, updating=False)
        facts = environment(client.settings, client.environment)
        self._expectations = Expectations(known.entries, facts, known.names)
        self._faults: dict[tuple[str, ...], list[_Fault]] = {}
        self.counts: Counter[str] = Counter()  # Of the recognised failures, by reason.

    def recognise(self, failure: Failure, cause: str | None, seconds: float = 0) -> Needs | None:
        """Counts a known failure, and gives the traits that its fault needs. None for a new one.

        With `seconds`, it may shrink more witnesses, each for that long.
        """
        # An entry whose pattern takes any case of this direction needs no witness.
        anywhere = f"///{failure.item.problem.direction}"
        if reasons := self._reasons(anywhere, failure.item, failure.row):
            self.counts[reasons[0]] += 1
            return frozenset()
        # A case may be listed under two reasons. A fault of arithmetic is the one with more cases.
        faults = self._faults_like(failure)
        for fault in sorted(faults, key=lambda one: len(one.listed), reverse=cause is not None):
            if (needs := self._match(fault, failure, cause, seconds)) is not None:
                self.counts[fault.reason] += 1
                return needs
        return None

    def behind(self, failure: Failure, needs: Needs) -> Failure | None:
        """A failure that is left when the case loses one of the traits that a known fault needs."""
        for trait in sorted(needs):
            kept = candidates.features(failure.item) - {trait}
            item = candidates.stripped(failure.item, kept, keep_sizes=False)
            is_simpler = item and candidates.complexity(item) < candidates.complexity(failure.item)
            if item and is_simpler and (left := self._client.failure(item, failure.row.algo)):
                return left
        return None

    def _reasons(self, item_id: str, item: Item, like: Row) -> list[str]:
        """Of the entries that would excuse such a row under this id."""
        row = Row(item_id, "", item.problem.direction, like.algo, like.outcome, check=like.check)
        return list(dict.fromkeys(entry.reason for entry in self._expectations.excusing(row)))

    def _faults_like(self, failure: Failure) -> list[_Fault]:
        problem, row = failure.item.problem, failure.row
        key = (problem.operation, problem.direction, row.algo, row.check or "")
        if key not in self._faults:
            faults: dict[str, _Fault] = {}
            items = (item for file in self.files for item in file.items if not item.twin)
            for item in items:
                if (item.problem.operation, item.problem.direction) == key[:2]:
                    for reason in self._reasons(item.id, item, row):
                        faults.setdefault(reason, _Fault(reason)).listed.append(item)
            for fault in faults.values():
                fault.listed.sort(key=cost)
            self._faults[key] = list(faults.values())
        return self._faults[key]

    def _match(
        self, fault: _Fault, failure: Failure, cause: str | None, seconds: float
    ) -> Needs | None:
        if cause == SATURATION:
            # The cure has ruled out any other fault. Some kernels saturate and others do not.
            shared = set.intersection(*(set(item.problem.traits) for item in fault.listed))
            has_them = shared <= set(failure.item.problem.traits)
            is_known = has_them and any(self._witnesses(fault, failure, cause, fault.listed))
            return frozenset() if is_known else None
        for witness in self._shrunk_witnesses(fault, failure, cause, seconds):
            # Precision is lost in any long sum, whichever sizes make it long.
            needs = candidates.features(witness.failure.item, sizes=cause is None)
            is_alike = witness.minimal and (witness.failure.way, witness.cause) == (
                failure.way,
                cause,
            )
            if cause is None:  # A fault that strikes below the witness's minimum is another.
                least = candidates.figures(witness.failure.item)
                is_alike &= least <= candidates.figures(failure.item)
            if is_alike and self._needs_just(needs, failure, cause):
                return needs
        return None

    def _shrunk_witnesses(
        self, fault: _Fault, failure: Failure, cause: str | None, seconds: float
    ) -> Iterator[Finding]:
        """Those shrunk so far, and then a few more that have all the failure's traits."""
        yield from list(fault.shrunk.values())
        if not seconds:
            return
        needed = candidates.features(failure.item, sizes=cause is None)
        likely = [item for item in fault.listed if needed <= candidates.features(item)]
        fresh = self._witnesses(fault, failure, cause, [i for i in likely if i not in fault.shrunk])
        for witness in itertools.islice(fresh, _WITNESSES_SHRUNK):
            finding = fault.shrunk[witness.item] = Finding(witness, cause=cause)
            Shrinker(self._client, finding).shrink(seconds)
            yield finding

    def _witnesses(
        self, fault: _Fault, failure: Failure, cause: str | None, items: list[Item]
    ) -> Iterator[Failure]:
        small = [item for item in items if item.problem.multiply_adds <= _MAX_MULTIPLY_ADDS]
        for item in small[:_CASES_TRIED]:
            if item not in fault.tried:
                there = self._client.failure(item, failure.row.algo)
                fault.tried[item] = (there, cause_of(there, self._client)) if there else None
            tried = fault.tried[item]
            if tried and (tried[0].way, tried[1]) == (failure.way, cause):
                yield tried[0]

    def _needs_just(self, needs: Needs, failure: Failure, cause: str | None) -> bool:
        """Whether the case has each of these traits, and still fails so with no other."""
        if not needs <= candidates.features(failure.item):
            return False
        bare = candidates.stripped(failure.item, needs, keep_sizes=cause is not None)
        if bare == failure.item:
            return True
        there = self._client.failure(bare, failure.row.algo) if bare else None
        return bool(there and (there.way, cause_of(there, self._client)) == (failure.way, cause))


def _case_files(path: Path, client: SearchClient, say: Callable[[str], None]) -> Iterator[CaseFile]:
    """Those that the file names, and the shipped suites that its ids start with."""
    known = KnownFile.read(path)
    stems = {stem_of(pattern) for entry in known.entries if not entry.file for pattern in entry.id}
    named = {name.removeprefix(SUITE) for name in known.case_files if name.startswith(SUITE)}
    own = [name for name in known.case_files if not name.startswith(SUITE)]
    paths = [os.path.normpath(path.resolve().parent / name) for name in own]
    for missing in (one for one in paths if not os.path.exists(one)):
        say(f"{path}: {missing} is gone, so the faults of its cases cannot be recognised")
    named |= stems - {Path(name).stem for name in own}
    shipped = [name for name in (*suites(), FITTED) if name in named]
    yield from load_cases(list(filter(os.path.exists, paths)), shipped, lambda: client)
