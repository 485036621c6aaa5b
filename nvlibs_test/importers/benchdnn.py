"""Reads benchdnn's shape files and batch files."""

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from nvlibs_test.core.errors import BadInput
from nvlibs_test.importers.benchdnn_descriptor import Descriptor, Malformed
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
_MAX_DEPTH = 32


def read(path: Path, found: Findings) -> None:
    _Batch(found).read(path, ())


class _Batch:
    """Options persist from one descriptor to the next, also into and out of included files."""

    def __init__(self, found: Findings) -> None:
        self._found = found
        self._driver = ""
        self._options: dict[str, list[str]] = {}
        self._unknown: dict[str, None] = {}
        self._match = re.compile("")
        self._folders: dict[Path, None] = {}

    def read(self, path: Path, parents: tuple[str, ...]) -> None:
        self._folders[path.parent] = None
        parents = (*parents, os.path.realpath(path))
        for line, token in _tokens(read_text(path)):
            try:
                if token.startswith("--batch="):
                    self.read(self._included(token.partition("=")[2], parents), parents)
                elif token.startswith("-"):
                    self._option(*token.lstrip("-").partition("=")[::2])
                elif not re.search(r"(^|[/\\])benchdnn(\.exe)?$", token):  # A pasted command.
                    self._descriptor(token, f"{path.name}:{line}")
            except Malformed as error:
                raise BadInput(printable(f"{path}:{line}: {token[:100]}: {error}")) from None

    def _included(self, name: str, parents: tuple[str, ...]) -> Path:
        for path in (folder / name for folder in (Path(), *self._folders)):
            if os.path.isfile(path):
                if os.path.realpath(path) in parents or len(parents) > _MAX_DEPTH:
                    raise Malformed(f"it includes itself, or lies over {_MAX_DEPTH} files deep")
                self._found.other_files.append(path)
                return path
        raise Malformed("no such file here or beside a batch file")

    def _option(self, name: str, value: str) -> None:
        if name in _DRIVERS or _OTHER_DRIVERS.fullmatch(name):
            self._driver = name
        elif name == "reset":
            self._options, self._unknown, self._match = {}, {}, re.compile("")
        elif name == "match":
            try:
                self._match = re.compile(value.strip("\"'"))
            except (re.error, OverflowError, RecursionError) as error:
                raise Malformed(f"not a regular expression: {error}") from None
        elif name in OPTIONS:
            self._options[name] = value.split(",")
        elif not value and name in self._unknown:
            del self._unknown[name]
        elif not _RUN_CONTROL.fullmatch(name) and (value or not name.startswith("attr-")):
            self._unknown[name] = None

    def _descriptor(self, token: str, place: str) -> None:
        if self._driver and self._driver not in _DRIVERS:
            self._found.leave_out(place, f"--{self._driver} is neither convolution nor pooling")
            return
        descriptor = Descriptor.parse(token)
        # A shape file names no driver. A convolution must have oc, and pooling must not.
        self._driver = self._driver or ("conv" if "oc" in descriptor.values else "pool")
        if not self._match.search(token):
            return
        for values in itertools.product(*self._options.values()):
            options = {name: value for name, value in zip(self._options, values) if value}
            with self._found.entry(place, descriptor.name) as entry:
                add_problem(entry, self._driver, descriptor, options)
                entry.changes += [f"--{name} is ignored" for name in self._unknown]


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
