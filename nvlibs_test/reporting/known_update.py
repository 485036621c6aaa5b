"""Updates known failures from a run. Entries for rows that it did not check stay as they are."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from nvlibs_test.backends.registry import BUILT_IN
from nvlibs_test.core.row import CHECKED, NO_ALGORITHM, Row
from nvlibs_test.reporting.engines import is_config
from nvlibs_test.reporting.known import ANY, Entry, Expectations, Records, record_key
from nvlibs_test.reporting.known_file import KnownFile
from nvlibs_test.reporting.known_names import NO_NAMES, Names, is_own_kernel, plain_stem, stem_of
from nvlibs_test.reporting.patterns import Patterns, escape, literal
from nvlibs_test.reporting.report import is_internal
from nvlibs_test.reporting.severity import Origin, Severity, element_count

_MAX_REASON = 200
_ANY_OWN_KERNEL = "*:*"


def updated_text(
    file: KnownFile,
    facts: Mapping[str, Any],
    rows: Sequence[Row],
    ids: Collection[str],
    *,
    every_algorithm: bool = True,
    names: Names = NO_NAMES,
) -> str:
    """`ids` are those of all loaded items, whether or not they ran."""
    checked = [row for row in rows if _was_checked(row)]
    declined = {row.id for row in rows if not _was_checked(row)}
    partly_run = declined if every_algorithm else set(ids)

    def stored(entries: Iterable[Entry]) -> list[Entry]:
        return [entry.as_stored(names) for entry in entries]

    expected = Expectations(file.entries, facts, names)
    listing = _Listing(file, expected, facts, names, checked, ids, partly_run)
    replacements = [stored(listing.revised(entry)) for entry in expected.entries]
    unlisted = [r for r in checked if r.outcome != "passed" and not expected.covering(r)]
    file = KnownFile.parse(file.edited(replacements, stored(listing.new_entries(unlisted))), "")

    expected = Expectations(file.entries, facts, names)
    excused = _grouped((id(entry), row) for row in checked for entry in expected.excusing(row))
    entries = []
    for entry in expected.entries:
        if not entry.erratic and (found := excused.get(id(entry))):
            items = {row.id for row in found}
            settled = items - partly_run if listing.saw_all_of(entry) else set()
            entry = replace(entry, recorded=_recorded(entry, found, Origin.of(facts), settled))
        entries.append(entry)
    return file.edited([[entry] for entry in stored(entries)], [])


def _was_checked(row: Row) -> bool:
    return row.outcome in CHECKED and not is_internal(row)


def _recorded(
    entry: Entry, rows: Sequence[Row], origin: Origin, settled: Collection[str]
) -> Records:
    """A record changes only when its rows are far from it, so that noise causes no edits.

    It can improve only for the `settled` items, for which this run checked all the entry's rows.
    """
    recorded = dict(entry.recorded)
    for key, group in _grouped((record_key(row), row) for row in rows).items():
        each = [(Severity.of(row, origin), element_count(row)) for row in group]
        if not (now := functools.reduce(Severity.merged, (one for one, _ in each))):
            continue
        by_hardware = recorded[key] = dict(recorded.get(key, {}))
        before = by_hardware.setdefault(origin.hardware, now)
        worse = not now.comparable(before) or any(one.beyond(before, size) for one, size in each)
        replaceable = key[0] in settled and before.tolerances <= now.tolerances
        if replaceable and (worse or before.beyond(now, each[0][1])):
            by_hardware[origin.hardware] = now
        elif worse:
            by_hardware[origin.hardware] = before.merged(now)
    return recorded


class _Listing:
    """Decides which rows the entries list."""

    def __init__(
        self,
        file: KnownFile,
        expected: Expectations,
        facts: Mapping[str, Any],
        names: Names,
        rows: list[Row],
        ids: Collection[str],
        partly_run: set[str],
    ) -> None:
        self._file, self._expected, self._facts, self._names = file, expected, facts, names
        self._backend = names.backend or facts["backend"]
        self._partly_run = partly_run
        self._not_run = set(ids) - {row.id for row in rows}
        self._by_id = _grouped((row.id, row) for row in rows)
        self._covered = _grouped((id(e), row) for row in rows for e in expected.covering(row))

    def revised(self, entry: Entry) -> list[Entry]:
        """What takes the place of `entry`."""
        rows, here = self._covered.get(id(entry), []), self._expected.hardware
        states = [((self._expected.judge(row) or [None])[0], row) for row in rows]
        changed = [row for state, row in states if state == "changed"]
        if not self._expected.must_fail(entry):
            # The entry is flaky or from other hardware, so it gains kinds and loses nothing.
            kinds = dict.fromkeys(escape(row.check or "") for row in changed)
            confirmed = (
                not entry.flaky
                and not entry.seen_on.match(here)
                and all(row.outcome != "passed" for row in rows)
                and set(map(literal, entry.id)) == {row.id for row in rows}
                and not self._unfinished(entry)
            )
            seen_on = Patterns([*entry.seen_on, escape(here)]) if confirmed else entry.seen_on
            return [replace(entry, kind=Patterns([*entry.kind, *kinds]), seen_on=seen_on)]

        refuted = [row for state, row in states if state in ("changed", "fixed")]
        if not refuted:
            return [entry]
        left = self._without(entry, refuted)
        ids = left[0].id if left else Patterns()
        excluded = (escape(row.id) for row in refuted if ids.matching(row.id))
        taken = Patterns(dict.fromkeys([*entry.id.without(ids), *excluded]))
        # The removed ids stay listed for other back ends, hardware and case files.
        kept, here_only = [], entry
        for field, (matching, others) in self._conditions(entry).items():
            if others:
                kept.append(replace(here_only, id=taken, **{field: others}))
                here_only = replace(here_only, **{field: matching})
        for file in self._unloaded_files(entry):
            if shared := [one for one in taken if stem_of(one) == escape(plain_stem(file))]:
                kept.append(replace(here_only, id=Patterns(shared), file=file))
        moved = []
        by_kind = _grouped(((row.check, self._file_of(row)), row) for row in changed)
        for (kind, file), group in by_kind.items():
            template = replace(here_only, kind=Patterns([escape(kind)]), file=file, recorded={})
            moved += self._listing(template, group)
        return list(map(_without_stray_records, [*left, *kept, *moved]))

    def saw_all_of(self, entry: Entry) -> bool:
        """False if the entry is flaky, or also covers other back ends or other options."""
        setups = (record.setup for record in self._file.coverage)
        options = {setup.options for setup in setups if setup.backend == self._backend}
        return not entry.flaky and len(options) <= 1 and not self._other_backends(entry)

    def new_entries(self, rows: Sequence[Row]) -> Iterator[Entry]:
        def likely_fault(row: Row) -> tuple[object, ...]:
            way = row.check, row.error_type
            return stem_of(row.id), row.operation, row.direction, *way

        for group in _grouped((likely_fault(row), row) for row in rows).values():
            first = group[0]
            template = Entry(
                reason=f"not yet explained: {first.reason}".partition("\n")[0][:_MAX_REASON],
                id=ANY,
                kind=Patterns([escape(first.check or "")]),
                backend=Patterns([escape(self._backend)]),
                seen_on=Patterns([escape(self._expected.hardware)]),
                file=self._file_of(first),
            )
            yield from self._listing(template, group)

    def _file_of(self, row: Row) -> str:
        return self._names.files.get(stem_of(row.id), "")

    def _unloaded_files(self, entry: Entry) -> list[str]:
        """The case files that the entry may also cover, but that this run did not load."""
        files = [] if entry.file else self._file.case_files
        return [file for file in files if self._names.stem(file) is None]

    def _conditions(self, entry: Entry) -> dict[str, Any]:
        """For each condition, its patterns for this run and those for runs of another kind."""
        conditions = {"backend": (Patterns([escape(self._backend)]), self._other_backends(entry))}
        for field, value in (
            ("device", str(self._facts.get("device", ""))),
            ("isa", self._facts["isa"]),
            ("seen_on", self._expected.hardware),
        ):
            patterns: Patterns = getattr(entry, field)
            matching = Patterns(patterns.matching(value))
            conditions[field] = matching, patterns.without(matching)
        return conditions

    def _other_backends(self, entry: Entry) -> Patterns:
        """Patterns for the back ends, other than this run's, that the entry may cover."""
        ours = (self._backend, self._facts["backend"])
        matching = [pattern for name in ours for pattern in entry.backend.matching(name)]
        candidates = [*self._file.backends, *(BUILT_IN if entry.backend else ())]
        others = [
            name for name in candidates if name not in ours and Patterns(matching).match(name)
        ]
        patterns = [*entry.backend.without(matching), *map(escape, others)]
        # In format 1, an update wrote no `backend` for a user's own kernel, and only for that.
        if entry.seen_on and not entry.backend and not any(map(is_own_kernel, [*ours, *others])):
            patterns.append(_ANY_OWN_KERNEL)
        return Patterns(dict.fromkeys(patterns))

    def _listing(self, template: Entry, rows: Iterable[Row]) -> list[Entry]:
        """Copies of `template` that name exactly these rows."""
        entries = []
        for ids, algos in _rectangles(rows):
            # A row about a whole item lists every algorithm, so that their passing is noticed.
            alone = all(len(self._by_id[literal(pattern)]) == 1 for pattern in ids)
            if alone and algos == (escape(NO_ALGORITHM),):
                algos = ANY
            entries.append(replace(template, id=ids, algo=algos, exclude=()))
        return entries

    def _without(self, entry: Entry, refuted: list[Row]) -> list[Entry]:
        """Drops each pattern of which nothing is left, and excludes the other rows one by one."""
        gone = set(map(id, refuted))
        rows = self._covered[id(entry)]
        alive = self._not_run | {row.id for row in rows if id(row) not in gone}
        alive |= self._unfinished(entry)
        spent = {pattern for row in refuted for pattern in entry.id.matching(row.id)}
        # A wildcard in the file's stem may stand for files that this run did not load.
        spent = {
            pattern for pattern in spent if entry.file or literal(stem_of(pattern)) is not None
        }
        spent -= {pattern for item in alive for pattern in entry.id.matching(item)}
        if not (ids := entry.id.without(spent)):
            return []
        exclude = _rectangles(row for row in refuted if ids.match(row.id))
        return [replace(entry, id=ids, exclude=(*entry.exclude, *exclude))]

    def _unfinished(self, entry: Entry) -> set[str]:
        """The items that ran, but not on every algorithm that the entry may mean."""
        items, names = (
            {row.id for row in self._covered.get(id(entry), ())},
            set(map(literal, entry.algo)),
        )
        if not names or None in names:
            return items & self._partly_run
        return {item for item in items if names - {row.algo for row in self._by_id[item]}}


def _without_stray_records(entry: Entry) -> Entry:
    def listed(item: str, algo: str) -> bool:
        # An engine's record stays while any of its configs may be listed.
        return entry.id.match(item) if is_config(algo) else entry.covers(item, algo)

    return replace(entry, recorded={k: v for k, v in entry.recorded.items() if listed(*k)})


def _rectangles(rows: Iterable[Row]) -> list[tuple[Patterns, Patterns]]:
    """Pairs of ids and algorithms whose products are exactly these rows."""
    algos = _grouped((escape(row.id), escape(row.algo)) for row in rows)
    ids = _grouped((tuple(sorted(names)), item) for item, names in algos.items())
    return [(Patterns(items), Patterns(names)) for names, items in ids.items()]


def _grouped(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return dict(groups)
