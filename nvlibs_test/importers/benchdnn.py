"""Reads benchdnn's shape files and batch files."""

import contextlib
import dataclasses
import itertools
import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nvlibs_test.core.errors import BadInput
from nvlibs_test.importers.benchdnn_descriptor import Descriptor, Malformed
from nvlibs_test.importers.benchdnn_driver import driver_by_geometry
from nvlibs_test.importers.benchdnn_match import Pattern, reprint
from nvlibs_test.importers.benchdnn_problem import OPTIONS, add_problem
from nvlibs_test.importers.findings import Findings
from nvlibs_test.schema.textproto import printable, read_text

_DRIVERS = ("conv", "deconv", "pool")
_OTHER_DRIVERS = re.compile(
    r"binary|[bgl]norm|brgemm|concat|eltwise|graph|ip|lrn|matmul|prelu|reduction|reorder"
    r"|resampling|rnn|sdpa|self|shuffle|softmax|sum|zeropad"
)
# These say how benchdnn runs a problem, not what the problem is.
_RUN_CONTROL = re.compile(
    r"v[0-9]+|verbose|mode(-modifier)?|engine|(global-)?(skip-)?impl|ctx-(init|exe)|perf-template"
    r"|fast-ref(-gpu)?|allow-enum-tags-only|max-ms-per-prb|(fix-times|repeats)-per-prb|canonical"
    r"|cpu-isa-hints|(memory|stream)-kind|cold-cache|mem-check|attr-(scratchpad|deterministic)"
)
# oneDNN 3.7's own files reach 1,181 includes, 240 combinations and 477,664 problems.
_MAX_DEPTH = 32
_MAX_INCLUDES = 10_000
_MAX_COMBINATIONS = 10_000  # Of the options' values, for one descriptor.
_MAX_PROBLEMS = 2_000_000
_MAX_TOKENS = 2_000_000
_MAX_UNKNOWN_OPTIONS = 100


@dataclass(frozen=True)
class _Settings:
    """What the options so far have set. They persist into and out of included files."""

    driver: str = ""
    lists: Mapping[str, list[str]] = field(default_factory=dict)
    unknown: tuple[str, ...] = ()
    pattern: Pattern | None = None


@dataclass(frozen=True, slots=True)
class _Line:
    """A descriptor where it stands."""

    path: Path
    number: int
    token: str
    settings: _Settings


def read(path: Path, found: Findings, driver: str) -> None:
    """`driver` holds until the file names one. If it is empty, the geometry has to tell."""
    lines = _Batch(found, driver).lines(path)
    if unnamed := [line for line in lines if not line.settings.driver]:
        driver = _guessed_driver(path, unnamed)
        found.notes.append(f"{path.name}: it names no driver, and its geometry is that of {driver}")
    for line in lines:
        with _located(line.path, line.number, line.token):
            _add_problems(found, line, line.settings.driver or driver)


@contextlib.contextmanager
def _located(path: Path, number: int, token: str) -> Iterator[None]:
    try:
        yield
    except Malformed as error:
        raise BadInput(printable(f"{path}:{number}: {token[:100]}: {error}")) from None


def _guessed_driver(path: Path, lines: list[_Line]) -> str:
    descriptors = {}
    for line in lines:
        if line.token not in descriptors:
            with _located(line.path, line.number, line.token):
                descriptors[line.token] = Descriptor.parse(line.token)
    if not (driver := driver_by_geometry(descriptors.values())):
        raise BadInput(
            f"{path}: it names no driver, and its geometry does not tell conv from deconv;"
            " give --driver=conv or --driver=deconv"
        )
    return driver


def _add_problems(found: Findings, line: _Line, driver: str) -> None:
    place, settings = f"{line.path.name}:{line.number}", line.settings
    if driver not in _DRIVERS:
        found.leave_out(place, f"--{driver} is neither convolution nor pooling")
        return
    descriptor = Descriptor.parse(line.token)
    names = [name for name in OPTIONS if name in settings.lists]
    for values in itertools.product(*(settings.lists[name] for name in names)):
        options = {name: value for name, value in zip(names, values) if value}
        if settings.pattern and not settings.pattern.is_in(reprint(driver, descriptor, options)):
            return  # benchdnn too skips the combinations after the first that does not match.
        with found.entry(place, descriptor.name) as entry:
            add_problem(entry, driver, descriptor, options)
            entry.changes += [f"--{name} is ignored" for name in settings.unknown]


