"""Finds what the failing items of a run have in common, and the passing ones lack."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from nvlibs_test.core.problem import Problem

Facts: TypeAlias = Mapping[str, Hashable]

_MODULI = (2, 4, 8, 16, 32, 64)
_MAX_LISTED = 3  # Values in one condition.
_MAX_CONDITIONS = 4
_MAX_ITEMS = 3000  # Of the failing and of the passing ones; more would only take longer.
# A condition is named only if failures that fell at random would all meet it this rarely.
_MAX_CHANCE = 1e-3


class _Condition(NamedTuple):
    text: str
    holds: Callable[[Facts], bool]
    # How many conditions of its form could have been chosen. Among many, one fits by luck.
    choices: int


def common_traits(failing: Sequence[Problem], passing: Sequence[Problem]) -> str | None:
    """A sentence for the summary, or None if nothing stands out."""
    failed = [problem.facts for problem in failing]
    if len(failed) < 2 or not passing or len(failed) > _MAX_ITEMS:
        return None
    sample = others = [problem.facts for problem in passing[:: 1 + len(passing) // _MAX_ITEMS]]
    conditions = list(_conditions(failed))
    chosen: list[_Condition] = []
    while others and conditions and len(chosen) < _MAX_CONDITIONS:
        chances = [_log_chance(condition, len(failed), others) for condition in conditions]
        if min(chances) > math.log(_MAX_CHANCE):
            break
        chosen.append(best := conditions[chances.index(min(chances))])
        others = list(filter(best.holds, others))
    if not chosen:
        return None
    for place in range(len(chosen)):  # Beside the others, a simpler condition may do as well.
        rest = [*chosen[:place], *chosen[place + 1 :]]
        left = [facts for facts in sample if all(condition.holds(facts) for condition in rest)]
        chosen[place] = next(c for c in conditions if sum(map(c.holds, left)) <= len(others))
        others = list(filter(chosen[place].holds, left))
    alike = sum(all(c.holds(problem.facts) for c in chosen) for problem in passing)
    traits = " and ".join(dict.fromkeys(condition.text for condition in chosen))
    passed = f"{alike} of the {len(passing)} that passed" if alike else "no item that passed"
    return f"all {len(failed)} failing items have {traits}; that is true of {passed}"


def _log_chance(condition: _Condition, failures: int, others: Sequence[Facts]) -> float:
    """That so many items, picked at random, all meet some condition of this form."""
    meeting, total = failures + sum(map(condition.holds, others)), failures + len(others)
    ways = math.log(math.comb(meeting, failures)) - math.log(math.comb(total, failures))
    return ways + math.log(condition.choices)


def _conditions(failed: Sequence[Facts]) -> Iterator[_Condition]:
    """Each holds for every failing item. The simplest come first, and win a tie."""
    for name in failed[0]:
        if any(name not in facts for facts in failed):
            continue
        values: list[Any] = [facts[name] for facts in failed]
        if isinstance(values[0], bool):
            if len(set(values)) == 1:
                yield _among(name if values[0] else f"no {name}", name, set(values), 1)
            continue
        if len(set(values)) <= _MAX_LISTED:
            text = f"{name} {_either(set(values))}"
            yield _among(text, name, set(values), 10 ** (len(set(values)) - 1))
        if isinstance(values[0], int):
            yield from _number_conditions(name, values)


def _number_conditions(name: str, values: Sequence[int]) -> Iterator[_Condition]:
    def meeting(test: Callable[[Any], bool]) -> Callable[[Facts], bool]:
        return lambda facts: name in facts and test(facts[name])

    def leaves(modulus: int, remainders: set[int]) -> Callable[[Facts], bool]:
        return meeting(lambda value: value % modulus in remainders)

    least, most = min(values), max(values)
    yield _Condition(f"{name} at least {least}", meeting(lambda value: value >= least), 10)
    yield _Condition(f"{name} at most {most}", meeting(lambda value: value <= most), 10)
    for modulus in _MODULI:
        remainders = {value % modulus for value in values}
        if len(remainders) <= min(_MAX_LISTED, modulus // 2):
            text = f"{name} % {modulus} = {_either(remainders)}"
            yield _Condition(text, leaves(modulus, remainders), math.comb(modulus, len(remainders)))
        elif 0 not in remainders:
            text = f"{name} not a multiple of {modulus}"
            yield _Condition(text, leaves(modulus, set(range(1, modulus))), len(_MODULI))


def _among(text: str, name: str, values: set[Hashable], choices: int) -> _Condition:
    return _Condition(text, lambda facts: name in facts and facts[name] in values, choices)


def _either(values: set[Any]) -> str:
    return " or ".join(map(str, sorted(values)))
