"""One instruction on its way to C."""

import re

from tests.support.host_cupy.ptx.operands import Operands
from tests.support.host_cupy.ptx.parse import Instruction, UnknownPtx

FLOAT_TYPES = ("f16", "bf16", "f32", "f64")
INTEGER_TYPES = tuple(f"{kind}{bits}" for kind in "usb" for bits in (8, 16, 32, 64))
_TYPES = {*FLOAT_TYPES, *INTEGER_TYPES, "pred"}


def width(ptx_type: str) -> int:
    """In bits."""
    return int(re.sub(r"\D", "", ptx_type))


class Statement:
    """A rule takes each modifier that it honours. One that is left over is an error."""

    def __init__(self, instruction: Instruction, operands: Operands, number: int) -> None:
        self.opcode = instruction.opcode
        self.arguments = instruction.operands
        self.operands = operands
        self.types = [suffix for suffix in instruction.suffixes if suffix in _TYPES]
        self.modifiers = [suffix for suffix in instruction.suffixes if suffix not in _TYPES]
        self.flushes = "f32" in self.types and bool(self.take("ftz"))
        self.resume_points: list[int] = []
        self._number = number

    @property
    def type(self) -> str:
        if len(self.types) != 1:
            raise UnknownPtx("it must have exactly one known type")
        return self.types[0]

    def take(self, *choices: str) -> str | None:
        """Removes and returns the first of these modifiers that the instruction has."""
        for choice in choices:
            if choice in self.modifiers:
                self.modifiers.remove(choice)
                return choice
        return None

    def require(self, *choices: str) -> str:
        if choice := self.take(*choices):
            return choice
        raise UnknownPtx(f"it is known only with one of .{', .'.join(choices)}")

    def expect(self, count: int) -> tuple[str, ...]:
        """The operands, of which there must be `count`."""
        if len(self.arguments) != count:
            raise UnknownPtx(f"it is known only with {count} operands")
        return self.arguments

    def read(self, operand: str, ptx_type: str | None = None) -> str:
        """The value of an operand, as the instruction's type unless another is given."""
        ptx_type, bits = ptx_type or self.type, self.operands.bits(operand)
        if ptx_type not in FLOAT_TYPES:
            return f"(({ptx_type}){bits})"
        if operand.lstrip("-").isdigit():
            raise UnknownPtx(f"the decimal literal {operand} stands for a float")
        return self._flushed(f"read_{ptx_type}({bits})", ptx_type)

    def sources(self, count: int) -> list[str]:
        """The values of the `count` operands that follow the destination."""
        return [self.read(operand) for operand in self.expect(count + 1)[1:]]

    def result(self, value: str, ptx_type: str | None = None) -> str:
        """Rounds or wraps `value` to a type, and puts it in the destination."""
        ptx_type, destination = ptx_type or self.type, self.operands.register(self.arguments[0])
        if ptx_type in FLOAT_TYPES:
            return f"{destination} = bits_{ptx_type}({self._flushed(value, ptx_type)});"
        return f"{destination} = ({ptx_type})({value});"

    def wait(self, status: str) -> str:
        """Returns to the scheduler, which later continues the thread from here."""
        point = 2 * self._number + len(self.resume_points)  # No instruction waits more than twice.
        self.resume_points.append(point)
        return f"thread->resume_at = {point}; return {status}; resume_{point}:;"

    def _flushed(self, value: str, ptx_type: str) -> str:
        return f"flush({value})" if self.flushes and ptx_type == "f32" else value