class _Batch:
    """Lists the descriptors of a file and of those that it includes, and enforces the limits."""

    def __init__(self, found: Findings, driver: str) -> None:
        self._found = found
        self._settings = _Settings(driver)
        self._folders: dict[Path, None] = {}
        self._files: dict[Path, list[tuple[int, str]]] = {}
        self._lines: list[_Line] = []
        self._includes = self._tokens = self._problems = 0

    def lines(self, path: Path) -> list[_Line]:
        self._read(path, ())
        return self._lines

    def _read(self, path: Path, parents: tuple[str, ...]) -> None:
        self._folders[path.parent] = None
        parents = (*parents, os.path.realpath(path))
        if path not in self._files:
            self._files[path] = list(_tokens(read_text(path)))
        self._tokens += len(self._files[path])
        if self._tokens > _MAX_TOKENS:
            raise BadInput(f"{path}: the files read pass the limit of {_MAX_TOKENS:,} words")
        for number, token in self._files[path]:
            with _located(path, number, token):
                if token.startswith("--batch="):
                    self._read(self._included(token.partition("=")[2], parents), parents)
                elif token.startswith("-"):
                    name, _, value = token.lstrip("-").partition("=")
                    self._settings = _with_option(self._settings, name, value)
                elif not re.search(r"(^|[/\\])benchdnn(\.exe)?$", token):  # A pasted command.
                    self._add(_Line(path, number, token, self._settings))

    def _included(self, name: str, parents: tuple[str, ...]) -> Path:
        self._includes += 1
        if self._includes > _MAX_INCLUDES:
            raise Malformed(f"past the limit of {_MAX_INCLUDES:,} includes")
        for path in (folder / name for folder in (Path(), *self._folders)):
            if os.path.isfile(path):
                if os.path.realpath(path) in parents or len(parents) > _MAX_DEPTH:
                    raise Malformed(f"it includes itself, or lies over {_MAX_DEPTH} files deep")
                if path not in self._files:
                    self._found.other_files.append(path)
                return path
        raise Malformed("no such file here or beside a batch file")

    def _add(self, line: _Line) -> None:
        combinations = math.prod(map(len, line.settings.lists.values()))
        if combinations > _MAX_COMBINATIONS:
            raise Malformed(
                f"its options' lists make {combinations:,} combinations;"
                f" the limit is {_MAX_COMBINATIONS:,}"
            )
        self._problems += combinations
        if self._problems > _MAX_PROBLEMS:
            raise Malformed(f"past the limit of {_MAX_PROBLEMS:,} problems")
        self._lines.append(line)


def _with_option(settings: _Settings, name: str, value: str) -> _Settings:
    if name in _DRIVERS or _OTHER_DRIVERS.fullmatch(name):
        return dataclasses.replace(settings, driver=name)
    if name == "reset":
        return _Settings(settings.driver)
    if name == "match":
        text = value.strip("\"'")  # A pasted command has the shell's quotes.
        return dataclasses.replace(settings, pattern=Pattern(text) if text else None)
    if name in OPTIONS:
        return dataclasses.replace(settings, lists={**settings.lists, name: value.split(",")})
    if _RUN_CONTROL.fullmatch(name):
        return settings
    others = tuple(other for other in settings.unknown if other != name)
    if len(others) >= _MAX_UNKNOWN_OPTIONS:
        raise Malformed(f"past the limit of {_MAX_UNKNOWN_OPTIONS} unknown options")
    restores_default = not value and (name in settings.unknown or name.startswith("attr-"))
    return dataclasses.replace(settings, unknown=others if restores_default else (*others, name))


def _tokens(text: str) -> Iterator[tuple[int, str]]:
    """A trailing backslash joins a token to the next, and so does a lone one inside a list."""
    words = [
        (number, word)
        for number, line in enumerate(text.splitlines(), 1)
        for word in itertools.takewhile(lambda word: not word.startswith("#"), line.split())
    ]
    start, token = 0, ""
    for (number, word), (_, following) in itertools.pairwise([*words, (0, "")]):
        start, token = start if token else number, token + word.removesuffix("\\")
        # After anything else, a lone backslash is a shell's, in a pasted command.
        joined = word.endswith("\\") or (following == "\\" and token[-1] in ",+:=")
        if token and not (joined and following and not following.startswith("--")):
            yield start, token
            token = ""
