"""The JSON report. docs/report.md describes its format."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from nvlibs_test.core.row import FAILURES, OUTCOMES

RowDict: TypeAlias = dict[str, Any]

FORMAT_VERSION = 1
encode = json.JSONEncoder(allow_nan=False, default=str).encode
LOST_COVERAGE = "lost coverage: "  # Starts that complaint.
_ALWAYS_STATED = ("reason", "distance", "tolerance")


@dataclass
class Report:
    environment: dict[str, Any]
    rows: list[RowDict]
    incomplete: str = ""  # Why results are missing.
    complaints: list[str] = field(default_factory=list)  # What else failed the run.
    shard: dict[str, Any] | None = None
    # For each further environment among the workers or shards, the facts in which it differs.
    other_environments: list[dict[str, Any]] = field(default_factory=list)

    def to_json(self) -> str:
        """One row per line, so that line-based tools work on it too."""
        optional = ("incomplete", "complaints", "shard", "other_environments")
        head = {
            "format_version": FORMAT_VERSION,
            "complete": not self.incomplete,
            **{name: getattr(self, name) for name in optional if getattr(self, name)},
            "environment": self.environment,
            "summary": summary(self.rows),
        }
        body = ",\n".join(map(encode, self.rows))
        return f'{encode(head)[:-1]}, "results": [\n{body}\n]}}\n'

    def note_environment(self, facts: dict[str, Any]) -> None:
        other = {key: value for key, value in facts.items() if self.environment.get(key) != value}
        if other and other not in self.other_environments:
            self.other_environments.append(other)


def summary(rows: Iterable[RowDict]) -> dict[str, int]:
    counts = Counter(row["outcome"] for row in rows)
    return {outcome: counts[outcome] for outcome in OUTCOMES}


def counted(rows: Iterable[RowDict]) -> str:
    return ", ".join(f"{n:,} {outcome}" for outcome, n in summary(rows).items() if n) or "none"


def lean(row: RowDict) -> RowDict:
    """`row` without its empty fields."""
    empty: tuple[object, ...] = (None, "", (), [], {})
    return {key: value for key, value in row.items() if value not in empty or key in _ALWAYS_STATED}


def case_hash(case_text: str) -> str:
    return hashlib.sha256(case_text.encode(errors="backslashreplace")).hexdigest()[:12]


def known_state(row: RowDict) -> str | None:
    return (row.get("known") or {}).get("state")


def is_internal(row: RowDict) -> bool:
    """Whether the fault is in nvlibs-test, so that the row says nothing of the kernel."""
    return row.get("check") == "internal"


def fails_gate(row: RowDict) -> bool:
    return row["outcome"] in FAILURES or known_state(row) == "fixed"


def describe_listing(row: RowDict) -> str:
    """What the known-failure file says of a row, if anything."""
    if not (known := row.get("known")):
        return ""
    listing = f"listed at {known['entry']} as [{', '.join(known['kind'])}] {known['reason']}"
    return f"{listing}; but now {known['change']}" if known.get("change") else listing


def describe_failure(row: RowDict) -> str:
    return f"[{row.get('check') or row['outcome']}] {row.get('reason') or ''}".rstrip()
