"""Finds each value of --nv_algo that matches no algorithm, even if other values match some."""

import contextlib
import json
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from nvlibs_test.checks.engine import CheckEngine
from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.item import Item
from nvlibs_test.core.row import NO_ALGORITHM
from nvlibs_test.worker.client import WorkerClient
from nvlibs_test.worker.process import WorkerLost

# `make conformance` runs two back ends, and a glob need match in only one. It sets this variable to
# a file, and each run appends its unmatched globs there instead of failing.
TALLY_VARIABLE = "NVLIBS_TEST_UNMATCHED_ALGOS"


def unmatched(globs: Sequence[str], names: Collection[str]) -> list[str]:
    real = [name for name in names if name != NO_ALGORITHM]
    return [glob for glob in globs if not any(fnmatchcase(name, glob) for name in real)]


def unoffered(globs: Sequence[str], items: Iterable[Item], client: WorkerClient) -> list[str]:
    """The globs that would get a row in none of `items`. It runs no kernel, and stops early."""
    left = list(globs)
    for item in items:
        if not left:
            break
        try:
            left = unmatched(left, list(client.run(_names, item)))
        except WorkerLost as lost:
            if lost.algorithm is None:  # Otherwise the run that checks this item reports it.
                client.deaths.append(f"{lost}, outside any call to the back end")
        except BadInput:  # A new worker could not start.
            break
    return left


def complaint(flag: str, glob: str) -> str:
    return f"{flag}={glob} matches no algorithm that these cases run (see nvlibs-test algos)"


def left_to_this_run(globs: Sequence[str]) -> Sequence[str]:
    """The unmatched globs, unless another back end may yet match them."""
    if not (globs and (tally := os.environ.get(TALLY_VARIABLE))):
        return globs
    with open(tally, "a") as file:
        print(json.dumps(globs), file=file)
    return ()


def unmatched_in_all(tally: Sequence[str], runs: int) -> list[str]:
    """`tally` has a line from each run that had unmatched globs."""
    lists = [json.loads(line) for line in tally]
    if len(lists) < runs:
        return []
    return [glob for glob in lists[0] if all(glob in others for others in lists)]


def _names(engine: CheckEngine, item: Item) -> Iterator[str]:
    with contextlib.suppress(Exception):  # The run that checks this item reports the error.
        yield from [algorithm.name for algorithm in engine.algorithms(item)]
