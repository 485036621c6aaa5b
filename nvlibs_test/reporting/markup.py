"""Users' text, made safe to show on a terminal or in Markdown."""

import re
from collections.abc import Iterable, Sequence

from nvlibs_test.schema.textproto import printable

_MAX_LINE = 300


def encodable(text: str) -> str:
    """`text` with its lone surrogates escaped, since UTF-8 cannot hold them."""
    return text.encode(errors="backslashreplace").decode()


def one_line(text: object) -> str:
    first = str(text).partition("\n")[0]
    first = first if len(first) <= _MAX_LINE else f"{first[:_MAX_LINE]}..."
    return encodable(printable(first))


def code(text: object) -> str:
    """A Markdown code span, in which neither markup, links nor @mentions are live."""
    if not (line := one_line(text).strip()):
        return ""
    fence = _fence(line, 1)
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def code_block(text: str) -> str:
    text = encodable("\n".join(map(printable, text.split("\n"))))
    fence = _fence(text, 3)
    return f"{fence}\n{text}\n{fence}"


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Markdown splits cells before it sees code spans, so every | is escaped."""
    lines = (head, ["---"] * len(head), *rows)
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines
    )


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
