"""Says what the writer of a textproto got wrong, where protobuf says only what it met."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from google.protobuf.descriptor import FieldDescriptor

from nvlibs_test.core.errors import alternatives, near_miss
from nvlibs_test.core.spelling import slips_for
from nvlibs_test.schema.outline import place_at_end

MessageType: TypeAlias = Any  # A protobuf descriptor.
Path: TypeAlias = tuple[str, ...]  # The names of nested messages, from the top of the file.

_SWEEP = "sweep"
_WRONG_VALUE = r"""Expected "(\{|true" or "false)"|Couldn't parse|Value out of range"""
_VALUE_KINDS = {
    FieldDescriptor.CPPTYPE_BOOL: "true or false",
    FieldDescriptor.CPPTYPE_STRING: "text in quotes",
    FieldDescriptor.CPPTYPE_FLOAT: "a number",
    FieldDescriptor.CPPTYPE_DOUBLE: "a number",
    FieldDescriptor.CPPTYPE_INT32: "a whole number of a size below 2^31",
    FieldDescriptor.CPPTYPE_INT64: "a whole number of a size below 2^63",
    FieldDescriptor.CPPTYPE_UINT32: "a whole number from 0 to 2^32 - 1",
    FieldDescriptor.CPPTYPE_UINT64: "a whole number from 0 to 2^64 - 1",
}
# What frameworks call some of our fields.
_OUR_NAMES = {
    "stride": "filter_stride",
    "strides": "filter_stride",
    "groups": "group_count",
    "dtype": "data_type",
    "layout": "format",
    "shape": "dimension",
    "kernel_size": "window",
    "batch_size": "batch",
    "slope": "activation_slope",
    "negative_slope": "activation_slope",
    "return_indices": "indices",
    "storage_offset": "offset",
}


def explain(error: str, root: MessageType, before: str, after: str) -> str:
    """`before` and `after` are the text on each side of the place where the parser gave up."""
    path, last_field = place_at_end(before)
    owner = _type_at(root, path)
    field = owner.fields_by_name.get(last_field) if owner else None
    if field and not field.message_type and _is_further_value(before, after):
        return _several_values(root, path, field)
    if owner and (match := re.search(r'has no field named "(.*)"\.$', error)):
        return _unknown_field(match[1], root, path)
    if field and after.startswith("[") and not _is_repeated(field):
        return _several_values(root, path, field)
    if field and field.enum_type and (match := re.search(r"has no value named (.*)\.$", error)):
        return _unknown_value(match[1], field)
    if match := re.search(r'should not have multiple "(\w+)" fields', error):
        return f"{match[1]} is stated twice, and can be stated only once"
    if match := re.search(r'Field "(\w+)" is specified along with field "(\w+)"', error):
        return f"{match[2]} and {match[1]} exclude each other; keep one"
    if owner and (cause := _wrong_kind(error, owner, last_field, before, after)):
        return cause
    # The parser starts with a position, and may go on to quote the whole line.
    cause = re.sub(r"^\d+:\d+ : ('.*': )?", "", error, flags=re.DOTALL)
    return f"syntax error: {cause[:200]}"


def _wrong_kind(
    error: str, owner: MessageType, last_field: str, before: str, after: str
) -> str | None:
    """For a value that is not of its field's kind, such as `residual: true` or `bias { }`."""
    has_braces = error.endswith('Expected ":".') and after.startswith(("{", "<"))
    name = "".join(re.findall(r"(\w+)\s*$", before[-200:])) if has_braces else last_field
    field = owner.fields_by_name.get(name)
    if not field or not (has_braces or re.search(_WRONG_VALUE, error)):
        return None
    if field.message_type:
        # A comma or a bracket after one message of a list is another mistake.
        is_value = before.rstrip().endswith(":")
        return f"{name} takes fields in braces, as in {name} {{ }}" if is_value else None
    if field.enum_type:
        return f"{name} takes one of {', '.join(field.enum_type.values_by_name)}"
    return f"{name} takes {_VALUE_KINDS[field.cpp_type]}"


def _is_further_value(before: str, after: str) -> bool:
    """Whether the parser stopped at the b of `field: a, b`, with no brackets around them."""
    follows_value = re.search(r""":\s*[-\w."']+\s*,\s*$""", before[-200:])
    is_field = re.match(r"\w+\s*[:{<]", after)
    return bool(follows_value and not is_field and re.match(r"""[-\w."']""", after))


