"""One self-contained page. All but the list of failures reads without its script."""

import base64
import gzip
import hashlib
import json
import math
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from html import escape
from importlib import resources
from typing import Any

from nvlibs_test.reporting.changes import flattened
from nvlibs_test.reporting.markup import one_line
from nvlibs_test.reporting.overview import Errors, Overview, features_of, is_fixed, kind_of
from nvlibs_test.reporting.report import RowDict, counted, describe_listing, fails_gate

_CHUNK = 250  # Failures whose details the page unpacks at a time.
_MAX_REFUSALS = 20
# The chart spans ratios from 10^-3 to 10^3, and its end bins hold all that lies beyond.
_DECADES, _BINS_PER_DECADE = 3, 6
_BINS = 2 * _DECADES * _BINS_PER_DECADE


def html_page(overview: Overview) -> str:
    css, script, template = (
        (resources.files(__package__) / f"page.{suffix}").read_text(encoding="utf-8")
        for suffix in ("css", "js", "html")
    )
    mood, verdict = overview.verdict()
    matrix, features = _matrix(overview)
    return string.Template(template).substitute(
        css=css,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        mood=mood,
        verdict=_text(verdict),
        warnings="".join(
            f"<li>{_text(f'{run}: {text}')}</li>" for run, text in overview.warnings()
        ),
        runs=_runs(overview),
        matrix=matrix,
        errors=_errors(overview),
        refusals=_refusals(overview),
        data=json.dumps(_data(overview, features), separators=(",", ":")).replace("<", "\\u003c"),
    )


def _text(value: object) -> str:
    return escape(one_line(value)).encode("ascii", "xmlcharrefreplace").decode()


def _table(head: Sequence[str], rows: Iterable[str]) -> str:
    """`head` and `rows` are markup."""
    titles = "".join(f"<th>{title}</th>" for title in head)
    body = "\n".join(f"<tr>{row}</tr>" for row in rows)
    return f"<table><thead><tr>{titles}</tr></thead><tbody>\n{body}</tbody></table>"


def _cells(*values: object, kind: str = "") -> str:
    return "".join(f'<td class="{kind}">{_text(value)}</td>' for value in values)


def _runs(overview: Overview) -> str:
    blocks = []
    for name, run in overview.runs.items():
        facts = list(flattened(run.environment).items())
        for other in run.other_environments:
            facts += [(f"{key} (some workers)", value) for key, value in flattened(other).items()]
        device = f" on {_text(run.environment['device'])}" if "device" in run.environment else ""
        blocks.append(
            f"<details><summary><b>{_text(name)}</b>{device}: {counted(run.rows)}</summary>"
            f"{_table(('Fact', 'Value'), (_cells(*fact) for fact in facts))}</details>"
        )
    return "\n".join(blocks)


def _matrix(overview: Overview) -> tuple[str, dict[Any, int]]:
    """The table, and the number by which the script knows each feature."""
    matrix, rows, last_group = overview.matrix(), [], ""
    for number, ((group, name), cells) in enumerate(matrix.items()):
        row = _cells(group * (group != last_group), kind="group") + _cells(name)
        for column, cell in enumerate(cells):
            content = str(cell)
            if cell.failing or cell.known or cell.fixed:
                content = f'<a href="#failures" data-cell="{column} {number}">{content}</a>'
            row += f'<td class="{cell.mood}">{content}</td>'
        rows.append(row)
        last_group = group
    table = _table(("", "Feature", *map(_text, overview.runs)), rows)
    return table, {feature: number for number, feature in enumerate(matrix)}


def _errors(overview: Overview) -> str:
    ticks = "".join(f"<span>{10.0**power:g}</span>" for power in range(-_DECADES, _DECADES + 1))
    head = (
        "Run",
        "Algorithm",
        "Type",
        "Rows",
        "Median",
        "Worst",
        f'<div class="axis">{ticks}</div>',
    )
    rows = (
        _cells(e.run, e.algo, e.dtype)
        + _cells(f"{len(e.ratios):,}", f"{e.median:.2g}", kind="number")
        + _cells(f"{e.ratios[-1]:.2g}", kind="number bad" if e.ratios[-1] > 1 else "number")
        + f'<td class="chart">{_histogram(e)}</td>'
        for e in overview.errors()
    )
    return _table(head, rows)


def _histogram(errors: Errors) -> str:
    def bin_of(ratio: float) -> int:
        power = math.log10(min(max(ratio, 10.0**-_DECADES), 10.0**_DECADES))
        return max(0, math.ceil((power + _DECADES) * _BINS_PER_DECADE) - 1)

    counts = Counter(map(bin_of, errors.ratios))
    tallest, middle, bars = max(counts.values()), _BINS // 2, ""
    for at, count in counts.items():
        height = 2 + 8 * count / tallest  # One row among thousands must still show.
        bars += (
            f'<rect x="{at}" y="{10 - height:.1f}" width="0.85" height="{height:.1f}"'
            f' class="{"over" if at >= middle else "within"}"><title>{count:,} rows</title></rect>'
        )
    limit = f'<path d="M{middle} 0v10"/>'
    return f'<svg viewBox="0 0 {_BINS} 10" preserveAspectRatio="none">{bars}{limit}</svg>'


def _refusals(overview: Overview) -> str:
    if not (found := overview.refusals()):
        return "<p>Nothing was refused.</p>"
    rows = [_cells(*key) + _cells(f"{n:,}", kind="number") for key, n in found[:_MAX_REFUSALS]]
    if rest := sum(count for _, count in found[_MAX_REFUSALS:]):
        rows.append(_cells("", "other reasons") + _cells(f"{rest:,}", kind="number"))
    return _table(("Run", "Reason", "Rows"), rows)


def _data(overview: Overview, features: dict[Any, int]) -> dict[str, Any]:
    """An index of the failures, and their details. Those beyond the first chunk are compressed."""
    runs = {name: number for number, name in enumerate(overview.runs)}
    index = [
        [
            runs[name],
            _state(row),
            [features[feature] for feature in features_of(row)],
            row["id"],
            row["algo"],
            kind_of(row),
            row.get("reason") or describe_listing(row),
        ]
        for name, row in overview.findings
    ]
    chunks: list[object] = []
    for start in range(0, len(index), _CHUNK):
        details = [_details(row) for _, row in overview.findings[start : start + _CHUNK]]
        chunks.append(_packed(details) if start else details)
    return {
        "runs": list(runs),
        "features": [f"{group}: {name}" for group, name in features],
        "index": index,
        "chunkSize": _CHUNK,
        "chunks": chunks,
    }


def _state(row: RowDict) -> int:
    """The value of its option in the page's list of states."""
    return 2 if is_fixed(row) else int(fails_gate(row))


def _details(row: RowDict) -> dict[str, Any]:
    return {
        **{key: row.get(key) for key in ("reason", "details", "case", "rerun")},
        "place": f"{row['file']}:{row.get('line')}" if row.get("file") else "",
        "listing": describe_listing(row),
        "heat": (row.get("mismatch") or {}).get("heat") or [],
    }


def _packed(value: object) -> str:
    return base64.b64encode(gzip.compress(json.dumps(value).encode(), 6, mtime=0)).decode()
