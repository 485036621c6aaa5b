"""Recorded Python statements, and how they become the few lines that matter."""

import builtins
import keyword
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

WIDTH = 100
_VARIABLE = re.compile("\0([0-9]+)\0")  # `repr` escapes this character, so no literal has it.

# A value is named after the function that made it, unless this has a better word.
_NOUNS = {
    **dict.fromkeys(("as_strided", "from_numpy", "requires_grad", "view"), "tensor"),
    **dict.fromkeys(("compile", "compile_model"), "compiled"),
    **{"create_infer_request": "request", "device_put": "operands", "shape_dtype_struct": "spec"},
    **{"inference_session": "session", "session_options": "options"},
    **{"single_device_sharding": "place", "conv_dimension_numbers": "axes"},
}


@dataclass(eq=False)
class Statement:
    """A call, an assignment to an attribute, or a function that the library called back."""

    number: int
    text: str  # An expression, in which `variable` stands for each earlier statement's value.
    name: str  # What to call its value.
    has_value: bool = True
    is_query: bool = False  # It gave a plain value, which later statements hold as a literal.
    is_running: bool = False
    error: BaseException | None = None
    parent: "Statement | None" = None  # The function that it stands in.
    # For a function, whose `text` is what it returns.
    parameters: list["Statement"] | None = None
    is_parameter: bool = False
    comment: Sequence[str] = ()  # Lines that stand above it.

    @property
    def variable(self) -> str:
        return f"\0{self.number}\0"


def variables_in(text: str) -> list[int]:
    return [int(number) for number in _VARIABLE.findall(text)]


def needed(statements: list[Statement], roots: Iterable[Statement]) -> list[Statement]:
    """The roots, what they are computed from, and each earlier call that may have changed that."""
    kept = {root.number for root in roots}
    last, count = max(kept), 0
    while count < len(kept):
        count = len(kept)
        for statement in statements:
            uses = variables_in(statement.text)
            if statement.number in kept:
                kept.update(uses)
            elif statement.number < last and not statement.is_query:
                is_setting = not uses and not statement.has_value
                in_scope = statement.parent is None or statement.parent.number in kept
                if in_scope and (is_setting or kept.intersection(uses)):
                    kept.add(statement.number)
    return [statement for statement in statements if statement.number in kept]


def source_lines(
    statements: list[Statement], result: str, reserved: Collection[str]
) -> tuple[list[str], str]:
    """The lines of `statements`, and the expression `result` in their terms."""
    texts = {statement.number: statement.text for statement in statements}
    uses = Counter(variables_in("".join([*texts.values(), result])))
    names: dict[int, str] = {}
    taken = {*reserved, *keyword.kwlist, *dir(builtins)}

    def name_of(statement: Statement) -> str:
        if statement.number not in names:
            stem = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", statement.name).strip("_").lower()
            stem = _NOUNS.get(stem, stem)
            options = (f"{stem}_{n}" if n > 1 else stem for n in range(1, len(taken) + 2))
            names[statement.number] = next(name for name in options if name not in taken)
            taken.add(names[statement.number])
        return names[statement.number]

    def spelled(text: str) -> str:
        by_number = {statement.number: statement for statement in statements}
        return _VARIABLE.sub(lambda match: name_of(by_number[int(match[1])]), text)

    def absorb(text: str, block: list[Statement]) -> str:
        """Moves the last statements of `block` into `text`, while their order stays the same."""
        end = len(text)
        while block and block[-1].parameters is None and uses[block[-1].number] == 1:
            place, inner = text.find(block[-1].variable), texts[block[-1].number]
            is_too_long = len(text) + len(inner) > WIDTH - 20 and text != block[-1].variable
            if not 0 <= place < end or is_too_long or block[-1].comment:
                break
            text, end = text.replace(block.pop().variable, inner), place
        return text

    def block_lines(parent: Statement | None, last: str) -> tuple[list[str], str]:
        block: list[Statement] = []
        for statement in statements:
            if statement.parent is parent and not statement.is_parameter:
                if statement.parameters is None:
                    texts[statement.number] = absorb(statement.text, block)
                block.append(statement)
        last = absorb(last, block)
        return [line for statement in block for line in lines_of(statement)], spelled(last)

    def lines_of(statement: Statement) -> Iterator[str]:
        yield from (f"# {line}" for line in statement.comment)
        if statement.parameters is None:
            text = spelled(texts[statement.number])
            yield f"{name_of(statement)} = {text}" if uses[statement.number] else text
            return
        yield f"def {name_of(statement)}({', '.join(map(name_of, statement.parameters))}):"
        body, returned = block_lines(statement, statement.text)
        yield from (f"    {line}" for line in [*body, f"return {returned}"])

    return block_lines(None, result)
