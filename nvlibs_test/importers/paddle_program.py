"""The operators of a Paddle program, from any of its files, read without Paddle."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from nvlibs_test.core.arrays import Shape
from nvlibs_test.core.errors import BadInput, near_miss
from nvlibs_test.schema import nvlibs_test_paddle_pb2 as pb
from nvlibs_test.schema.textproto import printable, read_text


@dataclass(eq=False)
class Value:
    shape: Shape = ()  # In the order of memory. An unknown size is -1.
    dtype: str = ""
    producer: "Operator | None" = None
    users: list["Operator"] = field(default_factory=list)


@dataclass(eq=False)
class Operator:
    kind: str
    name: str
    attributes: dict[str, Any]
    inputs: list[Value]  # In the order of the operator's signature.
    output: Value
    other_outputs: list[Value] = field(default_factory=list)  # Such as a pooling's indices.

    def __post_init__(self) -> None:
        self.output.producer = self
        for value in self.inputs:
            value.users.append(self)


_TYPE_NUMBERS = {4: "float16", 5: "float32", 6: "float64", 20: "uint8", 21: "int8", 22: "bfloat16"}
_TYPE_TAGS = {"f16": "float16", "f32": "float32", "f64": "float64", "bf16": "bfloat16"}
_FIRST_SLOTS = (b"Input", b"X", b"Filter", b"Y", b"Bias", b"Output", b"Out")
_DESCRIBED = (
    *("type", "name", "input", "filter", "dtype", "bias", "strides", "paddings", "dilations"),
    *("groups", "padding_algorithm", "data_format", "output_padding", "output_size", "use_cudnn"),
)
_MAX_FILE_BYTES = 2**31  # Protobuf's limit.


def operators(path: Path) -> tuple[list[Operator], bool]:
    """The operators, and whether a person wrote them rather than Paddle. Raises BadInput."""
    if path.suffix.lower() == ".pdmodel" or path.name == "__model__":
        return list(_from_protobuf(path)), False
    try:
        document = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise BadInput(f"{path}:{error.lineno}: not JSON: {error.msg}") from None
    except (RecursionError, ValueError):
        raise BadInput(f"{path}: its JSON nests too deeply, or has too long a number") from None
    if not (isinstance(document, dict) and "program" in document):
        listed = document if isinstance(document, list) else [document]
        return [_described(op, f"{path}: operator {n}") for n, op in enumerate(listed, 1)], True
    try:
        return list(_from_regions(document["program"], {})), False
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise BadInput(printable(f"{path}: not a program as Paddle saves it: {error!r}")) from None


def _described(description: Any, place: str) -> Operator:
    if not isinstance(description, dict):
        raise BadInput(f"{place}: expected an object with input, filter and conv2d's attributes")
    fields = {key.lower(): value for key, value in description.items()}
    for key in fields:
        if key not in _DESCRIBED:
            raise BadInput(printable(f"{place}: unknown key {key}; {near_miss(key, _DESCRIBED)}"))
    inputs = []
    for key in ("input", "filter"):
        shape = fields.get(key)
        if not isinstance(shape, list) or any(type(size) is not int for size in shape):
            raise BadInput(f"{place}: {key} must be a shape, such as [1, 3, 224, 224]")
        inputs.append(Value(tuple(shape), str(fields.get("dtype", "float32"))))
    kind, name = str(fields.get("type", "conv2d")), str(fields.get("name", ""))
    return Operator(kind, name, fields, inputs, Value())


def _from_regions(owner: Any, values: dict[int, Value]) -> Iterator[Operator]:
    """Paddle 3's JSON: # is a name, % a value's number, TT its type and D the data."""
    for block in (block for region in owner.get("regions", ()) for block in region["blocks"]):
        for argument in block.get("args", ()):
            values[argument.get("#", argument.get("%"))] = _typed(argument)
        for op in block["ops"]:
            results = [op["O"]] if op["#"] == "p" else op.get("O", [])  # p is a parameter.
            values.update({result["%"]: _typed(result) for result in results})
            if op["#"] != "p":
                attributes = {each["N"]: _plain(each["AT"]) for each in op.get("A", ())}
                yield Operator(
                    op["#"].rpartition(".")[2].rstrip("_"),  # The underscore means in place.
                    str(attributes.get("struct_name", "")).strip("/"),
                    attributes,
                    [values.get(operand["%"], Value()) for operand in op.get("I", ())],
                    values[results[0]["%"]] if results else Value(),
                    [values[result["%"]] for result in results[1:]],
                )
                yield from _from_regions(op, values)


def _typed(result: Any) -> Value:
    kind = result.get("TT") or {}
    if not kind.get("#", "").endswith("t_dtensor"):
        return Value()
    element, shape, *_ = kind["D"]
    if any(type(size) is not int for size in shape):
        raise TypeError("a shape holds something other than integers")
    tag = element["#"].rpartition("t_")[2]
    return Value(tuple(shape), _TYPE_TAGS.get(tag, tag))


def _plain(attribute: Any) -> Any:
    data = attribute.get("D")
    return list(map(_plain, data)) if attribute["#"].endswith("a_array") else data


def _from_protobuf(path: Path) -> Iterator[Operator]:
    try:
        with path.open("rb") as file:
            program = pb.Program.FromString(file.read(_MAX_FILE_BYTES))
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except DecodeError:
        raise BadInput(f"{path}: not a Paddle program, or one that is cut short") from None
    declared = {
        variable.name: variable.type.dense.tensor
        for block in program.blocks
        for variable in block.variables
    }
    latest: dict[bytes, Value] = {}  # A program may write one variable several times.

    def fresh(name: bytes) -> Value:
        if name not in declared:
            return Value()
        number = declared[name].element_type
        return Value(tuple(declared[name].sizes), _TYPE_NUMBERS.get(number, f"number {number}"))

    for op in (op for block in program.blocks for op in block.operators):
        inputs = [latest.setdefault(name, fresh(name)) for name in _arguments(op.inputs)]
        result, *others = _arguments(op.outputs) or [b""]
        latest.update({name: fresh(name) for name in (result, *others)})
        attributes = {_text(attribute.name): _value(attribute) for attribute in op.attributes}
        if any(slot.name == b"Bias" and slot.variables for slot in op.inputs):
            attributes["bias"] = True
        outputs = latest[result], [latest[name] for name in others]
        yield Operator(_text(op.kind), _text(result), attributes, inputs, *outputs)


def _arguments(slots: Iterable[pb.Slot]) -> list[bytes]:
    """The variables, in the order of the operator's signature. A file sorts its slots by name."""
    order = {name: number for number, name in enumerate(_FIRST_SLOTS)}
    ordered = sorted(slots, key=lambda slot: order.get(slot.name, len(order)))
    return [name for slot in ordered for name in slot.variables]


def _value(attribute: pb.Attribute) -> Any:
    for member, value in attribute.ListFields():
        if member.name in ("integers", "long_integers"):
            return list(value)
        if member.name != "name":
            return _text(value) if member.name == "text" else value
    return []  # Protobuf stores nothing for an empty list.


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
