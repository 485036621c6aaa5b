"""The verdict on one algorithm for one item: a row of the report."""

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


@dataclass
class Row:
    """docs/report.md describes the fields."""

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
    guards: bool | None = None
    emulated: tuple[str, ...] = ()
    numerics: dict[str, Any] = field(default_factory=dict)
    widened: bool | None = None
    notes: tuple[str, ...] = ()
    workspace_bytes: int = 0
    seconds: dict[str, float] = field(default_factory=dict)
    mismatch: dict[str, Any] | None = None
    details: str = ""

    @classmethod
    def of(cls, item: "Item", algo: str | None, outcome: Outcome, **fields: Any) -> "Row":
        algo = algo or item.algo or NO_ALGORITHM
        return cls(item.id, item.label, item.problem.direction, algo, outcome, **fields)


class CheckFailed(Exception):
    """`check` names the kind of failure; `fields` are further fields of the row."""

    def __init__(self, check: str, reason: str, **fields: Any) -> None:
        super().__init__(reason)
        self.fields = {"check": check, **fields}
