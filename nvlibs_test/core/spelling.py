"""Tells a slip of the keyboard from another name.

Names in this field lie close together: GELU and RELU, float16 and bfloat16, h100 and h200. Whoever
takes a wrong suggestion tests the wrong thing, so mere likeness is not enough.
"""

import itertools
import re
from collections.abc import Collection

_MIN_LETTERS_TO_REPLACE = 5  # In a shorter word, another letter makes another word.


def slips_for(word: str, known: Collection[str]) -> list[str]:
    """The known names that `word` is another spelling of, or else those one typing slip away."""
    # Values of an enum share a prefix, such as DATA_, that people leave out.
    prefix = _shared_start(known).rpartition("_")[0] if len(known) > 1 else ""
    spellings = [_words(word), _words(f"{prefix}_{word}")]
    for matches in (_same_letters, _one_slip_apart):
        found = [name for name in known if any(matches(s, _words(name)) for s in spellings)]
        if found:
            return found
    return []


def _shared_start(names: Collection[str]) -> str:
    alike = itertools.takewhile(lambda letters: len(set(letters)) == 1, zip(*names))
    return "".join(letters[0] for letters in alike)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower())


def _same_letters(typed: list[str], real: list[str]) -> bool:
    return bool(typed) and "".join(typed) == "".join(real)


def _one_slip_apart(typed: list[str], real: list[str]) -> bool:
    different = [(a, b) for a, b in zip(typed, real) if a != b]
    return len(typed) == len(real) and len(different) == 1 and _is_slip(*different[0])


def _is_slip(typed: str, real: str) -> bool:
    """Two letters swapped, or one added, dropped or replaced. Never a digit or the first letter."""
    if re.sub(r"\D", "", typed) != re.sub(r"\D", "", real):
        return False
    start = len(_shared_start([typed, real]))
    a, b = typed[start:], real[start:]
    if a[:2] == b[1::-1] and a[2:] == b[2:]:
        return True
    replaced = a[1:] == b[1:] and len(real) >= _MIN_LETTERS_TO_REPLACE
    return start > 0 and (a[1:] == b or a == b[1:] or replaced)
