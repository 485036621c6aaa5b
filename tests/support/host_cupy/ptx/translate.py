"""Turns a PTX kernel into the C function that runs one of its threads."""

from tests.support.host_cupy.ptx import arithmetic, control, memory
from tests.support.host_cupy.ptx.operands import Operands, c_name
from tests.support.host_cupy.ptx.parse import Instruction, Label, UnknownPtx, parse_kernel
from tests.support.host_cupy.ptx.statement import Statement

RULES = arithmetic.RULES | control.RULES | memory.RULES

_SOURCE = """
static u8 shared[{shared_bytes}] __attribute__((aligned(128)));

typedef struct {{
  u8 local[{local_bytes}] __attribute__((aligned(16)));
  {registers}
}} State;

Status run_thread(Block *block, Thread *thread) {{
  {state}
  switch (thread->resume_at) {{ {resume_cases} }}
  {body}
  return FINISHED;
}}
"""
# A thread that waits must find its registers again. Any other is faster with them on the stack.
_KEPT_STATE = "static State states[MAX_THREADS]; State *state = &states[thread->number];"
_STACK_STATE = "State own, *state = &own;"


def translate(ptx: str, name: str) -> str:
    """C source, to follow threads.h and values.h. Raises UnknownPtx."""
    kernel = parse_kernel(ptx, name)
    operands, body, resume_points = Operands(kernel), [], []
    for number, entry in enumerate(kernel.body, start=1):
        if isinstance(entry, Label):
            body.append(f"{c_name(entry.name)}:;")
            continue
        statement = Statement(entry, operands, number)
        try:
            body.append(_c_for(entry, statement))
        except UnknownPtx as error:
            raise UnknownPtx(
                f"the host CuPy cannot run `{entry.text}` in kernel {name}: {error}."
                " Its rules are in tests/support/host_cupy/ptx"
            ) from None
        resume_points += statement.resume_points
    return _SOURCE.format(
        shared_bytes=kernel.space_bytes["shared"],
        local_bytes=kernel.space_bytes["local"],
        registers=" ".join(f"u64 {register};" for register in sorted(operands.used_registers)),
        state=_KEPT_STATE if resume_points else _STACK_STATE,
        resume_cases=" ".join(f"case {point}: goto resume_{point};" for point in resume_points),
        body="\n  ".join(body),
    )


def _c_for(instruction: Instruction, statement: Statement) -> str:
    if instruction.opcode not in RULES:
        raise UnknownPtx("unknown instruction")
    code = f"{{ {RULES[instruction.opcode](statement)} }}"
    if statement.modifiers:
        raise UnknownPtx(f"unknown modifier .{statement.modifiers[0]}")
    if instruction.guard:
        return f"if ({statement.operands.bits(instruction.guard)}) {code}"
    return code
