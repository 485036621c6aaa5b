"""A family of generated cases, and what its parts take and give."""

import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nvlibs_test.core.item import Item
from nvlibs_test.sampling.budget import Budget


@dataclass(frozen=True)
class Request:
    """What a part of a family is given."""

    rng: random.Random
    budget: Budget
    minimum_channel_size: int


@dataclass(frozen=True)
class Case:
    """An item, as a file will state it. Its problem is the largest of its configs."""

    item: Item
    # The label and fields of each further config, laid over the item's.
    tests: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    all_directions: bool = True  # False keeps it to the direction of the item's problem.


@dataclass(frozen=True)
class Suite:
    """A shipped case file that holds the whole of one family."""

    name: str
    purpose: str


@dataclass(frozen=True)
class Family:
    """What `nvlibs-test generate` can write."""

    name: str
    budget: Budget  # The default.
    # A part's docstring heads its cases in the file.
    parts: Mapping[str, Callable[[Request], Iterable[Case]]]
    standard: Sequence[str] = ()  # The parts that the `standard` suite has.
    suite: Suite | None = None
