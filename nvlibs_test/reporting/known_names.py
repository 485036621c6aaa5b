"""What a known-failure file calls a run's case files and its kernel.

An id starts with its file's stem, which `gpu/conv.textproto` and `mobile/conv.textproto` share, and
a kernel's path depends on the working folder. So both go by their path from the file's own folder.
"""

import difflib
import filecmp
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nvlibs_test.backends.registry import source_files
from nvlibs_test.cases.loader import FITTED, FITTED_FILE, CaseFile, suites
from nvlibs_test.schema.textproto import printable

SUITE = "suite:"  # Starts the name of a shipped suite, wherever that is installed.


@dataclass(frozen=True)
class Names:
    backend: str = ""  # Empty if it is the run's own name for it.
    files: Mapping[str, str] = field(default_factory=dict)  # By the stem that starts their ids.

    @classmethod
    def of(
        cls,
        folder: Path,
        backend: str,
        files: Sequence[CaseFile],
        recorded_backends: Collection[str],
        recorded_files: Collection[str],
        *,
        updating: bool,
    ) -> "Names":
        """A case file or a kernel that was moved keeps its recorded name.

        A gate also takes a copy of a case file for the original, and a kernel that is not recorded
        for the one whose name is closest. An update does not, as it would undo their records.
        """
        folder = Path(os.path.abspath(folder))
        paths = {stem_of(file.items[0].id): Path(file.path) for file in files if file.items}
        names = {stem: _file_name(path, folder, recorded_files) for stem, path in paths.items()}
        for stem, path in paths.items():
            if names[stem] not in recorded_files:
                former = [
                    name
                    for name in recorded_files
                    if name not in names.values()
                    and plain_stem(name) == plain_stem(names[stem])
                    and _stands_for(path, _located(name, folder), updating=updating)
                ]
                names[stem] = _closest(names[stem], former)
        return cls(_backend_name(backend, folder, recorded_backends, updating=updating), names)

    def stem(self, file: str) -> str | None:
        """What starts the ids of that file in this run, or None if it is not loaded."""
        return next((stem for stem, name in self.files.items() if name == file), None)


NO_NAMES = Names()


def stem_of(item_id: str) -> str:
    return item_id.partition("/")[0]


def plain_stem(file: str) -> str:
    """What starts the ids of a file that is loaded alone. A second file of that stem gains a #2."""
    return printable(file.removeprefix(SUITE) if file.startswith(SUITE) else Path(file).stem)


def is_own_kernel(backend: str) -> bool:
    return ":" in backend


def _file_name(path: Path, folder: Path, recorded: Collection[str]) -> str:
    if str(path) == FITTED_FILE:
        return SUITE + FITTED
    if path.stem in suites() and _same_file(path, suites()[path.stem]):
        return SUITE + path.stem
    same = (name for name in recorded if _same_file(path, _located(name, folder)))
    return next(same, os.path.relpath(path, folder))


def _backend_name(backend: str, folder: Path, recorded: Collection[str], *, updating: bool) -> str:
    if not is_own_kernel(backend):
        return ""
    kernels = list(filter(is_own_kernel, recorded))
    if source_files(backend):
        source, _, attribute = backend.rpartition(":")
        backend = f"{os.path.relpath(source, folder)}:{attribute}"
        places = {
            name: _located(name.rpartition(":")[0], folder)
            for name in kernels
            if Path(name).name == Path(backend).name
        }
        same = [name for name, place in places.items() if _same_file(Path(source), place)]
        moved = [name for name, place in places.items() if not os.path.exists(place)]
        backend = _closest(backend, same or moved)
    return backend if updating or backend in kernels else _closest(backend, kernels)


def _located(name: str, folder: Path) -> Path:
    if name.startswith(SUITE) and (shipped := suites().get(name.removeprefix(SUITE))):
        return shipped
    return Path(os.path.normpath(folder / name))


def _same_file(one: Path, other: Path) -> bool:
    return os.path.exists(one) and os.path.exists(other) and os.path.samefile(one, other)


def _stands_for(path: Path, recorded: Path, *, updating: bool) -> bool:
    if not os.path.exists(recorded):
        return True
    readable = os.access(recorded, os.R_OK)
    return not updating and readable and filecmp.cmp(path, recorded, shallow=False)


def _closest(name: str, candidates: Collection[str]) -> str:
    """The candidate that is most like `name`, or `name` if there is none."""
    return next(iter(difflib.get_close_matches(name, candidates, n=1, cutoff=0)), name)
