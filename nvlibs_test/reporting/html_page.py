"""One self-contained page. Only the list of failures needs JavaScript."""

import base64
import gzip
import hashlib
import json
import math
from collections import Counter
from importlib import resources
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from nvlibs_test.core.row import Row
from nvlibs_test.reporting.changes import flattened
from nvlibs_test.reporting.markup import one_line
from nvlibs_test.reporting.overview import Errors, Overview, features_of, is_fixed, kind_of
from nvlibs_test.reporting.report import Report, counted, describe_listing, fails_gate

_CHUNK = 250  # Failures whose details the page unpacks at a time.
_MAX_REFUSALS = 20
# The chart spans ratios from 10^-3 to 10^3, and its end bins hold all that lies beyond.
_DECADES, _BINS_PER_DECADE = 3, 6
_BINS = 2 * _DECADES * _BINS_PER_DECADE


class Bar(NamedTuple):
    """One bar of a histogram, which is 10 units high."""

    bin: int
    height: float
    rows: int


def html_page(overview: Overview) -> str:
    """page.html is the template. Jinja escapes every value but our own style sheet and script."""
    jinja = jinja2.Environment(
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else one_line(value),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    jinja.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    jinja.filters.update(format_as=format, counted=counted, facts=_facts, histogram=_histogram)
    script, matrix, refusals = _resource("page.js"), overview.matrix(), overview.refusals()
    header_class, headline = overview.headline()
    page = jinja.from_string(_resource("page.html")).render(
        css=Markup(_resource("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        header_class=header_class,
        headline=headline,
        warnings=overview.warnings(),
        runs=overview.runs,
        matrix=matrix,
        errors=overview.errors(),
        ticks=[10.0**power for power in range(-_DECADES, _DECADES + 1)],
        bins=_BINS,
        refusals=refusals[:_MAX_REFUSALS],
        other_refusals=sum(count for _, count in refusals[_MAX_REFUSALS:]),
        data=_data(overview, {feature: number for number, feature in enumerate(matrix)}),
    )
    # An ASCII page reads the same whatever encoding a web server declares for it.
    return page.encode("ascii", "xmlcharrefreplace").decode()


def _resource(name: str) -> str:
    return (resources.files(__package__) / name).read_text(encoding="ascii")


def _facts(run: Report) -> list[tuple[str, Any]]:
    facts = list(flattened(run.environment).items())
    for other in run.other_environments:
        facts += [(f"{key} (some workers)", value) for key, value in flattened(other).items()]
    return facts


def _histogram(errors: Errors) -> list[Bar]:
    def bin_of(ratio: float) -> int:
        power = math.log10(min(max(ratio, 10.0**-_DECADES), 10.0**_DECADES))
        return max(0, math.ceil((power + _DECADES) * _BINS_PER_DECADE) - 1)

    counts = Counter(map(bin_of, errors.ratios))
    tallest = max(counts.values())
    # The least height is 2, so that one row among thousands still shows.
    return [Bar(at, 2 + 8 * count / tallest, count) for at, count in counts.items()]


def _data(overview: Overview, features: dict[Any, int]) -> dict[str, Any]:
    """An index of the failures, and their details. Those beyond the first chunk are compressed."""
    runs = {name: number for number, name in enumerate(overview.runs)}
    index = [
        [
            runs[name],
            _state(row),
            [features[feature] for feature in features_of(row)],
            row.id,
            row.algo,
            kind_of(row),
            row.reason or describe_listing(row),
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


def _state(row: Row) -> int:
    """0 for known, 1 for failing and 2 for fixed, as in the page's filter by state."""
    return 2 if is_fixed(row) else int(fails_gate(row))


def _details(row: Row) -> dict[str, Any]:
    return {
        "reason": row.reason,
        "details": row.details,
        "case": row.case,
        "rerun": row.rerun,
        "place": f"{row.file}:{row.line}" if row.file else "",
        "listing": describe_listing(row),
        "heat": (row.mismatch or {}).get("heat") or [],
    }


def _packed(value: object) -> str:
    return base64.b64encode(gzip.compress(json.dumps(value).encode(), 6, mtime=0)).decode()
