"""The share of planted faults that a suite catches. Exits 1 on a miss or a false alarm.

python -m tools.benchmarks.detection [--suite=NAME_OR_FILE] [--faults_only] [--verbose]
"""

import argparse
import sys
from collections import Counter

from nvlibs_test.backends.registry import start_backend
from nvlibs_test.core.row import FAILURES
from tools.faults import GROUPS, faults_of
from tools.faults.planting import JUDGES, Planted, cheapest_first, first_catch, triggers
from tools.in_process import check

HEADINGS = ("Default checks", "Upstream's tolerances", "Integers only")


def detection(items, verbose):
    """Prints the table, and returns how many faults the default checks miss."""
    counts, notes = {group: Counter() for group in GROUPS}, []
    for group, count in counts.items():
        for fault in faults_of(group):
            rows = {judge: first_catch(fault, items, judge) for judge in JUDGES}
            count.update(["faults", *(judge for judge in JUDGES if rows[judge])])
            if verbose or not rows["derived"]:
                verdicts = (f"{j} {row.check if row else 'MISSED'}" for j, row in rows.items())
                met = len(triggers(fault, items))
                notes.append(f"{fault.name}: met by {met} items; {', '.join(verdicts)}")
    total = sum(counts.values(), Counter())
    print(f"| Group | Faults | {' | '.join(HEADINGS)} |\n|" + "---|" * 5)
    for group, count in counts.items():
        print(f"| {group} | {' | '.join(str(count[key]) for key in ('faults', *JUDGES))} |")
    shares = (f"{total[judge]} ({total[judge] / total['faults']:.1%})" for judge in JUDGES)
    print(f"| all | {total['faults']} | {' | '.join(shares)} |", *notes, sep="\n", flush=True)
    return total["faults"] - total["derived"]


def false_alarms(items):
    """On the `numpy` back end, and on the planted kernels with their faults switched off."""
    hosts = {fault.honest: fault for group in GROUPS for fault in faults_of(group)}
    backends = [start_backend("numpy", {}), *(Planted(f, active=False) for f in hosts.values())]
    outcomes = Counter()
    for backend in backends:
        for item in items:
            for row in check(backend, item) if item.problem.operation in backend.operations else ():
                outcomes[row.outcome] += 1
                if row.outcome in FAILURES:
                    print(f"false alarm: {row.id}, {row.algo}: {row.reason}")
    print("honest rows:", ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()))
    return sum(outcomes[outcome] for outcome in FAILURES)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", default="standard", help="a shipped suite or a .textproto file")
    parser.add_argument("--faults_only", action="store_true", help="leave out the honest kernels")
    parser.add_argument("--verbose", action="store_true", help="a line for every fault")
    arguments = parser.parse_args()
    items = cheapest_first(arguments.suite)
    missed = detection(items, arguments.verbose)
    alarms = 0 if arguments.faults_only else false_alarms(items)
    return bool(missed or alarms)


if __name__ == "__main__":
    sys.exit(main())
