"""The instructions that compute one register from others. Each rule returns C statements."""

from tests.support.host_cupy.ptx.operands import elements
from tests.support.host_cupy.ptx.parse import UnknownPtx
from tests.support.host_cupy.ptx.statement import FLOAT_TYPES, Statement, width

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_UNSIGNED_COMPARISONS = {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
_TO_WHOLE_NUMBER = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}


def operator(s: Statement) -> str:
    if s.type in FLOAT_TYPES:
        s.take("rn")  # To nearest, as C rounds.
    a, b = s.sources(2)
    return s.result(f"{a} {_OPERATORS[s.opcode]} {b}")


def multiply(s: Statement) -> str:
    """mul, and mad, which adds a third operand."""
    if s.type in FLOAT_TYPES:
        return operator(s) if s.opcode == "mul" else fused_multiply_add(s)
    _, a, b, *addend = s.expect(3 if s.opcode == "mul" else 4)
    part, sign, bits = s.require("lo", "hi", "wide"), s.type[0], width(s.type)
    result_type = f"{sign}{2 * bits}" if part == "wide" else s.type
    if part == "hi":
        value = f"(({sign}128){s.read(a)} * {s.read(b)} >> {bits})"
    else:
        value = f"(u64){s.read(a)} * (u64){s.read(b)}"
    if addend:
        value += f" + {s.read(addend[0], result_type)}"
    return s.result(value, result_type)


def fused_multiply_add(s: Statement) -> str:
    s.require("rn")
    if s.type not in ("f32", "f64"):
        raise UnknownPtx("the host has no fused operation of that type")
    function = "__builtin_fmaf" if s.type == "f32" else "__builtin_fma"
    return s.result(f"{function}({', '.join(s.sources(3))})")


def divide(s: Statement) -> str:
    """div and rem."""
    if s.type in FLOAT_TYPES:
        return operator(s)
    a, b = s.sources(2)
    function = "quotient" if s.opcode == "div" else "remainder"
    return s.result(f"{function}_{s.type[0]}64({a}, {b})")


def reciprocal(s: Statement) -> str:
    if s.type == "f64" and s.take("approx"):  # The first guess of a division, as in erfc.
        s.require("ftz")
        (a,) = s.sources(1)
        return s.result(f"read_f64(bits_f64(1 / {a}) >> 32 << 32)")
    s.require("rn")
    (a,) = s.sources(1)
    return s.result(f"1 / {a}")


def square_root(s: Statement) -> str:
    s.require("rn")
    (a,) = s.sources(1)
    return s.result(f"__builtin_sqrt({a})")  # A root in double rounds to the right float.


def negate(s: Statement) -> str:
    (a,) = s.sources(1)
    return s.result(f"-{a}")


def invert(s: Statement) -> str:
    (a,) = s.sources(1)
    return s.result(f"!{a}" if s.type == "pred" else f"~{a}")


def absolute(s: Statement) -> str:
    (a,) = s.sources(1)
    return s.result(f"__builtin_fabs({a})" if s.type in FLOAT_TYPES else f"{a} < 0 ? -{a} : {a}")


def copy_sign(s: Statement) -> str:
    sign, magnitude = s.sources(2)
    return s.result(f"__builtin_copysign({magnitude}, {sign})")


def extreme(s: Statement) -> str:
    """min and max."""
    a, b = s.sources(2)
    if s.type not in FLOAT_TYPES:
        return s.result(f"{a} {'<' if s.opcode == 'min' else '>'} {b} ? {a} : {b}")
    value = f"float_{s.opcode}({a}, {b})"
    if s.take("NaN"):
        value = f"__builtin_isunordered({a}, {b}) ? {a} + {b} : {value}"
    return s.result(value)


def shift(s: Statement) -> str:
    """Unlike C, PTX defines a shift by the whole width or more."""
    _, a, count = s.expect(3)
    a, count, bits = s.read(a), s.read(count, "u32"), width(s.type)
    if s.opcode == "shl":
        return s.result(f"{count} < {bits} ? (u64){a} << {count} : 0")
    return s.result(f"{count} < {bits} ? {a} >> {count} : -({a} < 0)")


def count_ones(s: Statement) -> str:
    (a,) = s.sources(1)
    return s.result(f"__builtin_popcountll({a})", "u32")


def count_leading_zeros(s: Statement) -> str:
    (a,), bits = s.sources(1), width(s.type)
    return s.result(f"{a} ? __builtin_clzll({a}) - {64 - bits} : {bits}", "u32")


