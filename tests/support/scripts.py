"""Scripts of calls that went right. As a program, it checks those of one Python library."""

import contextlib
import io
import sys
import warnings

from nvlibs_test.core.item import Item
from nvlibs_test.core.settings import Settings
from nvlibs_test.ops.registry import OPERATIONS, SEARCHABLE
from nvlibs_test.search.client import SearchClient
from nvlibs_test.search.fuzzing import draw
from nvlibs_test.search.scripts import capture


def passing_calls(client):
    """For each operation and direction that the back end runs, a small item and an algorithm."""
    for name in client.operations():
        drawn = (draw(0, n, [name]) for n in range(400 if name in SEARCHABLE else 0))
        left = set(OPERATIONS[name].directions)
        for item in (*map(Item, OPERATIONS[name].samples()), *drawn):
            problem = item.problem
            if problem.direction in left and max(t.size for t in problem.tensors.values()) < 200:
                rows = client.rows(item)
                if algos := [row.algo for row in rows if row.outcome == "passed"]:
                    left.remove(problem.direction)
                    yield item, algos[-1]
                elif "gradient" in rows[0].reason:  # The library has none at all.
                    left.remove(problem.direction)
            if not left:
                break


def script_of(client, item, algo, draft=None):
    (item,) = client.run(capture.restated, item, algo)
    attempts = client.run(capture.attempts, capture.Request(item, algo, ["a test"], 0, 60, draft))
    with contextlib.closing(attempts):
        refusals = []
        for attempt in attempts:
            if attempt.script:
                return attempt
            refusals.append(attempt.refusal)
    raise AssertionError(f"{item.problem.describe()}: {refusals}")


def status(script):
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            exec(script, {})
    except SystemExit as exit:
        return exit.code


def main(backend):
    warnings.simplefilter("ignore")
    with SearchClient(Settings(backend=backend, in_process=True)) as client:
        for item, algo in passing_calls(client):
            script = script_of(client, item, algo).script
            assert script.count("\n") <= 40 and "nvlibs" not in script, script
            assert status(script) == 0, script
            spoiled = script.replace("found.astype(float)", "(found.astype(float) + 1.5)")
            assert status(spoiled) == 2, script
            print(item.problem.operation, item.problem.direction)


if __name__ == "__main__":
    main(sys.argv[1])
