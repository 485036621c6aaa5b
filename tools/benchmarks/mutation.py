"""The share of mechanical mutants of a C kernel that a suite catches.

python -m tools.benchmarks.mutation [--half=tuning] [--count=N] [--suite=NAME_OR_FILE] [--verbose]
"""

import argparse
import dataclasses
import tempfile
from collections import Counter
from pathlib import Path

from tools.faults.planting import cheapest_first
from tools.mutation.catching import first_catches, functions_reached
from tools.mutation.kernel import function_bodies, takes
from tools.mutation.mutants import HALVES, all_mutants, compile_first, judged_equivalent


def float_items(suite):
    """The kernel has no state and no threads, so twins and repeats are left off."""
    taken = (item for item in cheapest_first(suite) if takes(item.problem))
    return [dataclasses.replace(item, twin=None, repeat=None) for item in taken]


def measure(half, count, items, folder):
    """Each mutant's catch or None, and the counts of those that were not run."""
    reached, bodies = functions_reached(items, folder), function_bodies()
    paths, passed_over = compile_first([m for m in all_mutants() if m.half == half], count, folder)
    functions = {mutant.name: bodies[mutant.line] for mutant in paths}
    catches = first_catches(
        {mutant.name: path for mutant, path in paths.items()},
        items,
        lambda name, number: functions[name] in reached[number],
    )
    return {mutant: catches.get(mutant.name) for mutant in paths}, passed_over


def report(results, passed_over, items, verbose):
    listed = judged_equivalent()
    caught = {mutant: catch for mutant, catch in results.items() if catch}
    missed = [m for m in results if m not in caught and m.name not in listed]
    real = len(caught) + len(missed)
    print(
        f"{len(items)} items; passed over:", ", ".join(f"{n} {c}" for c, n in passed_over.items())
    )
    print(f"{len(results)} mutants run; {len(results) - real} survivors are judged equivalent")
    print(f"caught {len(caught)} of the other {real} ({len(caught) / max(1, real):.1%})")
    checks = Counter(catch.check for catch in caught.values())
    print("by check:", ", ".join(f"{count} {check}" for check, count in checks.most_common()))
    for mutant, catch in caught.items():
        if verbose or mutant.name in listed:
            note = "WRONGLY JUDGED EQUIVALENT" if mutant.name in listed else "caught"
            print(f"{note} by {items[catch.item].id} [{catch.check}]: {mutant.describe()}")
    for mutant in sorted(missed, key=lambda mutant: mutant.line):
        print(f"MISSED {mutant.describe()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--half", choices=HALVES, default="held_out")
    parser.add_argument("--count", type=int, default=1000, help="how many mutants to run")
    parser.add_argument("--suite", default="standard", help="a shipped suite or a .textproto file")
    parser.add_argument("--verbose", action="store_true", help="also list those that are caught")
    arguments = parser.parse_args()
    items = float_items(arguments.suite)
    with tempfile.TemporaryDirectory() as folder:
        results, passed_over = measure(arguments.half, arguments.count, items, Path(folder))
    report(results, passed_over, items, arguments.verbose)


if __name__ == "__main__":
    main()
