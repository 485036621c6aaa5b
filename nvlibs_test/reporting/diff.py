"""Compares the reports of two test runs, row by row, and cuDNN's configs by their engine."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter
from typing import TypeAlias

from nvlibs_test.core.row import CHECKED, FAILURES, NO_ALGORITHM, Row
from nvlibs_test.reporting.changes import Change, Changes
from nvlibs_test.reporting.engines import describe_retuning, is_config, without_knobs
from nvlibs_test.reporting.report import LOST_COVERAGE, Report, case_hash, describe_failure
from nvlibs_test.reporting.severity import Origin, Severity, element_count

# An error has grown markedly at this many times its old size, unless it is still below this
# share of its old tolerance. The old one, since a library may have declared coarser numerics.
_GROWTH = 8.0
_NEGLIGIBLE = 0.05
_WRONG = ("known", *FAILURES)
_LOSSES = ("algorithm", "vanished", "unsupported")
_failure_fields = attrgetter("outcome", "check", "error_type", "distance", "wrong", "mismatch")
_Origins: TypeAlias = tuple[Origin, Origin]  # The old run's and the new one's.
_Found: TypeAlias = tuple[str, str, float]  # The kind of a change, its description and its weight.


def compare_reports(old: Report, new: Report) -> Changes:
    def facts(report: Report) -> dict[str, object]:
        return report.environment | {"other_environments": report.other_environments or None}

    changes = Changes(facts(old), facts(new))
    for name, report in (("old", old), ("new", new)):
        if report.incomplete:
            changes.add("incomplete", Change(f"the {name} run", "", report.incomplete))
    earlier = set(map(_without_figures, old.complaints))
    for complaint in new.complaints:
        # Lost coverage shows in the rows, where --ignore can tell its kinds apart.
        if _without_figures(complaint) not in earlier and LOST_COVERAGE not in complaint:
            changes.add("complaint", Change("the new run", "", complaint))
    before, after = _by_item(old), _by_item(new)
    origins = Origin.of(old.environment), Origin.of(new.environment)
    unchanged: Counter[str] = Counter()
    for item in before | after:
        was, now = before.get(item, {}), after.get(item, {})
        if _case_changed(was, now):  # The old rows are of another problem.
            changes.compared += 1
            changes.add("case", Change(item, "", "its rows cannot be compared"))
            was = {}
            now = {algo: row for algo, row in now.items() if row.outcome in _WRONG}
        _compare_item(item, was, now, origins, changes, unchanged)
    changes.unchanged = (
        f"Unchanged rows: {unchanged['passing']:,} passing, {unchanged['failing']:,} failing."
        + describe_retuning(unchanged["gone"], unchanged["added"])
    )
    return changes


def _without_figures(complaint: str) -> str:
    return re.sub(r"^shard \d+: |\d+", "", complaint)


def _case_changed(old: dict[str, Row], new: dict[str, Row]) -> bool:
    """Whether a checked item's id now stands for another problem."""
    if not old or not new:
        return False
    was, now = next(iter(old.values())), next(iter(new.values()))
    if was.case_hash and now.case_hash:
        differs = was.case_hash != now.case_hash
    else:
        differs = _features(was) != _features(now) or len(_case_hashes(old, new)) > 1
    return differs and any(map(_checked, old.values()))


def _features(row: Row) -> list[object]:
    return [row.operation, row.dtype, row.layout, row.rank or None, row.traits]


def _case_hashes(*items: dict[str, Row]) -> set[str]:
    """An older report has no hash, but the text of each case that failed."""
    rows = [row for item in items for row in item.values()]
    hashes = set(map(case_hash, {row.case for row in rows if row.case}))
    return hashes | {row.case_hash for row in rows if row.case_hash}


def _compare_item(
    item: str,
    old: dict[str, Row],
    new: dict[str, Row],
    origins: _Origins,
    changes: Changes,
    unchanged: Counter[str],
) -> None:
    """Adds what changed to `changes`, and counts the other rows in `unchanged`."""
    if _switched_engine(old, new):
        (old_algo,), (new_algo,) = old, new
        changes.compared += 1
        changes.add("switched", Change(item, new_algo, f"was {old_algo}"))
        return
    lost_engines: set[str] = set()
    same_names = old.keys() == new.keys()  # The usual case, in which engines do not matter.
    old_engines, new_engines = ({}, {}) if same_names else (_by_engine(old), _by_engine(new))
    for algo, was, now in _pairs(old, new):
        if not (_checked(was) or _checked(now)):
            continue
        changes.compared += 1
        engine = algo if same_names else without_knobs(algo)
        if was and not now and engine in new_engines:
            tally, found = "gone", _config_gone(was)
        elif now and not was and engine in old_engines and now.outcome == "passed":
            tally, found = "added", _config_added(old_engines[engine], now)
        else:
            tally = "passing" if now and now.outcome == "passed" else "failing"
            found = _change(was, now, origins, item_ran=bool(new))
        if found and found[0] in _LOSSES and algo not in new:
            if engine in lost_engines:  # A lost engine counts once, however many configs it had.
                continue
            lost_engines.add(engine)
            algo = engine
        if found:
            changes.add(found[0], Change(item, algo, *found[1:]))
        else:
            unchanged[tally] += 1


