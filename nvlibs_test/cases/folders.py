"""Finds the case files that a path stands for."""

import os
from pathlib import Path
from typing import NoReturn

from nvlibs_test.core.errors import BadInput

SUFFIXES = (".textproto", ".txtpb", ".textpb", ".pbtxt")


def case_files(path: Path) -> list[Path]:
    """A file itself, or those at any depth of a folder. Raises BadInput if a part is unreadable.

    Linked folders come last, so that a link never changes which of two equal stems gets the #2.
    """
    if not os.path.isdir(path):
        return [path]
    found: list[Path] = []
    roots, visited = [path], set()
    for root in roots:  # The loop appends each linked folder that it finds.
        files: list[Path] = []
        links: list[Path] = []
        for folder, subfolders, names in os.walk(root, onerror=_refuse):
            if (real := os.path.realpath(folder)) in visited:
                subfolders.clear()
                continue
            visited.add(real)
            links += filter(os.path.islink, (Path(folder, name) for name in subfolders))
            files += (Path(folder, name) for name in names if not name.startswith("."))
        for file in files:
            if not file.suffix and not os.path.exists(file):
                raise BadInput(f"{file}: the link leads nowhere, and may be meant for a folder")
        found += sorted(file for file in files if file.suffix.lower() in SUFFIXES)
        roots += sorted(links)
    return found


def _refuse(error: OSError) -> NoReturn:
    raise BadInput(f"{error.filename}: {error.strerror}") from None
