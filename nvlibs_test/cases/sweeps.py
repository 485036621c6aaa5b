"""A case's `sweep`: one test config for each combination of the values that it lists."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from google.protobuf.message import Message

from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.ops.operation import Config
from nvlibs_test.schema import nvlibs_test_pb2 as pb
from nvlibs_test.schema.outline import Node

MAX_PER_CASE = 1000  # Combinations, of all its sweeps together.
MAX_PER_FILE = 200_000  # About as many configs as the largest file holds without sweeps.

# In the order in which they appear in a config's name.
_FIELDS = ("data_type", "format", "math_type", "batch")


def count(sweep: Any) -> int:
    """Its combinations."""
    return math.prod(map(len, _lists(sweep).values()))


def check(sweep: Any, node: Node, base: Config) -> None:
    """Raises InvalidProblem, whose fields are those of the sweep."""
    lists = _lists(sweep)
    for field in node.fields:
        if field not in lists:
            raise InvalidProblem(f"the sweep's {field} has no values", field)
    if not lists:
        raise InvalidProblem(f"the sweep is empty; list values of any of {', '.join(_FIELDS)}")
    if "math_type" in lists and "convolution" not in base.DESCRIPTOR.fields_by_name:
        raise InvalidProblem("only a convolution has a math_type to sweep", "math_type")
    for field, values in lists.items():
        enum = _enum(field)
        for value, uses in Counter(values).items():
            if enum and value not in enum.values_by_number:
                known = ", ".join(enum.values_by_name)
                raise InvalidProblem(f"{field} has no value {value}; choose from {known}", field)
            if uses > 1:
                raise InvalidProblem(f"the sweep lists {_stated(field, value)} twice", field)


def combinations(sweep: Any, base: Config) -> Iterator[tuple[str, str, Config]]:
    """Each one's name in an id, its description in an error, and its test config."""
    lists = _lists(sweep)
    for values in itertools.product(*lists.values()):
        chosen = dict(zip(lists, values))
        name = "_".join(itertools.starmap(_short_name, chosen.items()))
        yield name, " ".join(itertools.starmap(_stated, chosen.items())), _test(base, chosen)


def _lists(sweep: Any) -> dict[str, list[int]]:
    return {field: list(getattr(sweep, field)) for field in _FIELDS if getattr(sweep, field)}


def _enum(field: str) -> Any:
    return pb.Sweep.DESCRIPTOR.fields_by_name[field].enum_type


def _stated(field: str, value: int) -> str:
    enum = _enum(field)
    return f"{field}: {enum.values_by_number[value].name if enum else value}"


def _short_name(field: str, value: int) -> str:
    if field == "batch":
        return f"batch{value}"
    name: str = _enum(field).values_by_number[value].name.lower()
    return name if field == "math_type" else name.partition("_")[2]  # Without DATA_ or TENSOR_.


def _test(base: Config, chosen: dict[str, int]) -> Config:
    test = type(base)()
    for field, value in chosen.items():
        if field == "math_type":
            test.convolution.math_type = value
        elif field == "batch":
            for name, tensor in _parts(base):
                if isinstance(tensor, pb.TensorDescriptor) and tensor.dimension:
                    getattr(test, name).dimension[:] = [value, *tensor.dimension[1:]]
        else:
            for name in ("input", *_followers(base, field)):
                setattr(getattr(test, name), field, value)
    return test


def _parts(base: Config) -> Iterator[tuple[str, Any]]:
    return ((field.name, value) for field, value in base.ListFields() if isinstance(value, Message))


def _followers(base: Config, field: str) -> Iterator[str]:
    """The tensors that only repeat what the input states, as upstream's files do on every one."""
    if not base.input.HasField(field):
        return
    for name, tensor in _parts(base):
        states_it = field in tensor.DESCRIPTOR.fields_by_name and tensor.HasField(field)
        if states_it and getattr(tensor, field) == getattr(base.input, field):
            yield name
