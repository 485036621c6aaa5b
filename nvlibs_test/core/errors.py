"""What can be wrong with a case."""

from collections.abc import Iterable, Sequence

from nvlibs_test.core.spelling import slips_for


class InvalidProblem(ValueError):
    """A problem that has no meaning. `fields` are the config's fields to blame, likeliest first."""

    def __init__(self, cause: str, *fields: str) -> None:
        super().__init__(cause)
        self.fields = fields


class BadInput(Exception):
    """A file, flag or back end that cannot be used. The message is all that the user sees."""


class WrongKind(BadInput):
    """One of our files, but not of the kind that is wanted: benchmarks for cases, say."""


def near_miss(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: what it misspells, or else every known one."""
    names = list(dict.fromkeys(known))
    if meant := slips_for(word, names):
        return f"did you mean {alternatives(meant)}?"
    return f"choose from {', '.join(names)}" if names else "there are none"


def alternatives(names: Sequence[str]) -> str:
    """Such as "a, b or c"."""
    return f"{', '.join(names[:-1])} or {names[-1]}" if len(names) > 1 else names[0]
