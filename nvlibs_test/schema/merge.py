"""Lays a test config over its base."""

from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf.message import Message

_TENSOR_DISPLACES = {"format": ("stride",), "stride": ("format",)}


def merged(base: Any, test: Any, displaces: Mapping[str, Sequence[str]]) -> Any:
    """A copy of `base` with every field that `test` states replaced, lists whole.

    Stating a key of `displaces` also drops its values, which say the same thing in another way.
    """
    result = type(base)()
    result.CopyFrom(base)
    _clear_stated(result, test, {**_TENSOR_DISPLACES, **displaces})
    result.MergeFrom(test)
    return result


def _clear_stated(target: Any, test: Any, displaces: Mapping[str, Sequence[str]]) -> None:
    for field, value in test.ListFields():
        if isinstance(value, Message):
            _clear_stated(getattr(target, field.name), value, displaces)
            continue
        for name in (field.name, *displaces.get(field.name, ())):
            if name in target.DESCRIPTOR.fields_by_name:
                target.ClearField(name)