def extract_field(s: Statement) -> str:
    _, a, start, length = s.expect(4)
    field = f"{s.read(a)}, {s.read(start, 'u8')}, {s.read(length, 'u8')}"
    return s.result(f"extract_field_{s.type[0]}64({field})")


def insert_field(s: Statement) -> str:
    _, field, base, start, length = s.expect(5)
    place = f"{s.read(start, 'u8')}, {s.read(length, 'u8')}"
    return s.result(f"insert_field({s.read(field)}, {s.read(base)}, {place})")


def permute_bytes(s: Statement) -> str:
    return s.result(f"permute_bytes({', '.join(s.sources(3))})")


def compare(s: Statement) -> str:
    a, b = s.sources(2)
    if s.type not in FLOAT_TYPES:
        symbols = _COMPARISONS | _UNSIGNED_COMPARISONS
        return s.result(f"{a} {symbols[s.require(*symbols)]} {b}", "pred")
    # With a NaN, the comparisons that end in "u" are true and the others false, even "ne".
    name = s.require("nan", "num", *_COMPARISONS, *(f"{name}u" for name in _COMPARISONS))
    has_nan = f"__builtin_isunordered({a}, {b})"
    if name in ("nan", "num"):
        return s.result(has_nan if name == "nan" else f"!{has_nan}", "pred")
    with_nan = int(name.endswith("u"))
    return s.result(f"{has_nan} ? {with_nan} : {a} {_COMPARISONS[name[:2]]} {b}", "pred")


def select(s: Statement) -> str:
    _, a, b, condition = s.expect(4)
    a, b, condition = map(s.operands.bits, (a, b, condition))
    return s.result(f"{condition} ? {a} : {b}", f"b{width(s.type)}")


def move(s: Statement) -> str:
    """Copies bits. With a vector on one side it packs or unpacks them, lowest part first."""
    destination, source = s.expect(2)
    if s.type == "pred":
        return s.result(s.read(source))
    bits, targets, parts = width(s.type), elements(destination), elements(source)
    step = bits // max(len(targets), len(parts))
    if len(targets) > 1:
        return f"u64 whole = {s.operands.bits(source)}; " + " ".join(
            f"{s.operands.register(target)} = (u{step})(whole >> {i * step});"
            for i, target in enumerate(targets)
            if target != "_"  # A part that nothing wants.
        )
    shifted = (f"(u64){s.read(part, f'b{step}')} << {i * step}" for i, part in enumerate(parts))
    return s.result(" | ".join(shifted), f"b{bits}")


def convert(s: Statement) -> str:
    if len(s.types) != 2:
        raise UnknownPtx("it must have exactly two known types")
    target, source = s.types
    value = s.read(s.expect(2)[1], source)
    if source in FLOAT_TYPES and (rounding := s.take(*_TO_WHOLE_NUMBER)):
        value = f"__builtin_{_TO_WHOLE_NUMBER[rounding]}({value})"
    if target in FLOAT_TYPES:
        s.take("rn")
        if target in ("f16", "bf16") and source in ("s64", "u64"):
            raise UnknownPtx("the way through double would round twice")
    elif source in FLOAT_TYPES:
        value = _saturated(value, target, source)
    return s.result(value, target)


def _saturated(value: str, target: str, source: str) -> str:
    """A float beyond an integer type gives that type's nearest value."""
    bits = width(target)
    # PTX turns NaN into the top bit if either type has 64 bits, and into zero otherwise.
    for_nan = 1 << (bits - 1) if 64 in (bits, width(source)) else 0
    return f"saturate_{target[0]}64({value}, {bits}, {for_nan}ULL)"


RULES = {
    "abs": absolute,
    "add": operator,
    "and": operator,
    "bfe": extract_field,
    "bfi": insert_field,
    "clz": count_leading_zeros,
    "copysign": copy_sign,
    "cvt": convert,
    "div": divide,
    "fma": fused_multiply_add,
    "mad": multiply,
    "max": extreme,
    "min": extreme,
    "mov": move,
    "mul": multiply,
    "neg": negate,
    "not": invert,
    "or": operator,
    "popc": count_ones,
    "prmt": permute_bytes,
    "rcp": reciprocal,
    "rem": divide,
    "selp": select,
    "setp": compare,
    "shl": shift,
    "shr": shift,
    "sqrt": square_root,
    "sub": operator,
    "xor": operator,
}
