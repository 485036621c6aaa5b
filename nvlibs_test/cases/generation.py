"""From a family's name to the text of its cases."""

import random
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from nvlibs_test.cases.writer import case_text
from nvlibs_test.core.errors import BadInput, near_miss
from nvlibs_test.ops.registry import OPERATIONS
from nvlibs_test.sampling.budget import Budget
from nvlibs_test.sampling.family import Case, Family, Request
from nvlibs_test.schema.writing import field_texts, quoted


@dataclass(frozen=True)
class Generated:
    text: str
    cases: int
    over_budget: int  # How many cases were left out.


def families() -> dict[str, Family]:
    """Those of every operation, by name."""
    return {f.name: f for operation in OPERATIONS.values() for f in operation.families()}


def generate(
    family: str,
    parts: Sequence[str] = (),
    *,
    seed: int = 0,
    max_multiply_adds: int | None = None,
    max_bytes: int | None = None,
    minimum_channel_size: int = 8,
) -> Generated:
    """The named parts of a family, or all. A part's cases do not depend on the other parts."""
    known = families()
    if family not in known:
        raise BadInput(f"there is no family {family}; {near_miss(family, known)}")
    all_parts, default = known[family].parts, known[family].budget
    for name in parts:
        if name not in all_parts:
            raise BadInput(f"{family} has no part {name}; {near_miss(name, all_parts)}")
    budget = Budget(max_multiply_adds or default.multiply_adds, max_bytes or default.nbytes)

    sections, count, over_budget = [], 0, 0
    for name in dict.fromkeys(parts or all_parts):
        part = all_parts[name]
        rng = random.Random(f"{family} {name} {seed}")
        cases = list(part(Request(rng, budget, minimum_channel_size)))
        kept = [case for case in cases if budget.share(case.item.problem) <= 1]
        count, over_budget = count + len(kept), over_budget + len(cases) - len(kept)
        heading = comment(f"{family}, {name}: {len(kept)} cases. {part.__doc__}")
        sections.append("".join([heading, *map(_text, kept)]))
    return Generated("\n".join(sections), count, over_budget)


def _text(case: Case) -> str:
    base = case_text(case.item, all_directions=case.all_directions)
    if not case.tests:
        return base
    tests = ({"test": {"label": quoted(name), **own}} for name, own in case.tests.items())
    lines = [f"  {line}" for test in tests for line in field_texts(test)]
    return "\n".join([base.removesuffix(" }\n"), *lines, "}\n"])


def comment(text: str) -> str:
    return "".join(f"# {line}\n" for line in textwrap.wrap(" ".join(text.split()), 98))