def _type_at(root: MessageType, path: Path) -> MessageType | None:
    for name in path:
        field = root.fields_by_name.get(name)
        if not field or not field.message_type:
            return None
        root = field.message_type
    return root


def _is_repeated(field: Any) -> bool:
    if hasattr(field, "is_repeated"):  # Newer releases of protobuf have it in place of `label`.
        return bool(field.is_repeated)
    return bool(field.label == field.LABEL_REPEATED)


def _several_values(root: MessageType, path: Path, field: Any) -> str:
    if _is_repeated(field):
        return f"the values of {field.name} need brackets, as in {field.name}: [a, b]"
    cause = f"{field.name} takes one value, not a list"
    sweep = _type_at(root, (*path[:1], _SWEEP))
    if sweep and field.name in sweep.fields_by_name:
        return f"{cause}; to try several, put sweep {{ {field.name}: [...] }} beside reference"
    return cause


def _unknown_value(value: str, field: Any) -> str:
    kind, bare = field.enum_type, value.strip("\"'")
    if bare in kind.values_by_name:
        return f"write {bare} without quotes"
    if not re.match(r"[\w\"']", value):
        return f"{field.name} needs a value; choose from {', '.join(kind.values_by_name)}"
    return f"unknown {kind.name} value {value[:200]}; {near_miss(bare, kind.values_by_name)}"


def _unknown_field(name: str, root: MessageType, path: Path) -> str:
    owner: MessageType = _type_at(root, path)
    unknown, own = f"unknown field {name[:200]} in {owner.name}", owner.fields_by_name
    if _OUR_NAMES.get(name) in own:
        return f"{unknown}; did you mean {_OUR_NAMES[name]}?"
    homes = [] if slips_for(name, own) else _nearest_homes(name, root, path)
    if not homes:
        return f"{unknown}; {near_miss(name, own)}"
    if path[-1:] == (_SWEEP,):
        return f"a sweep lists {alternatives(list(own))}; to vary {name}, write a test for each"
    here = f"in {path[-1]}" if path else "at the top of the file"
    return f"{name} does not belong {here}; it belongs {_directions(name, homes, path)}"


def _nearest_homes(name: str, root: MessageType, path: Path) -> list[tuple[Path, str]]:
    """The nearest messages that have the field, each with its name there."""
    homes = [
        (place, ours)
        for place, kind in _messages(root)
        for ours in dict.fromkeys((name, _OUR_NAMES.get(name, name)))
        # A test config has the fields of the reference, so one of the two is enough.
        if ours in kind.fields_by_name and (place[1:2] != ("test",) or path[1:2] == ("test",))
    ]
    # A sweep repeats the names of fields whose real home is in a config.
    homes = [home for home in homes if _SWEEP not in home[0]] or homes
    nearest = min((_steps(path, place) for place, _ in homes), default=None)
    return [home for home in homes if _steps(path, home[0]) == nearest]


def _messages(kind: MessageType, path: Path = ()) -> Iterator[tuple[Path, MessageType]]:
    yield path, kind
    for field in kind.fields:
        if field.message_type and field.message_type != kind:  # A config's twin is a config.
            yield from _messages(field.message_type, (*path, field.name))


def _steps(start: Path, end: Path) -> tuple[int, int]:
    """How many levels up, and then down, lead from one message to another."""
    shared = 0
    while shared < min(len(start), len(end)) and start[shared] == end[shared]:
        shared += 1
    return len(start) - shared, len(end) - shared


def _directions(name: str, homes: Sequence[tuple[Path, str]], path: Path) -> str:
    up, down = _steps(path, homes[0][0])
    if not down:
        place, ours = homes[0]
        where = f"in {place[-1]}" if place else "at the top of the file"
        return f"{_levels(up)} up, {where}{_renamed(name, ours)}"
    places = alternatives([_nested(place[-down:]) + _renamed(name, ours) for place, ours in homes])
    return f"in {places}" if up else f"{_levels(down)} down, in {places}"


def _levels(count: int) -> str:
    return "one level" if count == 1 else f"{count} levels"


def _nested(path: Path) -> str:
    return " { ".join(path) + " }" * (len(path) - 1)


def _renamed(name: str, ours: str) -> str:
    return "" if ours == name else f" (as {ours})"
