"""How badly a row failed, and when one failure is much worse than another."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nvlibs_test.core.row import Row
from nvlibs_test.reporting.environment import hardware

PASSES = ("rounding", "exact", "tolerance")


class Mismatch(NamedTuple):
    wrong: float  # The share of the elements.
    distance: float = 0.0  # Of the worst one. 0 if it was not measured.


class Margin(NamedTuple):
    """How far one fault may vary. `python -m tools.benchmarks.severity` counts the false alarms."""

    distance: float  # A factor.
    wrong: float  # A factor on the share of wrong elements.
    least_wrong: int  # Fewer wrong elements than this count as this many.
    pools_passes: bool  # Whether each pass may be as wrong as the worst one was.


NARROW = Margin(distance=10, wrong=10, least_wrong=1, pools_passes=False)
# With other data or another processor's order of sums, a fault that needs unlucky values strikes
# more or less often and in another pass, and the worst of a few wrong elements may be of any size.
WIDE = Margin(distance=1000, wrong=10, least_wrong=16, pools_passes=True)
_ADDED_SHARE = 0.5  # Also much worse: above a tenth wrong, the share cannot grow ten times.
_FEW_ELEMENTS = 8  # In a result this small, any share may be wrong by chance.


class Origin(NamedTuple):
    """What a fault's size depends on, apart from the library."""

    seed: int = 0
    hardware: str = ""

    @classmethod
    def of(cls, facts: Mapping[str, Any]) -> "Origin":
        return cls(facts.get("seed", 0), hardware(facts))


@dataclass(frozen=True)
class Severity:
    """`passes` has only those with wrong elements."""

    passes: Mapping[str, Mismatch] = field(default_factory=dict)
    error_types: tuple[str, ...] = ()
    origin: Origin = field(default_factory=Origin)

    @classmethod
    def of(cls, row: Row, origin: Origin) -> "Severity":
        check, wrong = row.check, row.wrong
        if not wrong and check in PASSES and row.mismatch and (elements := element_count(row)):
            wrong = {check: row.mismatch.get("count", 0) / elements}  # An older report's row.
        distance = math.inf if row.distance is None else row.distance
        passes = {
            name: Mismatch(wrong[name], distance if name == check else 0.0)
            for name in PASSES
            if wrong.get(name)
        }
        return cls(passes, (row.error_type,) if row.error_type else (), origin)

    def __bool__(self) -> bool:
        return bool(self.passes or self.error_types)

    def merged(self, other: "Severity") -> "Severity":
        """The worse of the two in every respect, with the other's origin."""
        passes = dict(self.passes)
        for name, new in other.passes.items():
            old = passes.get(name, new)
            passes[name] = Mismatch(max(old.wrong, new.wrong), max(old.distance, new.distance))
        error_types = tuple(sorted({*self.error_types, *other.error_types}))
        return Severity(passes, error_types, other.origin)

    @property
    def tolerances(self) -> set[str]:
        """The values of --nv_tolerance under which the passes ran."""
        return {"upstream" if name == "tolerance" else "derived" for name in self.passes}

    def comparable(self, before: "Severity") -> bool:
        return not before.passes or self.tolerances <= before.tolerances

    def beyond(self, before: "Severity", elements: int) -> str | None:
        """Says why a record of `before` does not excuse this failure. None if it does."""
        return self.other_error(before) or self.much_worse(before, elements)

    def other_error(self, before: "Severity") -> str | None:
        if before.error_types and not set(self.error_types) <= set(before.error_types):
            return f"it raises {', '.join(self.error_types)}, not {' or '.join(before.error_types)}"
        return None

    def much_worse(self, before: "Severity", elements: int) -> str | None:
        """Says how this is much worse, if it is. `elements` is the result's size, or 0."""
        if not self.comparable(before):
            return None
        margin = NARROW if self.origin == before.origin else WIDE
        least = margin.least_wrong / elements if elements else 0.0
        if margin.pools_passes:
            least = max([least, *(was.wrong for was in before.passes.values())])
        for name, now in self.passes.items():
            was = before.passes.get(name, Mismatch(0.0))
            base = max(was.wrong, least)
            if now.wrong > margin.wrong * base or (
                now.wrong > base + _ADDED_SHARE and elements > _FEW_ELEMENTS
            ):
                return (
                    f"wrong elements in the {name} pass went from {100 * was.wrong:.3g}%"
                    f" to {100 * now.wrong:.3g}%"
                )
            if was.distance and now.distance > margin.distance * was.distance:
                return (
                    f"the distance in the {name} pass went from {was.distance:.3g}"
                    f" to {now.distance:.3g}"
                )
        return None


def element_count(row: Row) -> int:
    """The size of the result, or 0 if the row does not say."""
    return math.prod((row.mismatch or {}).get("shape") or [0])
