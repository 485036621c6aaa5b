"""Which of a back end's algorithms an item runs."""

import dataclasses
from collections.abc import Sequence
from fnmatch import fnmatchcase

from nvlibs_test.checks.errors import OutsideDeclaration
from nvlibs_test.core.backend import Algorithm, Backend, Unsupported, misaligned
from nvlibs_test.core.item import Item
from nvlibs_test.core.problem import Problem


def offered(
    backend: Backend, item: Item, budget: int, names: Sequence[str] = ()
) -> list[Algorithm]:
    """Everything that the back end lists, and those of `names` that it has besides.

    One that needs too much workspace gets a refusal.
    """
    if reason := backend.outside(item.problem):
        raise OutsideDeclaration(reason)
    if backend.accepts is None and item.problem.operation not in backend.operations:
        raise Unsupported(f"the back end has no {item.problem.operation} operation")
    if unknown := item.problem.extensions.difference(backend.extensions):
        raise Unsupported(f"the back end does not take {min(unknown)}")
    if reason := misaligned(item.problem, backend.alignment):
        raise Unsupported(f"the back end does not take this offset: {reason}")
    limit = budget if item.workspace_limit is None else min(budget, item.workspace_limit)
    algorithms = _listed_or_named(backend, item.problem, names)
    if len({algorithm.name for algorithm in algorithms}) < len(algorithms):
        raise ValueError("the back end lists two algorithms under one name")
    return [
        algorithm
        if algorithm.refusal or algorithm.workspace_bytes <= limit
        else dataclasses.replace(
            algorithm,
            refusal=f"needs {algorithm.workspace_bytes} bytes of workspace; the limit is {limit}",
        )
        for algorithm in algorithms
    ]


def selected(
    backend: Backend, item: Item, algorithms: Sequence[Algorithm], globs: Sequence[str]
) -> list[Algorithm]:
    """The algorithms that get a row. A refused one gets a row only if no other would run."""
    if not algorithms:
        raise Unsupported("the back end has no algorithm for this problem")
    if item.algo:
        usable = [algorithm for algorithm in algorithms if not algorithm.refusal]
        if named := [algorithm for algorithm in algorithms if algorithm.name == item.algo]:
            algorithms = named
        elif usable:
            algorithms = [backend.nearest(item.algo, usable)]
    if globs:
        algorithms = [a for a in algorithms if any(fnmatchcase(a.name, g) for g in globs)]
    return [a for a in algorithms if a.contradiction or not a.refusal] or list(algorithms)


def _listed_or_named(backend: Backend, problem: Problem, names: Sequence[str]) -> list[Algorithm]:
    def unlisted(listed: Sequence[Algorithm]) -> list[Algorithm]:
        known = {algorithm.name for algorithm in listed}
        found = (backend.unlisted(problem, n) for n in dict.fromkeys(names) if n not in known)
        return [algorithm for algorithm in found if algorithm]

    try:
        listed = list(backend.algorithms(problem))
    except Unsupported:
        if named := unlisted(()):
            return named
        raise
    return listed + unlisted(listed)


def no_match(globs: Sequence[str]) -> str:
    """What a subcommand says when `selected` leaves nothing."""
    return "no algorithm matches " + " or ".join(f"--algo={glob}" for glob in globs)
