"""The operators of a Paddle program, from any of its files, read without Paddle."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from nvlibs_test.core.arrays import Shape
from nvlibs_test.core.errors import BadInput, near_miss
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

    def __post_init__(self) -> None:
        self.output.producer = self
        for value in self.inputs:
            value.users.append(self)


# The part of framework.proto that is needed: each field's name, number and type. * is repeated.
_SCHEMA = {
    "Program": "blocks 1 *Block",
    "Block": "vars 3 *Var, ops 4 *Op",
    "Var": "name 1 bytes, type 2 VarType",
    "VarType": "dense 3 Dense",
    "Dense": "tensor 1 Tensor",
    "Tensor": "data_type 1 int32, dims 2 *int64",
    "Op": "inputs 1 *Slot, outputs 2 *Slot, type 3 bytes, attrs 4 *Attr",
    "Slot": "parameter 1 bytes, arguments 2 *bytes",
    "Attr": "name 1 bytes, i 3 int32, f 4 float, s 5 bytes, ints 6 *int32, b 10 bool, l 13 int64,"
    " longs 15 *int64",
}
_TYPE_NUMBERS = {4: "float16", 5: "float32", 6: "float64", 20: "uint8", 21: "int8", 22: "bfloat16"}
_TYPE_TAGS = {"f16": "float16", "f32": "float32", "f64": "float64", "bf16": "bfloat16"}
_FIRST_SLOTS = (b"Input", b"X", b"Filter", b"Y", b"Bias", b"Output", b"Out")
_DESCRIBED = (
    *("type", "name", "input", "filter", "dtype", "bias", "strides", "paddings", "dilations"),
    *("groups", "padding_algorithm", "data_format", "output_padding", "output_size", "use_cudnn"),
)
_MAX_FILE_BYTES = 2**31  # Protobuf's limit.


def operators(path: Path) -> tuple[list[Operator], bool]:
    """Also whether a person described them, so that a wrong one is an error. Raises BadInput."""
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
            program = _program_class().FromString(file.read(_MAX_FILE_BYTES))
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except DecodeError:
        raise BadInput(f"{path}: not a Paddle program, or one that is cut short") from None
    declared = {var.name: var.type.dense.tensor for block in program.blocks for var in block.vars}
    latest: dict[bytes, Value] = {}  # A program may write one variable several times.

    def fresh(name: bytes) -> Value:
        if name not in declared:
            return Value()
        number = declared[name].data_type
        return Value(tuple(declared[name].dims), _TYPE_NUMBERS.get(number, f"number {number}"))

    for op in (op for block in program.blocks for op in block.ops):
        inputs = [latest.setdefault(name, fresh(name)) for name in _arguments(op.inputs)]
        result = next(iter(_arguments(op.outputs)), b"")
        latest[result] = fresh(result)
        attributes = {_text(attribute.name): _value(attribute) for attribute in op.attrs}
        if any(slot.parameter == b"Bias" and slot.arguments for slot in op.inputs):
            attributes["bias"] = True
        yield Operator(_text(op.type), _text(result), attributes, inputs, latest[result])


def _arguments(slots: Any) -> list[bytes]:
    order = {name: number for number, name in enumerate(_FIRST_SLOTS)}
    ordered = sorted(slots, key=lambda slot: order.get(slot.parameter, len(order)))
    return [name for slot in ordered for name in slot.arguments]


def _value(attribute: Any) -> Any:
    for member, value in attribute.ListFields():
        if member.name in ("ints", "longs"):
            return list(value)
        if member.name != "name":
            return _text(value) if member.name == "s" else value
    return []  # An empty list leaves no trace.


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _program_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="paddle.proto")
    kinds: Any = descriptor_pb2.FieldDescriptorProto
    for message_name, members in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for name, number, kind in map(str.split, members.split(",")):
            label = kinds.LABEL_REPEATED if kind.startswith("*") else kinds.LABEL_OPTIONAL
            member = message.field.add(name=name, number=int(number), label=label)
            if (kind := kind.lstrip("*")) in _SCHEMA:
                member.type, member.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                member.type = kinds.Type.Value(f"TYPE_{kind.upper()}")
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Program"))
