"""A summary of runs in Markdown, short enough for a CI job's page."""

from collections.abc import Iterator, Sequence

from nvlibs_test.core.row import FAILURES
from nvlibs_test.reporting.markup import code, code_block, table
from nvlibs_test.reporting.overview import Overview, is_fixed, kind_of
from nvlibs_test.reporting.report import counted, describe_listing

_MAX_LISTED = 30
_MAX_DETAILED = 3
_MAX_DETAIL_CHARACTERS = 4000


def markdown_page(overview: Overview) -> str:
    return "\n\n".join(_blocks(overview)) + "\n"


def _blocks(overview: Overview) -> Iterator[str]:
    yield f"## {overview.headline()[1]}"
    yield from (f"**Warning:** {code(name)}: {code(text)}" for name, text in overview.warnings())
    runs = [
        [code(name), code(run.environment.get("device", "")), counted(run.rows)]
        for name, run in overview.runs.items()
    ]
    yield table(("Run", "Device", "Rows"), runs)

    if failures := [finding for finding in overview.findings if finding[1].outcome in FAILURES]:
        lines = [
            [*map(code, (name, row.id, row.algo, kind_of(row), row.reason))]
            for name, row in failures[:_MAX_LISTED]
        ]
        yield "### Failures"
        yield from _listing(("Run", "Item", "Algorithm", "Kind", "Reason"), lines, len(failures))
        for _, row in failures[:_MAX_DETAILED]:
            if parts := [text for text in (row.rerun, row.case, row.details) if text]:
                text = "\n\n".join(part.rstrip() for part in parts)[:_MAX_DETAIL_CHARACTERS]
                yield f"{code(row.id)} {code(row.algo)}\n\n{code_block(text)}"

    if fixed := [finding for finding in overview.findings if is_fixed(finding[1])]:
        lines = [
            [*map(code, (name, row.id, row.algo, describe_listing(row)))]
            for name, row in fixed[:_MAX_LISTED]
        ]
        yield "### Fixed, but still listed as known"
        yield from _listing(("Run", "Item", "Algorithm", "Entry"), lines, len(fixed))

    yield "### Features"
    cells = (
        [group, code(name), *(f"**{cell}**" if cell.failing else str(cell) for cell in cells)]
        for (group, name), cells in overview.matrix().items()
    )
    yield table(("", "Feature", *map(code, overview.runs)), cells)
    if errors := overview.errors():
        lines = [
            [*map(code, e[:3]), f"{len(e.ratios):,}", f"{e.median:.2g}", f"{e.ratios[-1]:.2g}"]
            for e in errors[:_MAX_LISTED]
        ]
        yield "### Error over tolerance\n\nAbove 1 fails."
        head = ("Run", "Algorithm", "Type", "Rows", "Median", "Worst")
        yield from _listing(head, lines, len(errors))


def _listing(head: Sequence[str], lines: list[list[str]], total: int) -> Iterator[str]:
    yield table(head, lines)
    if total > len(lines):
        yield f"The HTML report has {total - len(lines):,} more."
