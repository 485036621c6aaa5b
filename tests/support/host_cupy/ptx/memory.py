"""The instructions that read and write memory. Each rule returns C statements."""

from tests.support.host_cupy.ptx.operands import elements
from tests.support.host_cupy.ptx.parse import UnknownPtx
from tests.support.host_cupy.ptx.statement import FLOAT_TYPES, Statement, width

_SPACES = ("global", "shared", "local", "param")
# What an atomic operation stores, given the `old` contents and the operands `b` and `c`.
_ATOMIC_UPDATES = {
    "add": "old + b",
    "and": "old & b",
    "or": "old | b",
    "xor": "old ^ b",
    "min": "old < b ? old : b",
    "max": "old > b ? old : b",
    "exch": "b",
    "cas": "old == b ? c : old",
}


def load(s: Statement) -> str:
    destination, address = s.expect(2)
    s.take("nc")  # It chooses a cache.
    targets = _vector(s, destination)
    copies = (f"{s.operands.register(target)} = cell[{i}];" for i, target in enumerate(targets))
    return " ".join([_declare_cell(s, address, len(targets)), *copies])


def store(s: Statement) -> str:
    address, source = s.expect(2)
    parts = _vector(s, source)
    copies = (f"cell[{i}] = {s.operands.bits(part)};" for i, part in enumerate(parts))
    return " ".join([_declare_cell(s, address, len(parts)), *copies])


def atomic(s: Statement) -> str:
    """atom, and red, which returns nothing. Only one thread runs at a time, so nothing locks."""
    operation, returns = s.require(*_ATOMIC_UPDATES), s.opcode == "atom"
    count = 3 if operation == "cas" else 2
    address, *values = s.expect(count + returns)[-count:]
    in_shared_memory = "shared" in s.modifiers
    code = [_declare_cell(s, address, 1), f"{_cell_type(s)} old = *cell;"]
    if s.type not in FLOAT_TYPES:
        code += [f"{s.type} {name} = {s.read(value)};" for name, value in zip("bc", values)]
        code.append(f"*cell = {_ATOMIC_UPDATES[operation]};")
    elif operation != "add":
        raise UnknownPtx("floats can only be added")
    elif s.type == "f32" and not in_shared_memory:  # PTX flushes this one without being asked.
        code.append(f"*cell = bits_f32(flush(flush(read_f32(old)) + flush({s.read(values[0])})));")
    else:
        s.take("noftz")
        code.append(f"*cell = bits_{s.type}(read_{s.type}(old) + {s.read(values[0])});")
    if returns:
        code.append(s.result("old", _cell_type(s)))
    return " ".join(code)


def convert_address(s: Statement) -> str:
    """Between a generic address and one within a space. They differ only for shared memory."""
    (address,) = s.sources(1)
    sign = "-" if s.take("to") else "+"
    if s.require(*_SPACES) == "shared":
        return s.result(f"{address} {sign} (u64)shared")
    return s.result(address)


def _vector(s: Statement, operand: str) -> list[str]:
    parts = elements(operand)
    if len(parts) > 1:
        s.require(f"v{len(parts)}")
    return parts


def _cell_type(s: Statement) -> str:
    """Floats move as raw bits. A signed integer extends its sign into the register."""
    return f"b{width(s.type)}" if s.type in FLOAT_TYPES else s.type


def _declare_cell(s: Statement, operand: str, count: int) -> str:
    """Points the C variable `cell` at `count` elements, which a GPU needs aligned as a whole."""
    s.take("volatile")
    space, cell_type = s.take(*_SPACES), _cell_type(s)
    code = f"{cell_type} *cell = ({cell_type} *)({s.operands.address(operand, space)});"
    size = count * width(s.type) // 8
    if size > 1 and space != "param":  # Parameters lie wherever CuPy keeps them on the host.
        code += f" if ((u64)cell % {size}) return MISALIGNED;"
    return code


RULES = {"atom": atomic, "cvta": convert_address, "ld": load, "red": atomic, "st": store}
