"""Reads one kernel out of the text of a PTX module."""

import re
from dataclasses import dataclass, field


class UnknownPtx(NotImplementedError):
    """PTX that the translator was not written for."""


@dataclass(frozen=True)
class Label:
    name: str


@dataclass(frozen=True)
class Instruction:
    """`@%p1 add.rn.f32 %f1, %f2, %f3` has a guard, an opcode, two suffixes and three operands."""

    text: str
    guard: str | None
    opcode: str
    suffixes: tuple[str, ...]
    operands: tuple[str, ...]


@dataclass(frozen=True)
class Variable:
    space: str  # "shared" or "local"
    offset: int  # Bytes from the start of its space.


@dataclass
class Kernel:
    parameters: list[str]
    body: list[Label | Instruction] = field(default_factory=list)
    registers: set[str] = field(default_factory=set)
    variables: dict[str, Variable] = field(default_factory=dict)
    space_bytes: dict[str, int] = field(default_factory=lambda: {"shared": 0, "local": 0})


_PARAMETER = re.compile(r"\.param [^,]*?([\w$]+)(?:\[\d+\])?\s*(?:,|$)")
_STATEMENT = re.compile(r"\s*([{}]|[\w$]+:|[^;]+;)")
_INSTRUCTION = re.compile(r"(?:@(\S+) )?([^\s{]+) ?(.*)")
_OPERAND = re.compile(r"\{[^}]*\}|[^,\s][^,]*")
_REGISTERS = re.compile(r"\.reg ?\.(?:pred|[usbf](?:8|16|32|64)) (.+)")
_VARIABLE = re.compile(r"\.(shared|local) \.align (\d+) \.[usbf](\d+) ([\w$]+)(?:\[(\d+)\])?")


def parse_kernel(ptx: str, name: str) -> Kernel:
    ptx = re.sub(r"//.*", "", ptx)
    header = re.search(rf"\.entry\s+{re.escape(name)}\s*\(([^)]*)\)[^{{]*\{{", ptx)
    if not header:
        raise LookupError(f"the PTX module has no kernel {name}")
    kernel = Kernel(_PARAMETER.findall(header[1]))
    scopes: list[set[str]] = [set()]  # The registers of each open pair of braces.
    for match in _STATEMENT.finditer(ptx, header.end()):
        statement = " ".join(match[1].removesuffix(";").split())
        if statement == "{":
            scopes.append(set())
        elif statement == "}":
            scopes.pop()
            if not scopes:
                return kernel
        elif statement.endswith(":"):
            kernel.body.append(Label(statement.removesuffix(":")))
        elif statement.startswith("."):
            _declare(kernel, statement, scopes)
        else:
            kernel.body.append(_instruction(statement))
    raise UnknownPtx(f"the body of {name} does not end")


def _instruction(text: str) -> Instruction:
    guard, mnemonic, operands = _INSTRUCTION.fullmatch(text).groups()
    opcode, *suffixes = mnemonic.split(".")
    operands = tuple(operand.strip() for operand in _OPERAND.findall(operands))
    return Instruction(text, guard, opcode, tuple(suffixes), operands)


def _declare(kernel: Kernel, directive: str, scopes: list[set[str]]) -> None:
    if match := _REGISTERS.fullmatch(directive):
        names = _register_names(match[1])
        # All scopes share one set of registers, which is sound unless a name hides another.
        if any(names & scope for scope in scopes):
            raise UnknownPtx(f"`{directive}` hides a register of the same name")
        scopes[-1] |= names
        kernel.registers |= names
    elif match := _VARIABLE.fullmatch(directive):
        space, alignment, bits, name, count = match.groups()
        end = kernel.space_bytes[space]
        offset = end + -end % int(alignment)
        kernel.variables[name] = Variable(space, offset)
        kernel.space_bytes[space] = offset + int(count or 1) * int(bits) // 8
    elif not directive.startswith(".pragma "):  # A pragma only advises the optimizer.
        raise UnknownPtx(f"the host CuPy does not know the PTX directive `{directive}`")


def _register_names(declared: str) -> set[str]:
    """`%r<2>, low` declares %r0, %r1 and low."""
    names = set()
    for entry in declared.split(","):
        stem, _, count = entry.strip().removesuffix(">").partition("<")
        names.update([f"{stem}{i}" for i in range(int(count))] if count else [stem])
    return names
