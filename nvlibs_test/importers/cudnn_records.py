"""The records of a cuDNN API log, as trees of fields."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from nvlibs_test.core.arrays import Shape
from nvlibs_test.importers.findings import Inexpressible
from nvlibs_test.importers.lines import numbered_lines

# Searched for, since a launcher may put a rank or a time before each line.
_HEADER = re.compile(r"([IWE])! CuDNN \(v[^)]*\) function (\w+)\(\) called:")
_FIELD = re.compile(r"( +)([^:]*): type=([^;:]*)(?:; val=([^;]*))?")
_MAX_DEPTH = 32


@dataclass(frozen=True)
class Field:
    """A value, or a descriptor with fields of its own. What is missing raises Inexpressible."""

    name: str
    kind: str = ""
    value: str = ""
    children: tuple["Field", ...] = ()

    def get(self, *names: str) -> "Field | None":
        return next((child for child in self.children if child.name in names), None)

    def child(self, *names: str) -> "Field":
        """The field with one of these names, which differ between releases and functions."""
        if not (child := self.get(*names)):
            raise Inexpressible(f"the log shows no {names[0]} in {self.name}")
        return child

    def word(self, *names: str) -> str:
        """An enum's name, without its number."""
        return self.child(*names).value.partition(" ")[0]

    def real(self, *names: str) -> float:
        try:
            return float(self.child(*names).value)
        except ValueError:
            raise Inexpressible(f"{names[0]} in {self.name} is not a number") from None

    def integers(self, *names: str) -> Shape:
        """Resampling gives its numbers as fractions."""
        parts = self.child(*names).value.strip("[]").split(",")
        if not all(re.fullmatch(r" ?-?[0-9]{1,18}(/1)?", part) for part in parts):
            raise Inexpressible(f"{names[0]} in {self.name} is not a list of whole numbers")
        return tuple(int(part.removesuffix("/1")) for part in parts)

    def descendants(self) -> Iterator["Field"]:
        for child in self.children:
            yield child
            yield from child.descendants()


@dataclass
class Record:
    function: str
    line: int
    lines: list[str] = field(default_factory=list)
    complete: bool = False

    def tree(self) -> Field:
        # Each level is the indent, name, type and value of an open descriptor, and its fields.
        stack: list[tuple[int, tuple[str, str, str], list[Field]]] = [(0, ("", "", ""), [])]

        def close(indent: int) -> None:
            while stack[-1][0] >= indent or len(stack) > _MAX_DEPTH:
                _, head, children = stack.pop()
                stack[-1][2].append(Field(*head, tuple(children)))

        for match in filter(None, map(_FIELD.match, self.lines)):
            close(len(match[1]))
            stack.append((len(match[1]), (match[2], match[3], match[4] or ""), []))
        close(1)
        return Field(self.function, children=tuple(stack[0][2]))


def records(path: Path, wanted: Callable[[str], object]) -> Iterator[Record]:
    """The calls of the wanted functions, without the lines that differ from call to call."""
    record = None
    for number, line in numbered_lines(path):
        if "! CuDNN (" in line and (header := _HEADER.search(line)):
            if record:
                yield record
            # Warnings and errors have the same header as the call that they are about.
            record = Record(header[2], number) if header[1] == "I" and wanted(header[2]) else None
        elif record and (start := line.find("i! ")) >= 0:
            if line.startswith("i! Time:", start):
                record.complete = True
                yield record
                record = None
            elif "addr=" not in line and "streamId=" not in line:
                record.lines.append(line[start + 2 :].rstrip())
    if record:
        yield record
