"""Writes fields in protobuf's text format."""

from collections.abc import Mapping
from typing import Any

from google.protobuf import text_encoding

_ESCAPED = frozenset("\\\"'")


def quoted(text: str) -> str:
    """`text` as a textproto string."""
    if text.isprintable() and _ESCAPED.isdisjoint(text):  # Nearly every label.
        return f'"{text}"'
    escaped = (c if c > "\x9f" else text_encoding.CEscape(c.encode(), False) for c in text)
    return f'"{"".join(escaped)}"'


def field_texts(fields: Mapping[str, Any]) -> list[str]:
    """One line per field. A dict is a message; None and empty messages are left out."""
    texts = []
    for name, value in fields.items():
        if isinstance(value, dict):
            if inner := field_texts(value):
                texts.append(f"{name} {{ {' '.join(inner)} }}")
        elif isinstance(value, tuple):
            texts.append(f"{name}: [{', '.join(map(str, value))}]")
        elif isinstance(value, bool):
            texts.append(f"{name}: {str(value).lower()}")
        elif value is not None:
            texts.append(f"{name}: {value}")
    return texts
