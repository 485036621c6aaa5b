"""Reads and parses a textproto, with errors that name the file, the line and the cause."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import Message

from nvlibs_test.core.errors import BadInput, WrongKind
from nvlibs_test.schema.outline import Node, StringPastLimit, outline
from nvlibs_test.schema.parse_errors import explain

MAX_FILE_BYTES = 64 << 20  # About 200,000 cases.

# The kinds of file, by their message: how to name one, and the endings of its top-level fields.
_KINDS = {
    "Tests": ("case", ("_test",)),
    "Benchmarks": ("benchmark", ("_benchmark",)),
    "KnownFailures": ("known-failure", ("known_failure", "coverage", "format_version")),
}


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise BadInput(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB; split it")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}:{line}: not UTF-8 text; save the file as UTF-8") from None


def located(file: str, line: int, label: str, cause: str) -> str:
    return f'{file}:{line}: case "{label}": {cause}' if label else f"{file}:{line}: {cause}"


def parse(text: str, message: Message, file: str) -> Node:
    """Fills `message` from `text` and returns the text's outline, or raises BadInput."""
    try:
        root = outline(text)
    except StringPastLimit as error:
        raise BadInput(f"{file}:{error.line}: {error}") from None
    # A lone CR would let a comment swallow the cases after it.
    if stray := re.search(r"\r(?![\r\n]|$)", text):
        line = text.count("\n", 0, stray.start()) + 1
        raise BadInput(f"{file}:{line}: a line ends in a bare CR; use LF or CRLF")
    _check_kind(root, message.DESCRIPTOR.name, file)
    lines_read = 0

    def lines() -> Iterator[str]:  # Some of the parser's errors carry no line of their own.
        nonlocal lines_read
        for line in text.split("\n"):
            lines_read += 1
            yield line

    try:
        text_format.ParseLines(lines(), message)  # type: ignore[attr-defined]
    except (text_format.ParseError, ValueError, OverflowError) as error:
        line, column = lines_read, 1
        if isinstance(error, text_format.ParseError):
            line, column = error.GetLine() or line, error.GetColumn() or column
        cause = explain(str(error), message.DESCRIPTOR, *_split_at(text, line, column))
        raise BadInput(located(file, line, _label_at(root, line), printable(cause))) from None
    return root


def unknown_enums(message: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    """The path and cause of each enum given as a number that has no name; proto3 accepts those."""
    for field, value in message.ListFields():
        if isinstance(value, Message):
            yield from unknown_enums(value, f"{prefix}{field.name}.")
        elif field.enum_type and value not in field.enum_type.values_by_number:
            known = ", ".join(f"{v.name} ({v.number})" for v in field.enum_type.values)
            yield prefix + field.name, f"{field.name} has no value {value}; choose from {known}"


def _check_kind(root: Node, wanted: str, file: str) -> None:
    nodes = {**root.fields, **{name: group[0] for name, group in root.messages.items()}}
    for kind, (noun, endings) in _KINDS.items():
        if kind != wanted and nodes and all(name.endswith(endings) for name in nodes):
            line = min(node.line for node in nodes.values())
            raise WrongKind(f"{file}:{line}: this is a {noun} file, not a {_KINDS[wanted][0]} file")


def _label_at(root: Node, line: int) -> str:
    cases = [case for group in root.messages.values() for case in group if case.line <= line]
    if not cases:
        return ""
    case = max(cases, key=lambda node: node.line)
    label = case.find("reference.label") or case.find("label")
    return label.text if label else ""


def _split_at(text: str, line: int, column: int) -> tuple[str, str]:
    """The text before a place, and a little of what follows. Both numbers count from 1."""
    offset = sum(len(earlier) + 1 for earlier in text.split("\n")[: line - 1]) + column - 1
    return text[:offset], text[offset : offset + 1000]


def printable(text: str) -> str:
    """`text` with control characters escaped, safe for a terminal and for XML."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
