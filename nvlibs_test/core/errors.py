"""What can be wrong with a case."""

import difflib
from collections.abc import Iterable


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
    """The end of a message about an unknown name: the closest known one, or else all of them."""
    names = {name.lower(): name for name in known}
    word = word.lower()
    close = [name for name in names if name.endswith(f"_{word}")]
    close = close or difflib.get_close_matches(word, names, n=1)
    if close:
        return f"did you mean {names[close[0]]}?"
    return f"choose from {', '.join(names.values())}" if names else "there are none"
