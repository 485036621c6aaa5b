"""The messages of a known-failure file: read and validated, and written as text."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from nvlibs_test.core.errors import BadInput
from nvlibs_test.reporting.coverage import HASH_LENGTH, Coverage, Setup
from nvlibs_test.reporting.known import Entry, Records, release
from nvlibs_test.reporting.markup import encodable
from nvlibs_test.reporting.patterns import Patterns
from nvlibs_test.reporting.severity import PASSES, Mismatch, Origin, Severity
from nvlibs_test.schema.outline import Node, blame
from nvlibs_test.schema.writing import quoted

_PATTERN_FIELDS = ("backend", "device", "isa", "seen_on", "kind", "algo", "id")
_HASHES_WIDTH = 84
_REWRITE = "delete it, and --nv_update_known writes it again"


def read_entry(message: Any, node: Node, file: str) -> Entry:
    def refuse(field: str, cause: str) -> BadInput:
        return BadInput(f"{file}:{blame([field], [node])}: {cause}")

    for field, hint in (
        ("id", 'the items that fail, such as "smoke/*/bwd_data"'),
        ("kind", 'the check that fails, such as "rounding", or "*" for any'),
        ("reason", "what is wrong"),
    ):
        if not any(getattr(message, field)):
            raise refuse(field, f"the entry has no {field}; state {hint}")
    for field in ("since_version", "before_version"):
        if (text := getattr(message, field)) and not re.fullmatch(r"\d+(\.\d+)*", text):
            raise refuse(field, f"{field} must be numbers and dots, such as 9.19, not {text!r}")
    since, before = release(message.since_version), release(message.before_version)
    if since and before and since >= before:
        raise refuse("before_version", "before_version must be later than since_version")
    for option in message.option:
        if "=" not in option:
            raise refuse("option", f"option {option!r} is not of the form KEY=VALUE")
    if any(not rows.id and not rows.algo for rows in message.exclude):
        raise refuse("exclude", "exclude states neither an id nor an algo")
    return Entry(
        reason=message.reason,
        exclude=tuple((Patterns(rows.id), Patterns(rows.algo)) for rows in message.exclude),
        flaky=message.flaky,
        since_version=message.since_version,
        before_version=message.before_version,
        option=tuple(message.option),
        file=message.file,
        recorded=_read_recorded(message.recorded, node.messages.get("recorded", []), file),
        place=f"{file}:{node.line}",
        **{field: Patterns(getattr(message, field)) for field in _PATTERN_FIELDS},
    )


def read_coverage(message: Any, node: Node, file: str) -> Coverage:
    for field in ("backend", "file"):
        if not getattr(message, field):
            raise BadInput(f"{file}:{node.line}: the coverage has no {field}; {_REWRITE}")
    checked: dict[str, frozenset[str]] = {}
    for group, inner in zip(message.checked, node.messages.get("checked", ())):
        hashes = " ".join(group.items).split()
        if len(hashes) != group.count or any(len(one) != HASH_LENGTH for one in hashes):
            raise BadInput(
                f"{file}:{inner.line}: the coverage is damaged, since its items are not"
                f" {group.count} hashes; {_REWRITE}"
            )
        checked |= dict.fromkeys(hashes, frozenset(group.algo))
    options, tolerance = tuple(sorted(message.option)), message.tolerance or "derived"
    setup = Setup(message.backend, message.hardware, options, tolerance)
    return Coverage(setup, message.file, checked)


def _read_recorded(messages: Iterable[Any], nodes: Sequence[Node], file: str) -> Records:
    recorded: dict[tuple[str, str], dict[str, Severity]] = {}
    for message, node in zip(messages, nodes):
        if not (message.id and message.algo):
            raise BadInput(f"{file}:{node.line}: recorded needs an id and an algo; {_REWRITE}")
        passes = {}
        for name in filter(message.HasField, PASSES):
            stated = getattr(message, name)
            if not (0 < stated.wrong <= 1 and stated.distance >= 0):
                raise BadInput(
                    f"{file}:{blame([name], [node])}: {name} needs a wrong above 0 and at most 1,"
                    " and no negative distance"
                )
            passes[name] = Mismatch(stated.wrong, stated.distance)
        severity = Severity(
            passes, tuple(message.error_type), Origin(message.seed, message.hardware)
        )
        for algo in message.algo:
            recorded.setdefault((message.id, algo), {})[message.hardware] = severity
    return recorded


def entry_text(entry: Entry) -> str:
    """One value per line, so that a change to the file reads well in review."""
    lines = []
    for name in ("reason", "since_version", "before_version", "file"):
        lines += _fields(name, [getattr(entry, name)])
    if entry.flaky:
        lines.append("flaky: true")
    for name in ("option", *_PATTERN_FIELDS):
        lines += _fields(name, getattr(entry, name))
    for ids, algos in entry.exclude:
        lines += _block("exclude", _fields("algo", algos) + _fields("id", ids))
    lines += _recorded_lines(entry.recorded)
    return "\n".join([*_block("known_failure", lines), ""])


def coverage_text(coverage: Coverage) -> str:
    backend, hardware, options, tolerance = coverage.setup
    lines = _fields("backend", [backend]) + _fields("hardware", [hardware])
    lines += _fields("option", options)
    if tolerance != "derived":
        lines += _fields("tolerance", [tolerance])
    lines += _fields("file", [coverage.file])
    alike = defaultdict(list)
    for key, algos in sorted(coverage.checked.items()):
        alike[tuple(sorted(algos))].append(key)
    for algos_of_group, hashes in sorted(alike.items()):
        wrapped = textwrap.wrap(" ".join(hashes), _HASHES_WIDTH, break_on_hyphens=False)
        head = [_list("algo", algos_of_group), f"count: {len(hashes)}"]
        lines += _block("checked", head + _fields("items", wrapped))
    return "\n".join([*_block("coverage", lines), ""])


def _recorded_lines(recorded: Records) -> list[str]:
    """The algorithms that failed an item alike share a line."""
    alike = defaultdict(list)
    for (item, algo), by_hardware in sorted(recorded.items()):
        for _, severity in sorted(by_hardware.items()):
            alike[item, _severity_text(severity)].append(algo)
    return [
        f"recorded {{ id: {_string(item)} {_list('algo', algos)} {text} }}"
        for (item, text), algos in alike.items()
    ]


def _severity_text(severity: Severity) -> str:
    parts = _fields("error_type", severity.error_types)
    for name, (wrong, distance) in severity.passes.items():
        measured = f" distance: {distance:.2g}" if distance else ""
        parts.append(f"{name} {{ wrong: {wrong:.2g}{measured} }}")
    parts += _fields("hardware", [severity.origin.hardware])
    if severity.origin.seed:
        parts.append(f"seed: {severity.origin.seed}")
    return " ".join(parts)


def _string(text: str) -> str:
    return quoted(encodable(text))


def _fields(name: str, values: Sequence[str]) -> list[str]:
    return [f"{name}: {_string(value)}" for value in values if value]


def _list(name: str, values: Sequence[str]) -> str:
    inner = ", ".join(map(_string, values))
    return f"{name}: {inner}" if len(values) == 1 else f"{name}: [{inner}]"


def _block(name: str, lines: Sequence[str]) -> list[str]:
    return [f"{name} {{", *(f"  {line}" for line in lines), "}"]
