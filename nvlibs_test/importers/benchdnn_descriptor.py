"""A benchdnn problem descriptor, such as mb2ic8ih17oc16kh3ph1n"name"."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from nvlibs_test.core.arrays import Shape
from nvlibs_test.core.window import Axis
from nvlibs_test.ops.conv.transposed import full_size

_PAIR = re.compile(r"(g|mb|ic|oc|[iokspd][dhw])([0-9]{1,18})_?")
# The axes that are written, and those that they stand for.
_AXES = {"w": "w", "h": "hh", "hw": "hw", "d": "ddd", "dhw": "dhw"}


class Malformed(Exception):
    """What benchdnn would refuse too."""


@dataclass(frozen=True)
class Descriptor:
    values: dict[str, int]
    name: str

    @classmethod
    def parse(cls, token: str) -> "Descriptor":
        values, position = {}, 0
        while match := _PAIR.match(token, position):
            values[match[1]] = int(match[2])
            position = match.end()
        rest = token[position:]
        if not values:
            raise Malformed("it is neither an option nor a problem descriptor")
        if rest and not rest.startswith("n"):
            raise Malformed(f"expected a key and a number, such as ih17, at {rest[:40]}")
        return cls(values, rest[1:])

    def positive(self, key: str, default: int = 0) -> int:
        if not (value := self.values.get(key, default)):
            raise Malformed(f"{key} is missing or 0")
        return value

    def geometry(self, driver: str) -> tuple[list[Axis], Shape]:
        """The axes, whose trailing pads only repeat the leading ones, and the output's sizes."""
        written = "".join(letter for letter in "dhw" if self._has_axis(letter, driver))
        if written not in _AXES:
            raise Malformed("its spatial axes must be w; h; h and w; d; or d, h and w")
        pairs = [self._axis(letter, driver == "deconv") for letter in _AXES[written]]
        return [axis for axis, _ in pairs], tuple(outputs for _, outputs in pairs)

    def reprint(self, driver: str, batch: int) -> str:
        """As benchdnn prints it: with what it deduces, in its order, and without its defaults."""
        axes, outputs = self.geometry(driver)
        # A square or cubic problem is printed by its first axis.
        shown = 1 if len(set(zip(axes, outputs))) == 1 else len(axes)
        letters = "dhw"[-len(axes) :][:shown]

        def spatial(key: str, numbers: Iterable[int]) -> str:
            return "".join(f"{key}{letter}{number}" for letter, number in zip(letters, numbers))

        sizes, taps, strides, dilations, pads, _ = zip(*axes)
        parts = [
            f"g{self.values['g']}" if "g" in self.values else "",
            f"mb{batch}" if batch != 2 else "",
            f"ic{self.positive('ic')}",
            spatial("i", sizes),
            f"oc{self.positive('oc')}" if driver != "pool" else "",
            spatial("o", outputs),
            spatial("k", taps),
            spatial("s", strides) if max(strides) > 1 else "",
            spatial("p", pads),
            spatial("d", [dilation - 1 for dilation in dilations]) if max(dilations) > 1 else "",
            f"n{self.name}" if self.name else "",
        ]
        return "".join(parts)

    def _has_axis(self, letter: str, driver: str) -> bool:
        # To the pooling driver, a dilation alone adds no axis.
        keys = "ikop" if driver == "pool" else "ikodp"
        stated = any(self.values.get(key + letter) for key in keys)
        return stated or self.values.get("s" + letter, 1) != 1

    def _axis(self, letter: str, transposed: bool) -> tuple[Axis, int]:
        size, taps = self.positive("i" + letter), self.positive("k" + letter)
        stride = self.positive("s" + letter, 1)
        pad, outputs = self.values.get("p" + letter), self.values.get("o" + letter)
        # benchdnn counts the gaps between taps, so its dilation 0 is dense.
        axis = Axis(size, taps, stride, self.values.get("d" + letter, 0) + 1, 0, 0)
        if not outputs:
            pad = pad or 0
            if transposed:
                outputs = full_size(axis) - 2 * pad
            else:
                outputs = _truncated(size - axis.reach + 2 * pad, stride) + 1
            if outputs < 1:
                raise Malformed(f"o{letter} would be {outputs}")
        elif pad is None:
            small, large = (size, outputs) if transposed else (outputs, size)
            pad = _truncated(full_size(axis._replace(size=small)) - large, 2)
        return axis._replace(before=pad, after=pad), outputs


def _truncated(number: int, divisor: int) -> int:
    """Division as in C."""
    return -(-number // divisor) if number < 0 else number // divisor
