"""Checks many short-lived cases quickly, and says in what way each fails."""

import dataclasses
import functools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

from nvlibs_test.checks.engine import CheckEngine
from nvlibs_test.core.item import Item
from nvlibs_test.core.row import FAILURES, NO_ALGORITHM, Row
from nvlibs_test.core.settings import Settings
from nvlibs_test.worker.client import WorkerClient

Patience: TypeAlias = Literal["glance", "look", "proof"]

WRONG, UNWRITTEN = "wrong values", "unwritten elements"
CRASH, HANG, ERROR = "crash", "hang", "error"
# The first five checks count as one kind, since a read of stray memory can fail any of them.
_KINDS = {
    **dict.fromkeys(("rounding", "exact", "tolerance", "stray_read", "determinism"), WRONG),
    **{"unwritten": UNWRITTEN, "crash": CRASH, "timeout": HANG, "shape": "wrong shape"},
}
_COSTS_A_WORKER = ("crash", "timeout", "stray_write")
_CHECKS_PER_WORKER = 300  # Starting a worker takes about as long as this many small checks.
# After how many seconds a small call is taken to hang. "proof" leaves it to the real timeout.
# A first call may load half a library, so only cases like one that hung get the shortest.
_PATIENCE = {"glance": 1.0, "look": 8.0, "proof": None}
_MULTIPLY_ADDS_PER_SECOND = 1e8


@dataclass(frozen=True)
class Failure:
    item: Item
    row: Row

    @property
    def kind(self) -> str:
        check = self.row.check or ERROR
        return _KINDS.get(check, check.replace("_", " "))

    @property
    def way(self) -> tuple[str, str]:
        """Equal for two failures of one kind. Two errors must also have the same words."""
        words = self.row.reason.partition("\n")[0] if self.kind == ERROR else ""
        return self.kind, " ".join(re.findall(r"\b[^\W\d]{2,}\b", words))

    @property
    def margin(self) -> float:
        """How many times the tolerance the error is."""
        distance, tolerance = self.row.distance, self.row.tolerance
        return distance / tolerance if self.kind == WRONG and distance and tolerance else math.inf

    @property
    def costly(self) -> bool:
        return self.row.check in _COSTS_A_WORKER


class SearchClient(WorkerClient):
    """A client that reports a hang before the real timeout, until `hasty` is switched off."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.cost = 0  # The work done so far, in checks, so that no choice depends on the clock.
        self.hasty = True

    def __enter__(self) -> "SearchClient":
        return self

    @functools.cached_property
    def has_declaration(self) -> bool:
        (answer,) = self.run(_has_declaration)
        return answer

    def operations(self) -> list[str]:
        return list(self.run(_operations))

    def rows(self, item: Item, algo: str = NO_ALGORITHM, patience: Patience = "look") -> list[Row]:
        """The item's rows, or only those of `algo` if one is named."""
        timeout = self.settings.timeout
        if self.hasty and (seconds := _PATIENCE[patience]):
            seconds += item.problem.multiply_adds / _MULTIPLY_ADDS_PER_SECOND
            timeout = min(seconds, timeout or math.inf)
        rows, named = [], algo != NO_ALGORITHM
        for row in self.results(dataclasses.replace(item, algo=algo) if named else item, timeout):
            rows.append(row)
            if named and row.outcome in ("crashed", "timeout"):
                break  # Going on would start a new worker with nothing left to do.
        self.cost += 1 + _CHECKS_PER_WORKER * sum(row.check in _COSTS_A_WORKER for row in rows)
        return [row for row in rows if row.algo == algo or not named]

    def failure(self, item: Item, algo: str, patience: Patience = "look") -> Failure | None:
        return next(iter(failures(item, self.rows(item, algo, patience))), None)

    def start_afresh(self) -> None:
        """The next check gets a worker whose memory no earlier case has damaged."""
        self.cost += _CHECKS_PER_WORKER
        self.retire()


def failures(item: Item, rows: list[Row]) -> list[Failure]:
    return [Failure(item, row) for row in rows if row.outcome in FAILURES]


def _operations(engine: CheckEngine) -> Iterator[str]:
    backend = engine.backend
    yield from backend.operations
    if backend.accepts and "bias" in backend.accepts.features:
        yield "fused_conv"


def _has_declaration(engine: CheckEngine) -> Iterator[bool]:
    yield engine.backend.accepts is not None
