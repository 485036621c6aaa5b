"""Matches rows against the entries of a known-failure file. docs/known-failures.md is the guide."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from nvlibs_test.core.row import FAILURES, KnownMatch, Row
from nvlibs_test.reporting.engines import without_knobs
from nvlibs_test.reporting.environment import hardware
from nvlibs_test.reporting.known_names import NO_NAMES, Names, plain_stem, stem_of
from nvlibs_test.reporting.patterns import Patterns, escape, literal
from nvlibs_test.reporting.report import is_internal
from nvlibs_test.reporting.severity import Origin, Severity, element_count

ANY = Patterns()
Records: TypeAlias = Mapping[tuple[str, str], Mapping[str, Severity]]  # By row, then by hardware.


@dataclass(frozen=True)
class Entry:
    """proto/nvlibs_test_known.proto describes the fields."""

    reason: str
    id: Patterns
    kind: Patterns
    algo: Patterns = ANY
    exclude: tuple[tuple[Patterns, Patterns], ...] = ()  # Ids and algorithms.
    flaky: bool = False
    seen_on: Patterns = ANY
    backend: Patterns = ANY
    since_version: str = ""
    before_version: str = ""
    device: Patterns = ANY
    isa: Patterns = ANY
    option: tuple[str, ...] = ()
    file: str = ""
    recorded: Records = field(default_factory=dict)
    place: str = field(default="", compare=False)  # file:line

    @property
    def erratic(self) -> bool:
        """Whether its rows may hold whatever lay in memory, so that severity means nothing."""
        return self.flaky and self.kind.match("stray_read")

    def applies(self, facts: Mapping[str, Any], backend_alias: str = "") -> bool:
        """Whether the environment of a run meets the entry's conditions."""
        if self.since_version or self.before_version:
            version = release(str(facts.get("version", "")))
            if version is None or version < (release(self.since_version) or ()):
                return False
            if (fixed := release(self.before_version)) is not None and version >= fixed:
                return False
        return (
            any(map(self.backend.match, (facts["backend"], backend_alias or facts["backend"])))
            and self.device.match(str(facts.get("device", "")))
            and self.isa.match(facts["isa"])
            and {f"{key}={value}" for key, value in facts["options"].items()} >= set(self.option)
        )

    def covers(self, item: str, algo: str) -> bool:
        def matches(ids: Patterns, algos: Patterns) -> bool:
            return ids.match(item) and algos.match(algo)

        return matches(self.id, self.algo) and not any(matches(*rows) for rows in self.exclude)

    def as_loaded(self, names: Names) -> "Entry":
        """The entry with the ids that its file's items have in this run."""
        return self._with_stem(plain_stem(self.file), names.stem(self.file))

    def as_stored(self, names: Names) -> "Entry":
        """Undoes `as_loaded`."""
        return self._with_stem(names.stem(self.file), plain_stem(self.file))

    def _with_stem(self, old: str | None, new: str | None) -> "Entry":
        if not old or not new or old == new:
            return self

        def moved(text: str, start: str, new_start: str) -> str:
            return new_start + text.removeprefix(start) if stem_of(text) == start else text

        def patterns(ids: Patterns) -> Patterns:
            return Patterns(moved(pattern, escape(old), escape(new)) for pattern in ids)

        return replace(
            self,
            id=patterns(self.id),
            exclude=tuple((patterns(ids), algos) for ids, algos in self.exclude),
            recorded={(moved(i, old, new), algo): s for (i, algo), s in self.recorded.items()},
        )


def release(version: str) -> tuple[int, ...] | None:
    """The first dotted number of a version, without trailing zeros: 2.13.0+cpu is (2, 13)."""
    if not (found := re.search(r"\d+(\.\d+)*", version)):
        return None
    return tuple(map(int, re.sub(r"(\.0+)+$", "", found[0]).split(".")))


