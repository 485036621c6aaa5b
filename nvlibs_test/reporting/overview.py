"""The figures that the HTML and Markdown pages show."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from nvlibs_test.core.row import CHECKED, FAILURES, Row
from nvlibs_test.reporting.changes import flattened
from nvlibs_test.reporting.report import Report, fails_gate, known_state

_GROUPS = ("operation", "type", "layout", "rank", "with")


class Feature(NamedTuple):
    group: str
    name: str


@dataclass
class Cell:
    """One run's rows that have one feature."""

    checked: int = 0
    failing: int = 0
    known: int = 0
    fixed: int = 0  # Listed as known, but passing.
    unchecked: int = 0

    def add(self, outcome: str, fixed: bool, count: int) -> None:
        if outcome in CHECKED:
            self.checked += count
        if outcome in FAILURES:
            self.failing += count
        elif outcome == "known":
            self.known += count
        elif outcome == "unsupported":
            self.unchecked += count
        if fixed:
            self.fixed += count

    @property
    def css_class(self) -> str:
        if self.failing or self.known or self.fixed:
            return "bad" if self.failing else "known"
        return "good" if self.checked else "idle"

    def __str__(self) -> str:
        counts = {"failing": self.failing, "known": self.known, "fixed": self.fixed}
        wrong = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
        parts = []
        if self.checked:
            parts.append(f"{wrong} of {self.checked:,}" if wrong else f"{self.checked:,} passed")
        if self.unchecked:
            parts.append(f"{self.unchecked:,} unchecked")
        return "; ".join(parts)


class Errors(NamedTuple):
    run: str
    algo: str
    dtype: str
    ratios: list[float]  # Distance over tolerance, ascending.

    @property
    def median(self) -> float:
        return statistics.median(self.ratios)


class Overview:
    def __init__(self, runs: Sequence[Report]) -> None:
        self.runs = dict(zip(_names(runs), runs))
        # Failures come first, then the fixed rows, then the known ones.
        self.findings = sorted(
            (
                (name, row)
                for name, run in self.runs.items()
                for row in run.rows
                if fails_gate(row) or row.outcome == "known"
            ),
            key=lambda finding: (not fails_gate(finding[1]), is_fixed(finding[1])),
        )

    def headline(self) -> tuple[str, str]:
        """The CSS class of the page's header, and a sentence on whether the runs passed."""
        rows = [row for run in self.runs.values() for row in run.rows]
        checked = sum(row.outcome in CHECKED for row in rows)
        failing = sum(row.outcome in FAILURES for _, row in self.findings)
        incomplete = any(run.incomplete for run in self.runs.values())
        if failing:
            word = "Failed, and incomplete" if incomplete else "Failed"
            return "bad", f"{word}: {failing:,} of {checked:,} checked rows"
        if incomplete:
            return "bad", f"Incomplete: no failure in the {checked:,} rows that were checked"
        if any(self.warnings()):
            cause = "no row fails, but see the warnings" if checked else "nothing was checked"
            return "bad", f"Failed: {cause}"
        if fixed := sum(is_fixed(row) for _, row in self.findings):
            return "known", (
                f"Fixed: {fixed:,} of {checked:,} checked rows are listed as known failures but"
                " pass. The gate is red until its file is updated"
            )
        known = f", {len(self.findings):,} of them known failures" if self.findings else ""
        return "good", f"Passed: {checked:,} rows checked{known}"

    def warnings(self) -> Iterator[tuple[str, str]]:
        """Each reason, other than a failing row, for which a run fails, with the run's name."""
        for name, run in self.runs.items():
            texts = [f"incomplete: {run.incomplete}"] if run.incomplete else []
            texts += run.complaints
            if not texts and not any(row.outcome in CHECKED for row in run.rows):
                texts = ["nothing was checked"]
            yield from ((name, text) for text in texts)

    def matrix(self) -> dict[Feature, list[Cell]]:
        """A cell for each run."""
        cells: dict[Feature, list[Cell]] = defaultdict(lambda: [Cell() for _ in self.runs])
        for column, run in enumerate(self.runs.values()):
            alike = Counter((_facets(row), row.outcome, is_fixed(row)) for row in run.rows)
            for (facets, outcome, fixed), count in alike.items():
                for feature in _features(facets):
                    cells[feature][column].add(outcome, fixed, count)
        return {key: cells[key] for key in sorted(cells, key=lambda f: (_GROUPS.index(f[0]), f))}

    def errors(self) -> list[Errors]:
        """Worst first. Only a conclusive rounding pass has an error to compare."""
        groups = defaultdict(list)
        for name, run in self.runs.items():
            for row in run.rows:
                judged = row.rounding != "inconclusive" and row.exact != "failed"
                if judged and row.tolerance and row.distance is not None:
                    key = name, row.algo, row.dtype
                    groups[key].append(row.distance / row.tolerance)
        found = (Errors(*key, sorted(ratios)) for key, ratios in groups.items())
        return sorted(found, key=lambda errors: -errors.ratios[-1])

    def refusals(self) -> list[tuple[tuple[str, str], int]]:
        """The run and the reason of unsupported rows, with their number, commonest first."""
        return Counter(
            (name, row.reason)
            for name, run in self.runs.items()
            for row in run.rows
            if row.outcome == "unsupported"
        ).most_common()


def features_of(row: Row) -> list[Feature]:
    return _features(_facets(row))


def is_fixed(row: Row) -> bool:
    return known_state(row) == "fixed"


def kind_of(row: Row) -> str:
    return "now passes" if is_fixed(row) else row.check or row.outcome


def _facets(row: Row) -> tuple[Any, ...]:
    return row.operation, row.direction, row.dtype, row.layout, row.rank, *row.traits


def _features(facets: tuple[Any, ...]) -> list[Feature]:
    operation, direction, dtype, layout, rank, *traits = facets
    names = (f"{operation} {direction}".strip(), dtype, layout, rank and f"{rank}-D")
    pairs = [*zip(_GROUPS, names), *(("with", trait) for trait in traits)]
    return [Feature(group, name) for group, name in pairs if name]


def _names(runs: Sequence[Report]) -> list[str]:
    """The back end and its version, then whatever tells apart runs that share those."""
    facts = [flattened(run.environment) for run in runs]
    stems = [f"{f.get('backend', 'run')} {f.get('version', '')}".strip() for f in facts]
    names: list[str] = []
    for stem, own in zip(stems, facts):
        twins = [other for name, other in zip(stems, facts) if name == stem]
        apart = [f"{k}={v}" for k, v in own.items() if any(twin.get(k) != v for twin in twins)]
        name = f"{stem} ({', '.join(apart[:2])})" if apart else stem
        names.append(f"{name} #{len(names) + 1}" if name in names else name)
    return names
