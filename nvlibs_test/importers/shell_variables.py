"""Follows the variables of a shell script, as far as reading it from top to bottom can."""

import re

UNKNOWN = re.compile(r"\$(?:\{[^}\s]*\}?|\w+|[(@*])")  # What `expand` could not replace.

_MAX_VALUE = 10_000  # Characters. A longer value counts as unknown.
_REFERENCE = re.compile(r"(?<!\\)\$(?:(\w+)|\{(\w+)(?::?[-=]([^{}$]*))?\})")
# One that is a command of its own, and whose value runs no other.
_ASSIGNMENT = re.compile(
    r"""\s*(?:(?:export|local|readonly|declare)\s+)?([A-Za-z_]\w*)(\+?)="""
    r"""((?:"[^"(`]*"|'[^']*'|[^\s;"'(`])*)\s*(?:;|$|(?<=\s)#.*)"""
)
_ANY_ASSIGNMENT = re.compile(r"\b([A-Za-z_]\w*)\+?=|\b(?:for|read(?:\s+-r)?|unset)\s+(\w+)")
_KEYWORD = re.compile(
    r"(?:^|[;&|)]|\b(?:then|do|else)\s)\s*(if|for|while|until|case|fi|done|esac|\})(?=[\s;(]|$)"
    r"|(?<!\S)(\{)(?=\s|$)|\)(\{)"
)
_CLOSERS = ("fi", "done", "esac", "}")


class Variables:
    def __init__(self) -> None:
        self._values: dict[str, str | None] = {}  # None where it depends on how the script runs.
        self._blocks: list[str] = []  # The keywords of the blocks that are open.
        self._numbers: dict[str, int] = {}  # The line of each variable's latest assignment.
        # Values of several words that no line has used so far, by their line and variable.
        self.unused: dict[tuple[int, str], str] = {}

    def expand(self, number: int, line: str) -> str:
        """The next line, without its plain assignments and with the known variables replaced."""
        position = 0
        while not self._blocks and (match := _ASSIGNMENT.match(line, position)):
            name, appends, text = match.groups()
            value = self._replaced(f"${{{name}}}{text}" if appends else text)
            value = re.sub("[\"']", "", value)
            self._values[name] = value if len(value) <= _MAX_VALUE else None
            self._numbers[name] = number
            if " " in value:
                self.unused[number, name] = value
            position = match.end()
        line = line[position:]
        for names in _ANY_ASSIGNMENT.findall(line):
            self._values["".join(names)] = None
        keywords = ["".join(groups) for groups in _KEYWORD.findall(line)]
        # A function runs later, when its variables may have other values.
        is_in_function = "{" in self._blocks or "{" in keywords
        for keyword in keywords:
            if keyword in _CLOSERS:
                del self._blocks[-1:]
            else:
                self._blocks.append(keyword)
        return line if is_in_function else self._replaced(line)

    def _replaced(self, text: str) -> str:
        def value_of(match: re.Match[str]) -> str:
            name, default = match[1] or match[2], match[3]
            if (value := self._values.get(name, default)) is None:
                return match[0]
            self.unused.pop((self._numbers.get(name, 0), name), None)
            return value

        return _REFERENCE.sub(value_of, text)