class Expectations:
    """The entries that apply to one run."""

    def __init__(
        self, entries: Iterable[Entry], facts: Mapping[str, Any], names: Names = NO_NAMES
    ) -> None:
        self.hardware = hardware(facts)
        self.entries = [entry.as_loaded(names) for entry in entries]
        self._files, self._origin = names.files, Origin.of(facts)
        self._checks_off = ("rounding", "exact") if facts["tolerance"] == "upstream" else ()
        self._by_id: dict[str | None, list[Entry]] = {}  # Entries with wildcards are under None.
        for entry in self.entries:
            if entry.applies(facts, names.backend):
                ids = set(map(literal, entry.id))
                for key in [None] if None in ids else ids:
                    self._by_id.setdefault(key, []).append(entry)

    def covering(self, row: Row) -> list[Entry]:
        candidates = (*self._by_id.get(row.id, ()), *self._by_id.get(None, ()))
        files = ("", self._files.get(stem_of(row.id)))
        return [e for e in candidates if e.file in files and e.covers(row.id, row.algo)]

    def excusing(self, row: Row) -> list[Entry]:
        """The entries that list the kind of failure that the row has."""
        if not _is_kernels_failure(row):
            return []
        return [entry for entry in self.covering(row) if entry.kind.match(row.check or "")]

    def must_fail(self, entry: Entry) -> bool:
        """Whether the entry's rows must fail here."""
        unseen = entry.flaky or any(map(entry.kind.match, self._checks_off))
        return not unseen and entry.seen_on.match(self.hardware)

    def judge(self, row: Row) -> tuple[str, Entry] | None:
        """Whether a listed row is `expected`, `changed` or `fixed`, and the entry that says so.

        This goes by the kind of failure alone.
        """
        entries = self.covering(row)
        if row.outcome == "passed" and not any(entry.flaky for entry in entries):
            return next((("fixed", entry) for entry in entries if self.must_fail(entry)), None)
        if _is_kernels_failure(row) and entries:
            excusing = self.excusing(row)
            return ("expected", excusing[0]) if excusing else ("changed", entries[0])
        return None

    def mark(self, row: Row, *, updating: bool) -> None:
        """Sets `row.known`. When `updating` the file, every kernel's failure counts as known."""
        state, entry = self.judge(row) or (None, None)
        erratic = state == "expected" and any(one.erratic for one in self.excusing(row))
        change = ""
        compared = state == "expected" and not erratic and not updating
        if compared and (found := self._beyond_record(row)):
            state, (entry, change) = "changed", found
        if state and entry and (state == "expected" or not updating):
            row.known = KnownMatch(
                state, entry.reason, tuple(entry.kind), entry.place, erratic, change
            )
        if _is_kernels_failure(row) and (state == "expected" or updating):
            row.outcome = "known"

    def _beyond_record(self, row: Row) -> tuple[Entry, str] | None:
        """An entry whose record the row exceeds, and how, unless another record allows it."""
        now, entries = Severity.of(row, self._origin), self.excusing(row)
        records = [
            (e, one) for e in entries for one in self._records(e, row) if now.comparable(one)
        ]
        own = [(entry, one) for entry, one in records if one.origin.hardware == self.hardware]
        if not own and len({id(entry) for entry, _ in records}) < len(entries):
            return None  # An entry with no record may be of a fault that only this hardware has.
        found = None
        for entry, before in own or records:
            if not (change := now.beyond(before, element_count(row))):
                return None
            found = found or (entry, change)
        return found

    def _records(self, entry: Entry, row: Row) -> list[Severity]:
        """On hardware in `seen_on`, ignores other hardware's records, which may be other faults."""
        records = entry.recorded.get(record_key(row), {})
        if not entry.seen_on.match(self.hardware):
            return list(records.values())
        return [one for where, one in records.items() if not where or entry.seen_on.match(where)]


def record_key(row: Row) -> tuple[str, str]:
    """The configs of a cuDNN engine share a record, so it stays valid when their knobs change."""
    return row.id, without_knobs(row.algo)


def _is_kernels_failure(row: Row) -> bool:
    return row.outcome in (*FAILURES, "known") and not is_internal(row)
