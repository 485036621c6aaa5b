"""The JSON report. docs/report.md describes its format."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from nvlibs_test.core.row import FAILURES, OUTCOMES, Row

FORMAT_VERSION = 1
encode = json.JSONEncoder(allow_nan=False, default=str).encode
LOST_COVERAGE = "lost coverage: "  # The start of the complaint about items no longer checked.


@dataclass
class Report:
    environment: dict[str, Any]
    rows: list[Row]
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
        body = ",\n".join(encode(row.to_json()) for row in self.rows)
        return f'{encode(head)[:-1]}, "results": [\n{body}\n]}}\n'

    def note_environment(self, facts: dict[str, Any]) -> None:
        other = {key: value for key, value in facts.items() if self.environment.get(key) != value}
        if other and other not in self.other_environments:
            self.other_environments.append(other)


def summary(rows: Iterable[Row]) -> dict[str, int]:
    counts = Counter(row.outcome for row in rows)
    return {outcome: counts[outcome] for outcome in OUTCOMES}


def counted(rows: Iterable[Row]) -> str:
    return ", ".join(f"{n:,} {outcome}" for outcome, n in summary(rows).items() if n) or "none"


def case_hash(case_text: str) -> str:
    return hashlib.sha256(case_text.encode(errors="backslashreplace")).hexdigest()[:12]


def known_state(row: Row) -> str | None:
    return row.known.state if row.known else None


def is_internal(row: Row) -> bool:
    """Whether the fault is in nvlibs-test, so that the row says nothing of the kernel."""
    return row.check == "internal"


def fails_gate(row: Row) -> bool:
    return row.outcome in FAILURES or known_state(row) == "fixed"


def describe_listing(row: Row) -> str:
    """What the known-failure file says of a row, if anything."""
    if not (known := row.known):
        return ""
    listing = f"listed at {known.entry} as [{', '.join(known.kind)}] {known.reason}"
    return f"{listing}; but now {known.change}" if known.change else listing


def describe_failure(row: Row) -> str:
    return f"[{row.check or row.outcome}] {row.reason}".rstrip()
