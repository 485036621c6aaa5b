"""Reads a known-failure file, and edits it so that the user's comments and layout survive."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from nvlibs_test.cases.loader import CaseFile
from nvlibs_test.core.errors import BadInput
from nvlibs_test.reporting.coverage import Coverage
from nvlibs_test.reporting.known import Entry
from nvlibs_test.reporting.known_messages import (
    coverage_text,
    entry_text,
    read_coverage,
    read_entry,
)
from nvlibs_test.reporting.known_names import NO_NAMES, Names
from nvlibs_test.reporting.patterns import literal
from nvlibs_test.schema import nvlibs_test_known_pb2 as pb
from nvlibs_test.schema.outline import Node, blame, outline
from nvlibs_test.schema.textproto import parse, read_text

FORMAT_VERSION = 2
_NEW_FILE = f"""\
# Known failures, for pytest --nv_known. --nv_update_known keeps your reasons and comments.
format_version: {FORMAT_VERSION}
"""
_TOKEN = re.compile(r"""#.*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|\w+|[{}<>]""")
_ENTRY_END = re.compile(r"[ \t]*[,;]?[ \t]*(\r?\n)?")
_Span: TypeAlias = tuple[int, int]


@dataclass
class KnownFile:
    """With no arguments, it stands for a run that has no file."""

    text: str = ""
    entries: list[Entry] = field(default_factory=list)
    spans: list[_Span] = field(default_factory=list)  # Where each entry stands in the text.
    coverage: list[Coverage] = field(default_factory=list)
    coverage_spans: list[_Span] = field(default_factory=list)
    names: Names = NO_NAMES

    @classmethod
    def read(cls, path: Path, *, missing_ok: bool = False) -> "KnownFile":
        if not path.exists():
            if not missing_ok:
                raise BadInput(f"{path}: No such file; add --nv_update_known to write it")
            return cls(_NEW_FILE)
        return cls.parse(read_text(path), str(path))

    @classmethod
    def for_run(
        cls, path: Path, backend: str, files: Sequence[CaseFile], *, updating: bool
    ) -> "KnownFile":
        """Reads the file, and finds its `names` for the run's back end and case files."""
        file = cls.read(path, missing_ok=updating)
        file.names = Names.of(
            path.resolve().parent, backend, files, file.backends, file.case_files, updating=updating
        )
        return file

    @classmethod
    def parse(cls, text: str, file: str) -> "KnownFile":
        message = pb.KnownFailures()
        try:
            root = parse(text, message, file)
        finally:  # A newer format explains an unknown field better than a near miss does.
            if message.format_version > FORMAT_VERSION:
                raise BadInput(
                    f"{file}:{blame(['format_version'], [outline(text)])}: format_version"
                    f" {message.format_version} needs a newer nvlibs-test"
                )
        nodes, spans = _messages("known_failure", root, text, file)
        entries = [read_entry(one, node, file) for one, node in zip(message.known_failure, nodes)]
        nodes, coverage_spans = _messages("coverage", root, text, file)
        coverage = [read_coverage(one, node, file) for one, node in zip(message.coverage, nodes)]
        return cls(text, entries, spans, coverage, coverage_spans)

    @property
    def backends(self) -> list[str]:
        """The back ends that the file names."""
        listed = (literal(pattern) for entry in self.entries for pattern in entry.backend)
        return sorted({*(record.setup.backend for record in self.coverage), *filter(None, listed)})

    @property
    def case_files(self) -> list[str]:
        """The case files that the file names."""
        names = {record.file for record in self.coverage} | {entry.file for entry in self.entries}
        return sorted(names - {""})

    def edited(self, replacements: Sequence[Sequence[Entry]], added: Sequence[Entry]) -> str:
        """The text with each entry replaced by its list, and `added` before the coverage."""
        edits = [
            (span, "\n".join(map(entry_text, new)))
            for old, span, new in zip(self.entries, self.spans, replacements, strict=True)
            if list(new) != [old]
        ]
        if added and self.coverage_spans:
            start = self.coverage_spans[0][0]
            edits.append(((start, start), "\n".join([*map(entry_text, added), ""])))
            return _spliced(self.text, edits, [])
        return _spliced(self.text, edits, list(map(entry_text, added)))

    def with_coverage(self, records: Sequence[Coverage]) -> str:
        """The text with the first of `records` in the places of the file's own."""
        edits = [
            (span, coverage_text(new))
            for old, span, new in zip(self.coverage, self.coverage_spans, records)
            if new != old
        ]
        return _spliced(self.text, edits, list(map(coverage_text, records[len(self.coverage) :])))


def with_current_version(text: str) -> str:
    """Sets format_version, so that an older release asks for an upgrade if it reads the file."""
    tokens = [token for token in _TOKEN.finditer(text) if not token[0].startswith("#")]
    for name, value in itertools.pairwise(tokens):
        if name[0] == "format_version":
            return f"{text[: value.start()]}{FORMAT_VERSION}{text[value.end() :]}"
    return f"format_version: {FORMAT_VERSION}\n\n{text}"


def _messages(name: str, root: Node, text: str, file: str) -> tuple[list[Node], list[_Span]]:
    nodes, spans = root.messages.get(name, []), list(_spans(name, text))
    if len(spans) != len(nodes):
        raise BadInput(f"{file}:{nodes[0].line}: write each entry as {name} {{ }}, not in a list")
    return nodes, spans


def _spans(name: str, text: str) -> Iterator[_Span]:
    depth, start = 0, None
    for token in _TOKEN.finditer(text):
        if depth == 0 and token[0] == name:
            start = token.start()
        depth += (token[0] in "{<") - (token[0] in "}>")
        if depth == 0 and token[0] in "}>" and start is not None:
            yield start, _ENTRY_END.match(text, token.end()).end()  # type: ignore[union-attr]
            start = None


def _spliced(text: str, edits: Sequence[tuple[_Span, str]], added: Sequence[str]) -> str:
    """`text` with each span replaced, and `added` at its end."""
    pieces, position = [], 0
    for (start, end), new in sorted(edits):
        gap = text[position:start]
        if not new:
            gap = re.sub(r"\n\r?\n\Z", "\n", gap)
        pieces += [gap, _commented(new, text[start:end])]
        position = end
    text = "".join([*pieces, text[position:]])
    if added and not text.endswith("\n"):
        text += "\n"
    return "\n".join([text, *added])


def _commented(text: str, old: str) -> str:
    """Gives `text` the comments of `old`: beside their own line if it is left, else at the top."""
    if not (lines := text.split("\n"))[0]:
        return text
    displaced = []
    for line in old.split("\n"):
        for token in _TOKEN.finditer(line):
            if token[0].startswith("#"):
                beside, comment = f"  {line[: token.start()].strip()}", token[0].rstrip()
                if beside in lines:
                    lines[lines.index(beside)] += f"  {comment}"
                else:
                    displaced.append(f"  {comment}")
    return "\n".join([lines[0], *displaced, *lines[1:]])
