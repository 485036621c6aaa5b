"""The result of one algorithm on one item, from the check to the report."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

if TYPE_CHECKING:
    from nvlibs_test.core.item import Item

Outcome: TypeAlias = Literal[
    "passed", "failed", "crashed", "timeout", "unsupported", "disabled", "known"
]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
FAILURES = ("failed", "crashed", "timeout")
CHECKED = ("passed", "known", *FAILURES)
NO_ALGORITHM = "*"  # The algorithm of a row about the whole item.
_ALWAYS_WRITTEN = ("reason", "distance", "tolerance")
_EMPTY: tuple[object, ...] = (None, "", (), [], {})


@dataclass(frozen=True, slots=True)
class KnownMatch:
    """The entry of the known-failure file that lists a row, and whether the row agrees with it."""

    state: str  # "expected", "changed" or "fixed".
    reason: str
    kind: tuple[str, ...]
    entry: str  # file:line
    erratic: bool = False
    change: str = ""

    def to_json(self) -> dict[str, Any]:
        data = {name: getattr(self, name) for name in ("state", "reason", "kind", "entry")}
        if self.erratic:
            data["erratic"] = True
        if self.change:
            data["change"] = self.change
        return data

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "KnownMatch":
        erratic, change = bool(data.get("erratic")), data.get("change") or ""
        return cls(
            data["state"], data["reason"], tuple(data["kind"]), data["entry"], erratic, change
        )


@dataclass(slots=True)
class Row:
    """docs/report.md describes the fields. A report writes them in this order."""

    id: str
    label: str
    direction: str
    algo: str
    outcome: Outcome
    reason: str = ""
    check: str | None = None
    error_type: str | None = None
    distance: float | None = None
    tolerance: float | None = None
    rounding: str | None = None
    exact: str | None = None
    wrong: dict[str, float] = field(default_factory=dict)
    zeros_pass: bool | None = None
    outside: bool | None = None
    guards: bool | None = None
    emulated: tuple[str, ...] = ()
    numerics: dict[str, Any] = field(default_factory=dict)
    widened: bool | None = None
    notes: tuple[str, ...] = ()
    workspace_bytes: int = 0
    seconds: dict[str, float] = field(default_factory=dict)
    mismatch: dict[str, Any] | None = None
    details: str = ""
    # `reporting.row_fields.completed_row` fills in the rest, outside the worker.
    operation: str = ""
    dtype: str = ""
    layout: str = ""
    rank: int | None = None
    traits: tuple[str, ...] = ()
    case_hash: str = ""
    known: KnownMatch | None = None
    file: str = ""
    line: int | None = None
    case: str = ""
    rerun: str = ""
    shrink: str = ""

    @classmethod
    def of(cls, item: "Item", algo: str | None, outcome: Outcome, **fields: Any) -> "Row":
        algo = algo or item.algo or NO_ALGORITHM
        return cls(item.id, item.label, item.problem.direction, algo, outcome, **fields)

    def to_json(self) -> dict[str, Any]:
        """The row as a report file holds it, with most empty fields left out."""
        data = {}
        for name in _FIELD_NAMES:
            value = getattr(self, name)
            if value or value not in _EMPTY or name in _ALWAYS_WRITTEN:
                data[name] = value
        if self.known:
            data["known"] = self.known.to_json()
        return data

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Row":
        """Ignores unknown keys, which a later release may have added. Null counts as missing."""
        stated: dict[str, Any] = {"label": "", "direction": ""}
        for key, value in data.items():
            if value is not None and (name := _FIELD_NAMES.get(key)):
                stated[name] = tuple(value) if isinstance(value, list) else value
        if "known" in stated:
            stated["known"] = KnownMatch.from_json(stated["known"])
        return cls(**stated)


# Maps each name to its interned copy, which Python matches to a parameter several times faster.
_FIELD_NAMES = {name: name for name in Row.__dataclass_fields__}


class CheckFailed(Exception):
    """`check` names the kind of failure; `fields` are further fields of the row."""

    def __init__(self, check: str, reason: str, **fields: Any) -> None:
        super().__init__(reason)
        self.fields = {"check": check, **fields}
