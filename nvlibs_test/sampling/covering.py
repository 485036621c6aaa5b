"""Covering arrays: few rows that between them hold every combination of a few factors' levels.

The rows depend on the arguments alone, so a suite comes out the same on every Python.
"""

import itertools
import random
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any, TypeAlias

Levels: TypeAlias = dict[str, Any]  # A level for each factor, or for some of them.
Factors: TypeAlias = Mapping[str, Sequence[Hashable]]
# Whether a partial row can be completed. It must not say yes to one that cannot.
Feasible: TypeAlias = Callable[[Levels], bool]


def cover(
    factors: Factors,
    rng: random.Random,
    also: Iterable[tuple[str, ...]] = (),
    feasible: Feasible = lambda row: True,
) -> Iterator[Levels]:
    """Rows with every feasible pair of levels, and every combination of each group in `also`.

    A factor's first level is its ordinary one, and is favoured where the choice is free.
    """
    groups = [*also, *itertools.combinations(factors, 2)]
    missing = {group: _combinations(factors, group, rng, feasible) for group in groups}
    while missing := {group: left for group, left in missing.items() if left}:
        neediest = max(missing, key=lambda group: len(missing[group]))
        row = dict(zip(neediest, next(iter(missing[neediest]))))
        for name in shuffled([name for name in factors if name not in row], rng):
            row[name] = _best_level(name, factors[name], row, missing, rng, feasible)
        for group, left in missing.items():
            left.pop(itemgetter(*group)(row), None)
        yield {name: row[name] for name in factors}


def triples(*names: str) -> list[tuple[str, ...]]:
    return list(itertools.combinations(names, 3))


def among(names: Sequence[str], combinations: Iterable[Sequence[Hashable]]) -> Feasible:
    """Allows only the listed combinations of the named factors' levels."""
    partials = {
        partial
        for levels in combinations
        for partial in itertools.product(*((level, None) for level in levels))
    }
    return lambda row: tuple(map(row.get, names)) in partials


def shuffled(values: Iterable[Any], rng: random.Random) -> list[Any]:
    return sorted(values, key=lambda value: rng.random())


def _combinations(
    factors: Factors, group: tuple[str, ...], rng: random.Random, feasible: Feasible
) -> dict[tuple[Hashable, ...], None]:
    """The group's feasible combinations. They are a dict, since a set's order varies by run."""
    every = itertools.product(*(factors[name] for name in group))
    return dict.fromkeys(shuffled((c for c in every if feasible(dict(zip(group, c)))), rng))


def _best_level(
    name: str,
    levels: Sequence[Hashable],
    row: Levels,
    missing: Mapping[tuple[str, ...], Mapping[Any, None]],
    rng: random.Random,
    feasible: Feasible,
) -> Hashable:
    """The feasible level that adds the most missing combinations to the row."""
    chosen = {*row, name}
    settled = [
        (itemgetter(*group), left)
        for group, left in missing.items()
        if name in group and chosen.issuperset(group)
    ]

    def gain(level: Hashable) -> int:
        extended = {**row, name: level}
        return sum(key(extended) in left for key, left in settled)

    order = levels[:1] if rng.random() < 1 / 3 else ()
    ranked = sorted([*order, *shuffled(levels, rng)], key=gain, reverse=True)
    return next(level for level in ranked if feasible({**row, name: level}))
