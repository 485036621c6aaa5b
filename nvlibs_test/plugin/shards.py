"""Bazel's and gtest's sharding: each of several runs takes an equally costly share of the items."""

import heapq
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nvlibs_test.cases.writer import case_text
from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.item import Item, cost
from nvlibs_test.reporting.report import case_hash


@dataclass(frozen=True)
class Shard:
    index: int
    total: int
    items: int  # In all the shards together.
    digest: str  # A hash of their ids and cases, which all the shards of one run share.

    @classmethod
    def from_variables(cls, variables: Mapping[str, str], items: Sequence[Item]) -> "Shard | None":
        for prefix in ("GTEST", "TEST"):
            names = f"{prefix}_SHARD_INDEX", f"{prefix}_TOTAL_SHARDS"
            index, total = (variables.get(name, "") for name in names)
            if not index and not total:
                continue
            if not (index.isdecimal() and total.isdecimal() and int(index) < int(total)):
                raise BadInput(
                    f"{names[0]} is {index or 'unset'} and {names[1]} is {total or 'unset'};"
                    " the index must be from 0 to one less than the total"
                )
            _acknowledge(variables)
            cases = "".join(sorted(f"{item.id}\n{case_text(item)}" for item in items))
            return cls(int(index), int(total), len(items), case_hash(cases))
        return None

    def share(self, items: Sequence[Item], runs: Callable[[Item], bool]) -> frozenset[str]:
        """Costliest first, each item goes to the shard that has the least so far."""
        loads = [(0, index) for index in range(min(self.total, len(items)))]
        mine = set()
        costs = {item.id: cost(item) if runs(item) else 0 for item in items}
        for item_id in sorted(costs, key=lambda name: (-costs[name], name)):
            load, index = loads[0]
            heapq.heapreplace(loads, (load + costs[item_id], index))
            if index == self.index:
                mine.add(item_id)
        return frozenset(mine)


def _acknowledge(variables: Mapping[str, str]) -> None:
    """Bazel fails a sharded test that does not touch this file."""
    for name in ("GTEST_SHARD_STATUS_FILE", "TEST_SHARD_STATUS_FILE"):
        try:
            if variables.get(name):
                Path(variables[name]).touch()
        except OSError as error:
            raise BadInput(f"cannot write {name}={variables[name]}: {error.strerror}") from None
