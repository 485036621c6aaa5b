"""What a known-failure file records as checked, and what of that a run no longer checks."""

import base64
import hashlib
import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from nvlibs_test.core.row import CHECKED, NO_ALGORITHM, Row
from nvlibs_test.reporting.engines import is_config, without_knobs
from nvlibs_test.reporting.environment import hardware
from nvlibs_test.reporting.known_names import SUITE, Names, stem_of
from nvlibs_test.reporting.markup import one_line
from nvlibs_test.reporting.report import is_internal

HASH_LENGTH = 6  # 36 bits: among 10,000 items, two share a hash in one file of 1,400.
# `library` changes with an upgrade, and the record must still apply after one.
_OPTIONS_WITHOUT_EFFECT = ("threads", "library")
_MAX_REASONS_NAMED = 3
_MAX_REASON = 120  # Characters.


class Setup(NamedTuple):
    """What decides which items and algorithms a library accepts, its version apart."""

    backend: str
    hardware: str
    options: tuple[str, ...]
    tolerance: str


@dataclass(frozen=True)
class Coverage:
    setup: Setup
    file: str
    checked: Mapping[str, frozenset[str]]  # The algorithms, by the hash of the item's id.


class Loss(NamedTuple):
    key: tuple[str, str]  # The file, and the item's hash.
    item: str  # Empty for one that its file no longer has.
    reason: str


def item_hash(item_id: str) -> str:
    within_file = item_id.partition("/")[2].encode(errors="backslashreplace")
    return base64.urlsafe_b64encode(hashlib.sha256(within_file).digest()).decode()[:HASH_LENGTH]


class RunCoverage:
    """`rows` are by item. `all_ids` are those of the loaded files, or None if the run is filtered.

    `globs` are the values of --nv_algo.
    """

    def __init__(
        self,
        facts: Mapping[str, Any],
        names: Names,
        rows: Mapping[str, Sequence[Row]],
        all_ids: Collection[str] | None,
        globs: Sequence[str] = (),
    ) -> None:
        options = facts["options"].items()
        self._setup = Setup(
            names.backend or facts["backend"],
            hardware(facts),
            tuple(sorted(f"{k}={v}" for k, v in options if k not in _OPTIONS_WITHOUT_EFFECT)),
            facts["tolerance"],
        )
        self._globs = globs
        self._rows: dict[str, dict[str, list[Row]]] = {name: {} for name in names.files.values()}
        for item, found in rows.items():
            if found and not any(row.outcome == "disabled" or is_internal(row) for row in found):
                by_hash = self._rows[names.files[stem_of(item)]]
                by_hash.setdefault(item_hash(item), []).extend(found)
        self._present: dict[str, set[str]] = defaultdict(set)
        for item in all_ids or ():
            self._present[names.files[stem_of(item)]].add(item_hash(item))

    def losses(self, records: Sequence[Coverage]) -> Iterator[Loss]:
        """If only other setups have a record, just the items that run anywhere can be lost."""
        for file, by_hash in self._rows.items():
            ours = [r for r in records if (r.file, r.setup.backend) == (file, self._setup.backend)]
            exact = next((record for record in ours if record.setup == self._setup), None)
            recorded = {key for record in ([exact] if exact else ours) for key in record.checked}
            for key, rows in by_hash.items():
                if key not in recorded or not (exact or _runs_anywhere(rows[0])):
                    continue
                lost = self._lost_algorithms(exact.checked[key], rows) if exact else frozenset()
                if lost or not (self._globs or _checks_any(rows)):
                    yield Loss((file, key), rows[0].id, _why(rows, lost))
            if not file.startswith(SUITE):  # A shipped suite changes with our releases.
                for key in recorded - self._present.get(file, recorded):
                    yield Loss((file, key), "", f"gone from {file}, or relabelled")

    def updated(self, records: Sequence[Coverage]) -> list[Coverage]:
        """`records` in their order, and then the new ones. What did not run stays as it was."""
        recorded = {record.file for record in records if record.setup == self._setup}
        new = [file for file, by_hash in self._rows.items() if by_hash and file not in recorded]
        empty = (Coverage(self._setup, file, {}) for file in new)
        return [self._revised(record) for record in (*records, *empty)]

    def _revised(self, record: Coverage) -> Coverage:
        if record.file not in self._rows or record.setup.backend != self._setup.backend:
            return record
        present = self._present.get(record.file, record.checked)
        checked = {key: algos for key, algos in record.checked.items() if key in present}
        for key, rows in self._rows[record.file].items() if record.setup == self._setup else ():
            before = checked.pop(key, frozenset())
            now = _checked_algorithms(rows)
            untried = before - self._lost_algorithms(before, rows)
            algos = now if _switched_engine(before, now) and not self._globs else now | untried
            if algos or _checks_any(rows):
                checked[key] = algos
        return replace(record, checked=checked)

    def _lost_algorithms(self, recorded: frozenset[str], rows: Sequence[Row]) -> frozenset[str]:
        now = _checked_algorithms(rows)
        if _fails_as_a_whole(rows) or _switched_engine(recorded, now):
            return frozenset()
        return frozenset(filter(self._selected, recorded - now))

    def _selected(self, algo: str) -> bool:
        if not self._globs:
            return True
        # A glob picks an engine's configs by their knobs, which the record does not have.
        return not is_config(algo) and any(fnmatchcase(algo, glob) for glob in self._globs)


def describe_losses(losses: Sequence[Loss]) -> str:
    """The commonest reasons, each with one of its items."""
    by_reason: dict[str, list[str]] = defaultdict(list)
    for _, item, reason in losses:
        by_reason[reason].append(item)
    commonest = sorted(by_reason.items(), key=lambda pair: -len(pair[1]))
    parts = []
    for reason, items in commonest[:_MAX_REASONS_NAMED]:
        example = f", such as {items[0]}" if items[0] else ""
        brief = textwrap.shorten(one_line(reason), _MAX_REASON, placeholder=" ...")
        parts.append(f"{brief} ({len(items):,}{example})")
    if rest := sum(len(items) for _, items in commonest[_MAX_REASONS_NAMED:]):
        parts.append(f"other reasons ({rest:,})")
    return "; ".join(parts)


def _checks_any(rows: Sequence[Row]) -> bool:
    return any(row.outcome in CHECKED for row in rows)


def _checked_algorithms(rows: Sequence[Row]) -> frozenset[str]:
    names = (row.algo for row in rows if row.outcome in CHECKED)
    return frozenset(map(without_knobs, names)) - {NO_ALGORITHM}


def _fails_as_a_whole(rows: Sequence[Row]) -> bool:
    return _checks_any([row for row in rows if row.algo == NO_ALGORITHM])


def _switched_engine(before: frozenset[str], now: frozenset[str]) -> bool:
    """A case that names a legacy algorithm runs only the heuristics' first choice."""
    return len(before) == len(now) == 1 and all(map(is_config, before | now))


def _runs_anywhere(row: Row) -> bool:
    """Every processor runs plain float32 items. Support for other types and fusions varies."""
    return row.dtype == "float32" and row.operation in ("conv", "pool")


def _why(rows: Sequence[Row], lost: frozenset[str]) -> str:
    if _checks_any(rows):
        return f"no longer run on {', '.join(sorted(lost))}"
    return f"unsupported: {rows[0].reason}"
