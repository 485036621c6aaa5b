"""Draws mutants of the kernel with universalmutator, by a hash that nobody chose."""

import contextlib
import dataclasses
import hashlib
import io
from collections import Counter
from pathlib import Path

from tools.mutation.kernel import SOURCE, compiled, function_bodies

HALVES = ("tuning", "held_out")
_RULES = ["universal.rules", "c_like.rules", "c.rules"]  # Those that its command takes for C.


@dataclasses.dataclass(frozen=True)
class Mutant:
    line: int
    text: str  # What takes that line's place.

    @property
    def name(self):
        return hashlib.sha256(f"{self.line} {self.text}".encode()).hexdigest()[:10]

    @property
    def half(self):
        return HALVES[int(self.name, 16) % 2]

    @property
    def source(self):
        return [*SOURCE[: self.line - 1], self.text, *SOURCE[self.line :]]

    def describe(self):
        before, after = (" ".join(text.split()) for text in (SOURCE[self.line - 1], self.text))
        return f"{self.name} conv.c:{self.line}\n  - {before}\n  + {after}"


def all_mutants():
    """Of the functions' bodies, in the order of their hashes."""
    from universalmutator.mutator import mutants_regexp

    with contextlib.redirect_stdout(io.StringIO()):
        found = mutants_regexp(SOURCE, _RULES, ignorePatterns=[])
    bodies = function_bodies()
    mutants = [Mutant(line, text) for line, text, *_ in found if line in bodies]
    return sorted(mutants, key=lambda mutant: mutant.name)


def compile_first(mutants, count, folder):
    """The libraries of the first `count` that compile to code of their own, and a count of the
    mutants that were passed over, by cause.
    """
    original = compiled(SOURCE, folder / "original.so")
    paths, seen, passed_over = {}, set(), Counter()
    for mutant in mutants:
        if len(paths) == count:
            break
        code = compiled(mutant.source, path := folder / f"{mutant.name}.so")
        if code is None:
            passed_over["do not compile"] += 1
        elif code == original:
            passed_over["compile to the kernel's own code"] += 1
        elif code in seen:
            passed_over["compile to another mutant's code"] += 1
        else:
            seen.add(code)
            paths[mutant] = path
    return paths, passed_over


def judged_equivalent():
    """The names in `equivalent.txt`."""
    lines = Path(__file__).with_name("equivalent.txt").read_text().splitlines()
    return {name for line in lines if not line.startswith("#") for name in line.split()}
