"""Reads a log, which may be larger than memory and mixed with a program's other output."""

import re
from collections.abc import Iterator
from pathlib import Path

from nvlibs_test.core.errors import BadInput

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            for number, line in enumerate(file, 1):
                yield number, _COLOUR.sub("", line)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
