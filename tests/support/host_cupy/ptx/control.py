"""Branches, and the instructions at which threads meet. Each rule returns C statements."""

from tests.support.host_cupy.ptx.operands import c_name
from tests.support.host_cupy.ptx.parse import UnknownPtx
from tests.support.host_cupy.ptx.statement import Statement


def branch(s: Statement) -> str:
    s.take("uni")  # A promise that the whole warp goes one way.
    (label,) = s.expect(1)
    return f"goto {c_name(label)};"


def finish(s: Statement) -> str:
    return "return TRAPPED;" if s.opcode == "trap" else "return FINISHED;"


def barrier(s: Statement) -> str:
    s.require("sync")
    (operand,) = s.expect(1)
    if s.take("warp"):
        return f"{_require_whole_warp(s, operand)} {s.wait('WAITS_FOR_WARP')}"
    if operand != "0":
        raise UnknownPtx("only barrier 0 is known")
    return s.wait("WAITS_FOR_BLOCK")


def shuffle(s: Statement) -> str:
    """Each lane offers a value and takes another's. None offers again until all have taken."""
    s.require("sync")
    mode = s.require("up", "down", "bfly", "idx")
    destinations, value, lane, bounds, members = s.expect(5)
    destination, _, in_range = destinations.partition("|")
    arguments = f"SHUFFLE_{mode.upper()}, thread->number, {s.read(lane)}, {s.read(bounds)}"
    code = [
        _require_whole_warp(s, members),
        f"block->offered[thread->number % WARP_SIZE] = {s.read(value)};",
        s.wait("WAITS_FOR_WARP"),
        f"Source source = shuffle_source({arguments});",
        f"{s.operands.register(destination)} = block->offered[source.lane];",
    ]
    if in_range:
        code.append(f"{s.operands.register(in_range)} = source.in_range;")
    return " ".join([*code, s.wait("WAITS_FOR_WARP")])


def _require_whole_warp(s: Statement, members: str) -> str:
    return f"if ({s.read(members, 'u32')} != 0xFFFFFFFF) return PARTIAL_WARP;"


RULES = {
    "bar": barrier,
    "bra": branch,
    "exit": finish,
    "ret": finish,
    "shfl": shuffle,
    "trap": finish,
}
