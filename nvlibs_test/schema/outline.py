"""Where each field of a textproto stands, which protobuf's parser does not keep."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

MAX_STRING = 65_536  # Characters between two quotes.
MAX_BACKSLASHES = 200  # In a row. Protobuf's parser takes quadratic time on such a run.

# A string need not be closed: if it had to be, each later quote would scan the line again.
_STRINGS = [rf"{quote}(?:[^{quote}\\]|\\.){{0,{MAX_STRING + 2}}}{quote}?" for quote in "\"'"]
_TOKEN = re.compile("|".join([r"#.*", *_STRINGS, r"\w+", r"[:{}<>]"]))


class StringPastLimit(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


@dataclass
class Node:
    """A message or a field in the text."""

    line: int
    text: str = ""  # A string field's value, with its escapes as written.
    fields: dict[str, "Node"] = field(default_factory=dict)
    messages: dict[str, list["Node"]] = field(default_factory=dict)

    def find(self, path: str) -> "Node | None":
        """The field or first message at a dotted path."""
        name, _, rest = path.partition(".")
        if name in self.messages:
            child = self.messages[name][0]
            return child.find(rest) if rest else child
        return None if rest else self.fields.get(name)


def outline(text: str) -> Node:
    """Scans any text, well-formed or not. Raises StringPastLimit."""
    return _scan(text)[0]


def place_at_end(text: str) -> tuple[tuple[str, ...], str]:
    """The messages that are still open where `text` ends, and the field that was named last."""
    _, path, name, word = _scan(text)
    return path, word or name


def _scan(text: str) -> tuple[Node, tuple[str, ...], str, str]:
    """The outline, and then at the end: the open messages, the last field, and a bare word."""
    node = root = Node(1)
    parents: list[tuple[Node, str]] = []
    name = word = ""
    for number, line in enumerate(text.split("\n"), 1):
        for token in _TOKEN.findall(line):
            first = token[0]
            if first == "#":
                continue
            if first == ":":
                name = word
                node.fields.setdefault(name, Node(number))
            elif first in "{<":
                name = word or name
                parents.append((node, name))
                node.messages.setdefault(name, []).append(node := Node(number))
            elif first in "}>" and parents:
                node, name = parents.pop()
            elif first in "\"'":
                _check_string(token, number)
                if name in node.fields and len(node.fields[name].text) < MAX_STRING:
                    node.fields[name].text += token[1:-1]
            word = token if first.isalnum() or first == "_" else ""
    is_bare = not text.rstrip().endswith(",")  # A word before a comma is a value.
    return root, tuple(opened for _, opened in parents), name, word if is_bare else ""


def _check_string(token: str, line: int) -> None:
    if len(token) > MAX_STRING + 2:
        cause = f"a quote is not closed within the limit of {MAX_STRING:,} characters"
        raise StringPastLimit(line, cause)
    if "\\" * (MAX_BACKSLASHES + 1) in token:
        raise StringPastLimit(line, f"past the limit of {MAX_BACKSLASHES} backslashes in a row")


def blame(fields: Sequence[str], nodes: Sequence[Node]) -> int:
    """The line of the first of `fields` in the first of `nodes` that states any, or near it."""
    for paths in (fields, [path.partition(".")[0] for path in fields]):
        for node in nodes:
            for path in paths:
                if found := node.find(path):
                    return found.line
    return nodes[0].line