def _by_engine(rows: dict[str, Row]) -> dict[str, list[Row]]:
    """The checked rows of each engine."""
    engines: dict[str, list[Row]] = {}
    for algo, row in rows.items():
        if _checked(row) and is_config(algo):
            engines.setdefault(without_knobs(algo), []).append(row)
    return engines


def _switched_engine(old: dict[str, Row], new: dict[str, Row]) -> bool:
    """Whether an item's only config passes on another engine than before.

    A case that names a legacy algorithm runs only the heuristics' first choice.
    """
    if not len(old) == len(new) == 1:
        return False
    rows = [*old.values(), *new.values()]
    passing = all(row.outcome == "passed" and is_config(row.algo) for row in rows)
    return passing and len({without_knobs(row.algo) for row in rows}) == 2


def _config_gone(was: Row) -> _Found | None:
    """A failing config that is no longer run is not known to be fixed."""
    return None if was.outcome == "passed" else ("untried", f"was {describe_failure(was)}", 0)


def _config_added(engine_before: list[Row], now: Row) -> _Found | None:
    passed = [row for row in engine_before if row.outcome == "passed"]
    if not passed:
        return "added", "", 0
    return _growth(max(passed, key=lambda row: row.distance or 0), now)


def _by_item(report: Report) -> dict[str, dict[str, Row]]:
    items: dict[str, dict[str, Row]] = {}
    for row in report.rows:
        items.setdefault(row.id, {})[row.algo] = row
    return items


def _pairs(
    old: dict[str, Row], new: dict[str, Row]
) -> Iterator[tuple[str, Row | None, Row | None]]:
    """A row about the whole item stands in for each algorithm that has none of its own."""

    def stand_in(rows: dict[str, Row]) -> Row | None:
        if rows and not any(map(_checked, rows.values())):
            return next(iter(rows.values()))
        return rows.get(NO_ALGORITHM)

    for algo in old | new:
        if algo == NO_ALGORITHM and (algo in old) != (algo in new):
            mine, theirs = (old, new) if algo in old else (new, old)
            if theirs.keys() - mine.keys():
                continue  # It stands in for those.
            if theirs and mine is old:  # The fault is gone, and the algorithms were run anyway.
                yield algo, old[algo], next(iter(new.values()))
                continue
        yield algo, old.get(algo) or stand_in(old), new.get(algo) or stand_in(new)


def _checked(row: Row | None) -> bool:
    return row is not None and row.outcome in CHECKED


def _change(was: Row | None, now: Row | None, origins: _Origins, item_ran: bool) -> _Found | None:
    if now is None:
        assert was is not None
        return "algorithm" if item_ran else "vanished", f"was {was.outcome}", 0
    if not _checked(now):
        return "unsupported", f"{now.outcome}: {now.reason}", 0
    if was is None or not _checked(was):
        if now.outcome == "passed":
            return "added", f"was {was.outcome}" if was else "", 0
    elif was.outcome in _WRONG:
        if now.outcome == "passed":
            return "fixed", f"was {describe_failure(was)}", 0
        return _worsening(was, now, origins)
    elif now.outcome == "passed":
        return _growth(was, now)
    return "known" if now.outcome == "known" else "failure", describe_failure(now), 0


def _worsening(was: Row, now: Row, origins: _Origins) -> _Found | None:
    """What changed in a row that fails in both runs."""
    if _failure_fields(was) == _failure_fields(now):  # The usual case.
        return None
    before, after = map(Severity.of, (was, now), origins)
    if before.passes and not was.wrong:  # An older run ended at the first mismatch.
        shared = {name: found for name, found in after.passes.items() if name in before.passes}
        after = replace(after, passes=shared)
    erratic = now.known and now.known.erratic
    worse = after.much_worse(before, element_count(now)) if before and not erratic else None
    if _failure_kind(was) != _failure_kind(now):
        change = f"was [{_failure_kind(was)}], now {describe_failure(now)}"
        if now.outcome != "known":
            return "changed", change, 0
        if not (worse and before.passes):  # An entry of several kinds excuses no worse values.
            return "known", change, 0
    if worse:
        return "worse", worse, 0
    if other := after.other_error(before):
        return "known" if erratic else "changed", f"{other}: {now.reason}", 0
    return None


def _failure_kind(row: Row) -> str:
    return row.check or row.outcome


def _growth(was: Row, now: Row) -> _Found | None:
    before, after, allowed = was.distance, now.distance, was.tolerance
    if before is None or not after or not allowed:
        return None
    if after < _GROWTH * before or after < _NEGLIGIBLE * allowed:
        return None
    tolerance = f"{allowed:.2g}"
    if now.tolerance not in (None, allowed):
        tolerance += f" -> {now.tolerance:.2g}"
    return "growth", f"distance {before:.2g} -> {after:.2g}, tolerance {tolerance}", after / allowed
