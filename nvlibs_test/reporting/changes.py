"""What `diff` found between two runs, and how it is printed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nvlibs_test.reporting.markup import code, one_line, table


class Kind(NamedTuple):
    title: str
    regression: bool


KINDS = {
    "incomplete": Kind("Incomplete runs", True),
    "complaint": Kind("Failed, apart from the rows", True),
    "case": Kind("Cases that changed under the same id", True),
    "failure": Kind("New failures", True),
    "changed": Kind("Failing in a different way", True),
    "worse": Kind("Failing much worse", True),
    "unsupported": Kind("Became unsupported or disabled", True),
    "vanished": Kind("Vanished", True),
    "algorithm": Kind("Algorithms that no longer run", True),
    "slower": Kind("Slower", True),
    "growth": Kind("Errors that grew but still pass", False),
    "known": Kind("New failures that are listed as known", False),
    "untried": Kind("Failing configs that are no longer offered", False),
    "switched": Kind("Run on another engine", False),
    "noisy": Kind("Changed by less than their noise", False),
    "fixed": Kind("Fixed", False),
    "faster": Kind("Faster", False),
    "added": Kind("Newly checked", False),
}


class Change(NamedTuple):
    subject: str
    algo: str
    detail: str
    weight: float = 0.0  # The heaviest are shown first.


@dataclass
class Changes:
    old: Mapping[str, Any]  # The environments.
    new: Mapping[str, Any]
    found: dict[str, list[Change]] = field(default_factory=dict)
    compared: int = 0  # Rows that either run checked or timed.
    unchanged: str = ""
    ignored: tuple[str, ...] = ()  # Kinds that are shown, but are no regression.

    def add(self, kind: str, change: Change) -> None:
        self.found.setdefault(kind, []).append(change)

    def is_regression(self, kind: str) -> bool:
        return KINDS[kind].regression and kind not in self.ignored

    @property
    def regressed(self) -> bool:
        return any(map(self.is_regression, self.found))

    def to_text(self, limit: int | None) -> str:
        blocks = []
        if facts := self._environment():
            blocks.append(["Environment", *(f"  {key}: {a} -> {b}" for key, a, b in facts)])
        for title, shown, rest in self._sections(limit):
            block = [title]
            for change in shown:
                algo = f" [{change.algo}]" if change.algo else ""
                block.append(f"  {change.subject}{algo}  {change.detail}".rstrip())
            if rest:
                block.append(f"  {rest}")
            blocks.append(block)
        blocks.append([self._conclusion()])
        return "\n\n".join("\n".join(block) for block in blocks) + "\n"

    def to_markdown(self, limit: int | None) -> str:
        blocks = [f"## {self._conclusion()}"]
        if facts := self._environment():
            blocks.append(table(("Environment", "Old", "New"), ([*map(code, f)] for f in facts)))
        for title, shown, rest in self._sections(limit):
            cells = ([code(c.subject), code(c.algo), code(c.detail)] for c in shown)
            blocks += [f"### {title}", table(("Item", "Algorithm", "Change"), cells), rest]
        return "\n\n".join(filter(None, blocks)) + "\n"

    def _conclusion(self) -> str:
        if self.regressed:
            count = sum(len(self.found[kind]) for kind in filter(self.is_regression, self.found))
            return f"Regressions: {count:,}. {self.unchanged}"
        return f"No regression. {self.unchanged}" if self.compared else "Nothing was compared."

    def _sections(self, limit: int | None) -> Iterator[tuple[str, list[Change], str]]:
        for kind in sorted(self.found, key=list(KINDS).index):
            changes = sorted(self.found[kind], key=lambda change: -change.weight)
            mark = f" (regression: {kind})" if self.is_regression(kind) else ""
            alike: dict[tuple[str, str], list[str]] = {}  # Algorithms that changed alike.
            for change in changes:
                alike.setdefault((change.subject, change.detail), []).append(change.algo)
            lines = list(alike.items())[:limit]
            shown = [
                Change(one_line(subject), one_line(", ".join(algos)), one_line(detail))
                for (subject, detail), algos in lines
            ]
            left = len(changes) - sum(len(algos) for _, algos in lines)
            rest = f"and {left:,} more; --all lists them" if left else ""
            yield f"{KINDS[kind].title}: {len(changes):,}{mark}", shown, rest

    def _environment(self) -> list[tuple[str, str, str]]:
        old, new = flattened(self.old), flattened(self.new)
        return [
            (one_line(key), one_line(old.get(key, "(none)")), one_line(new.get(key, "(none)")))
            for key in old | new
            if old.get(key) != new.get(key)
        ]


def flattened(facts: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in facts.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{name}": inner for name, inner in value.items()}
        elif value is not None:
            flat[key] = value
    return flat
