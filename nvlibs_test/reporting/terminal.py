"""What a person reads in a terminal about an item and about a run. It needs no pytest."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from nvlibs_test.cases.loader import FITTED_FILE
from nvlibs_test.core.item import Item
from nvlibs_test.core.row import CHECKED, FAILURES, NO_ALGORITHM, Row
from nvlibs_test.reporting.common_traits import common_traits
from nvlibs_test.reporting.environment import describe_backend
from nvlibs_test.reporting.report import (
    Report,
    counted,
    describe_failure,
    describe_listing,
    fails_gate,
    is_internal,
    known_state,
)
from nvlibs_test.reporting.shortfall import commonest_reasons

_DISAGREEMENTS = {None: "not listed", "changed": "of a different kind", "fixed": "now passing"}
_FAR = 10  # An error of this many tolerances is far beyond rounding.


class ItemResult(NamedTuple):
    outcome: Literal["passed", "failed", "known", "unchecked"]
    text: str = ""


class Line(NamedTuple):
    text: str
    bad: bool = False  # Shown in red.


def item_result(item: Item, rows: Sequence[Row], repair: str | None = None) -> ItemResult:
    """`repair` is the command that updates the known-failure file, if the run has one."""
    if failures := list(filter(fails_gate, rows)):
        return ItemResult("failed", failure_text(item, failures, repair))
    if known := [(row.known or row).reason for row in rows if row.outcome == "known"]:
        return ItemResult("known", "; ".join(dict.fromkeys(known)))
    if not any(row.outcome in CHECKED for row in rows):
        reasons = dict.fromkeys(row.reason for row in rows)
        return ItemResult("unchecked", "; ".join(reasons) or "no algorithm matches --nv_algo")
    return ItemResult("passed")


def failure_text(item: Item, rows: Sequence[Row], repair: str | None = None) -> str:
    """Describes an item's failing rows. The first line is what pytest's short summary shows."""
    place = "" if item.file == FITTED_FILE else f"{item.file}:{item.line}: "
    lines = [*map(_paragraph, rows), place + describe_item(item)]
    if repair and not all(map(is_internal, rows)):
        lines.append(f"to accept this: {repair}")
    return "\n".join(lines)


def describe_item(item: Item) -> str:
    """All that a kernel's result can depend on."""
    parts = [item.problem.describe()]
    if item.values:
        parts.append(f"values from {item.values[0]:g} to {item.values[1]:g}")
    if item.workspace_limit is not None:
        parts.append(f"at most {item.workspace_limit} bytes of workspace")
    if item.repeat:
        parts.append(f"called {item.repeat} times in each pass")
    twin = f"; just after its twin: {item.twin.describe()}" if item.twin else ""
    return ", ".join(parts) + twin


def shown_check(row: Row) -> str | None:
    """A gross error is not headed `rounding`, which would invite loosening a tolerance."""
    is_gross = row.distance and row.tolerance and row.distance > _FAR * row.tolerance
    return "wrong values" if row.check == "rounding" and is_gross else row.check


def _headline(row: Row) -> str:
    distance, tolerance = row.distance, row.tolerance
    if shown_check(row) != row.check and distance and tolerance:
        times = f"{distance / tolerance:,.0f}" if distance < 1e6 * tolerance else "over a million"
        return f"[wrong values] {row.reason}; far beyond rounding, at {times} times the tolerance"
    return describe_failure(row)


def _paragraph(row: Row) -> str:
    subject = "" if row.algo == NO_ALGORITHM else f"{row.algo}: "
    listed = describe_listing(row)
    if row.outcome == "passed":
        headline, listed = f"now passes, but is {listed}", ""
    else:
        headline = _headline(row)
        if row.known and not row.known.change:
            listed = f"a different kind of failure is {listed}"
    labelled = {"rerun": row.rerun, "shrink": row.shrink}
    commands = [f"{label}: {command}" for label, command in labelled.items() if command]
    cause = _likely_cause(row) and f"likely cause: {_likely_cause(row)}"
    body = "\n".join(filter(None, [listed, cause, row.details, *commands]))
    return f"{subject}{headline}\n{textwrap.indent(body, '  ')}"


def summary_lines(report: Report, *, too_little_checked: bool = False) -> list[Line]:
    """The last lines of a run. Call `gate.judge_run` first, which adds the complaints."""
    lines = []
    if "seed" in report.environment:  # It is missing if no worker got as far as its first row.
        for differences in [{}, *report.other_environments]:
            line = Line(describe_backend(report.environment | differences))
            if line not in lines:
                lines.append(line)
    lines.append(Line(f"rows (item and algorithm): {counted(report.rows)}"))
    if outside := sum(bool(row.outside) for row in report.rows):
        lines.append(Line(f"items outside what the kernel declares: {outside:,}"))
    lines += map(Line, _weak_rows(report.rows))
    bad = list(report.complaints)
    if report.incomplete:
        bad.append(f"incomplete: {report.incomplete}")
    if too_little_checked:
        bad += commonest_reasons(report.rows)
    return lines + [Line(text, bad=True) for text in bad]


def common_trait_lines(items: Iterable[Item], rows: Sequence[Row]) -> list[Line]:
    """What the failures that turn the run red have in common, if anything stands out."""
    failures = [row for row in rows if row.outcome in FAILURES and not is_internal(row)]
    if not failures:
        return []
    failed = {row.id for row in failures}
    passed = {row.id for row in rows if row.outcome == "passed"} - failed
    problems = {item.id: item.problem for item in items}
    traits = common_traits(*([problems[i] for i in sorted(ids)] for ids in (failed, passed)))
    texts = [traits] if traits else []
    for cause, count in Counter(filter(None, map(_likely_cause, failures))).most_common(1):
        # One mistake can look like another on a few shapes, such as a tiny one.
        if 2 * count >= len(failures):
            texts.append(f"in {count} of {len(failures)} failing rows, {cause}")
    return [Line(text, bad=True) for text in texts]


def _likely_cause(row: Row) -> str:
    return (row.mismatch or {}).get("likely_cause", "")


def disagreement_lines(rows: Sequence[Row], known_file: str, repair: str) -> list[Line]:
    """Counts the rows that disagree with the known-failure file, if there are any."""
    if not (states := Counter(map(known_state, filter(fails_gate, rows)))):
        return []
    counts = ", ".join(f"{n} {_DISAGREEMENTS[state]}" for state, n in states.items())
    return [
        Line(f"rows that disagree with {known_file}: {counts}", bad=True),
        Line(f"to accept them: {repair}", bad=True),
    ]


def _weak_rows(rows: Sequence[Row]) -> list[str]:
    """Counts the rows that were checked less strictly than usual."""
    counts = {
        "whose rounding check was inconclusive": sum(
            row.rounding == "inconclusive" for row in rows
        ),
        "judged under wider numerics": sum(bool(row.widened) for row in rows),
        "that a result of zeros would pass": sum(bool(row.zeros_pass) for row in rows),
    }
    return [f"rows {words}: {count:,}" for words, count in counts.items() if count]
