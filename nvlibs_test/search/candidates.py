"""Simpler versions of an item, boldest first."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from random import Random
from typing import Any

from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.core.item import Item
from nvlibs_test.ops.registry import SEARCHABLE
from nvlibs_test.sampling.knobs import Key, View, effort, simpler_values, trait

_KEPT_SHARES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8)


def complexity(item: Item) -> tuple[int, int, int, int]:
    """What shrinking lowers: the features, then their size, then the size of the tensors."""
    knobs = _views(item)[0].knobs
    features, sizes = [1 for _ in _extras(item)], []
    for key, value in knobs.items():
        knob = knobs.knob(key)
        if knob.is_size:
            sizes.append(effort(knob, value))
        else:
            features.append(effort(knob, value))
    return len(features), sum(features), sum(sizes), len(sizes)


def traits(item: Item) -> frozenset[str]:
    """What sets an item apart from the simplest one. In a minimal item the fault needs each."""
    named = {trait(key, value) for key, value in _views(item)[0].knobs.items()}
    return frozenset(named.union(_extras(item)))


def features(item: Item, sizes: bool = True) -> frozenset[str]:
    """The item's traits without its rank, since a fault on two axes mostly shows on three too."""
    knobs = _views(item)[0].knobs
    keys = (key for key in knobs if key[0] != "rank" and (sizes or not knobs.knob(key).is_size))
    return frozenset({trait(key, knobs[key]) for key in keys}.union(_extras(item)))


def figures(item: Item) -> Counter[str]:
    """For each feature, how far its knob is turned, on the axis where that is furthest."""
    knobs, found = _views(item)[0].knobs, Counter[str]()
    for key, value in knobs.items():
        if key[0] != "rank":
            found |= Counter({trait(key, value): effort(knobs.knob(key), value)})
    return found


def stripped(item: Item, kept: Collection[str], keep_sizes: bool) -> Item | None:
    """The item with no features but those `kept`. None if that is no valid problem."""
    view = _views(item)[0]
    changes = {
        key: view.knobs.knob(key).simplest
        for key, value in view.knobs.items()
        if key[0] != "rank"
        and trait(key, value) not in kept
        and not (keep_sizes and view.knobs.knob(key).is_size)
    }
    dropped: dict[str, Any] = {name: None for name in _extras(item) if name not in kept}
    return next(_built(dataclasses.replace(item, **dropped), view, changes), None)


def leaps(item: Item, rng: Random, tries: int) -> Iterator[Item]:
    """Simplifies many knobs at once. Few such items still fail, but one saves many steps."""
    views = _views(item)
    bare = dataclasses.replace(item, values=None, workspace_limit=None)
    knobs = views[0].knobs
    peripheral = {key: knobs.knob(key).simplest for key in knobs if knobs.knob(key).is_peripheral}
    if len(peripheral) > 1:
        yield from _built(bare, views[0], peripheral)
    for share, _ in itertools.product(_KEPT_SHARES, range(tries)):
        view = rng.choice(views)
        changes = {}
        for key, value in view.knobs.items():
            if rng.random() > share:
                lower = list(simpler_values(view.knobs.knob(key), value))
                changes[key] = lower[0] if rng.random() < 0.7 else rng.choice(lower)
        yield from _built(item if rng.random() < share else bare, view, changes)


def steps(item: Item) -> Iterator[Item]:
    """Simplifies one knob at a time, or drops one whole axis."""
    for name in _extras(item):
        yield dataclasses.replace(item, **{name: None})  # type: ignore[arg-type]
    views = _views(item)
    knobs = views[0].knobs
    for axis in knobs.axes():
        dropped = {key: knobs.knob(key).simplest for key in knobs if key[1] == axis}
        yield from _built(item, views[0], {**dropped, ("rank", None): max(1, knobs.of("rank") - 1)})
        yield from _built(item, views[0], dropped)
    for view in views:
        for key in view.knobs:
            yield from _built(item, view, {key: view.knobs.knob(key).simplest})
    for view in views:
        for key, value in view.knobs.items():
            for lower in simpler_values(view.knobs.knob(key), value):
                yield from _built(item, view, {key: lower})


def paired_steps(item: Item) -> Iterator[Item]:
    """Simplifies two knobs together, for a fault that needs them equal or in proportion."""
    for view in _views(item):
        for pair in itertools.combinations(view.knobs, 2):
            ladders = [list(simpler_values(view.knobs.knob(key), view.knobs[key])) for key in pair]
            near = [[*ladder[:3], ladder[-1]] for ladder in ladders]
            for values in (*itertools.product(*near), *zip(*ladders)):
                yield from _built(item, view, dict(zip(pair, values)))


def _views(item: Item) -> list[View]:
    return list(SEARCHABLE[item.problem.operation]().views(item.problem))


def _extras(item: Item) -> list[str]:
    """The item's settings that may be dropped. `tolerance` may not: it defines the failure."""
    names = ("values", "workspace_limit", "repeat")
    return [name for name in names if getattr(item, name) is not None]


def _built(item: Item, view: View, changes: Mapping[Key, Any]) -> Iterator[Item]:
    try:
        candidate = dataclasses.replace(item, problem=view.build(view.knobs.turned(changes)))
    except InvalidProblem:
        return
    yield candidate
