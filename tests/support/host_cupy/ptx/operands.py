"""The C expression for each kind of PTX operand."""

import re

from tests.support.host_cupy.ptx.parse import Kernel, UnknownPtx

_SPECIAL_REGISTERS = {
    "%laneid": "(thread->number % WARP_SIZE)",
    "WARP_SZ": "WARP_SIZE",
    **{
        f"%{register}.{axis}": f"{member}[{index}]"
        for register, member in {
            "tid": "thread->index",
            "ntid": "block->size",
            "ctaid": "block->index",
            "nctaid": "block->grid_size",
        }.items()
        for index, axis in enumerate("xyz")
    },
}
_FLOAT_LITERAL = re.compile(r"0[fF]([0-9A-Fa-f]{8})|0[dD]([0-9A-Fa-f]{16})")
_INTEGER_LITERAL = re.compile(r"(-?(?:\d+|0[xX][0-9A-Fa-f]+))U?")


def c_name(name: str) -> str:
    """A C identifier for a register or a label. `%r1` and `r1` are different registers."""
    return "ptx_" + name.replace("%", "percent_").replace("$", "dollar_")


def elements(operand: str) -> list[str]:
    """The parts of a vector such as `{%f1, %f2}`. A scalar is its own only part."""
    return [part.strip() for part in operand.strip("{}").split(",")]


class Operands:
    """Every register is 64 raw bits, whatever its declared type. Instructions give them meaning."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self.used_registers: set[str] = set()

    def register(self, name: str) -> str:
        if name not in self._kernel.registers:
            raise UnknownPtx(f"unknown operand {name}")
        self.used_registers.add(c_name(name))
        return f"state->{c_name(name)}"

    def bits(self, operand: str) -> str:
        """The raw bits of a register or a literal, or the address of a variable in its space."""
        if operand in self._kernel.registers:
            return self.register(operand)
        if operand in _SPECIAL_REGISTERS:
            return _SPECIAL_REGISTERS[operand]
        if operand.startswith("!"):
            return f"!{self.register(operand[1:])}"
        if match := _FLOAT_LITERAL.fullmatch(operand):
            return f"0x{match[1] or match[2]}ULL"
        if match := _INTEGER_LITERAL.fullmatch(operand):
            return f"({match[1]}ULL)"
        if operand in self._kernel.parameters:
            return f"(u64)block->parameters[{self._kernel.parameters.index(operand)}]"
        if variable := self._kernel.variables.get(operand):
            if variable.space == "shared":
                return str(variable.offset)
            return f"(u64)(state->local + {variable.offset})"
        raise UnknownPtx(f"unknown operand {operand}")

    def address(self, operand: str, space: str | None) -> str:
        """The host address that `[base+offset]` means."""
        base, _, offset = operand.strip("[]").partition("+")
        address = f"{self.bits(base.strip())} + {self.bits(offset.strip() or '0')}"
        # Shared addresses live in 32-bit registers, so they are offsets. Others are pointers.
        return f"(u64)shared + (u32)({address})" if space == "shared" else address
