"""Writing output files so that a failed or interrupted run never leaves half of one."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from nvlibs_test.core.errors import BadInput

# A back end can import or compile any file, so no flag tells which of these are inputs.
_CODE = re.compile(r"\.(pyc?|so(\.\d+)*|dylib|cl|cuh?|cc?|cpp|h|hpp)$")
_COMPLETE = re.compile(rb'\{\s*"format_version": *\d+,\s*"complete":( true)')
_HEAD_BYTES = 100
_EARLIER = "these are an earlier run's results: the last run ended before it saved any"


def same_file(one: str | Path, other: str | Path) -> bool:
    """Sees through links of both kinds. The files need not exist yet."""
    try:
        return os.path.samefile(one, other)
    except ValueError:  # A name with a NUL, as a damaged model may hold.
        return False
    except OSError:
        return os.path.realpath(one) == os.path.realpath(other)


def require_no_input(path: Path, inputs: Iterable[str | Path], *, is_code: bool = False) -> None:
    """Refuses an output that would replace an input. It may replace code only if `is_code`."""
    if any(same_file(path, one) for one in inputs):
        raise BadInput(f"cannot write {path}: it is an input of this run")
    if not is_code and os.path.isfile(path) and _CODE.search(os.path.realpath(path)):
        raise BadInput(f"cannot write {path}: it is code, and may be an input of this run")


def require_writable(
    path: Path, inputs: Iterable[str | Path] = (), *, is_code: bool = False
) -> None:
    """Makes the path's folder, and refuses a bad path before any work is done for it."""
    require_no_input(path, inputs, is_code=is_code)
    with _explained(path):
        if path.is_dir():
            raise BadInput(f"cannot write {path}: it is a folder")
        if not _is_stream(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path.resolve().parent).close()


def write_atomically(path: Path, text: str) -> None:
    with _explained(path):
        if _is_stream(path):
            path.write_text(text, encoding="utf-8")
            return
        target = path.resolve()
        draft = target.with_name(f".nvlibs-test-{os.getpid()}.tmp")
        try:
            draft.write_text(text, encoding="utf-8")
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def mark_as_earlier(path: Path) -> None:
    """Marks a complete report as incomplete, so that it cannot pass for a later run's.

    Its rows stay, and so does any file that is no report.
    """
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return
    with _explained(path):
        with path.open("rb") as file:
            if not (head := _COMPLETE.match(file.read(_HEAD_BYTES))):
                return
        data, (start, end) = path.read_bytes(), head.span(1)
        marked = data[:start] + f' false, "incomplete": "{_EARLIER}"'.encode() + data[end:]
        try:
            write_atomically(path, marked.decode(errors="replace"))
        except BadInput:  # On a full disk, overwriting bytes in place still works.
            with path.open("r+b") as draft:
                draft.seek(start)
                draft.write(b"false")


def _is_stream(path: Path) -> bool:
    """A pipe or a device such as /dev/null is written to, never replaced."""
    return path.exists() and not path.is_file()


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None
