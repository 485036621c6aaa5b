"""How many bugs of a narrow C kernel the `fitted` suite catches. Exits 1 on a miss or false alarm.

python -m tools.benchmarks.fitted_detection [--verbose]
"""

import argparse
import sys
import tempfile

from nvlibs_test.backends.registry import as_backend
from nvlibs_test.core.row import FAILURES
from nvlibs_test.core.settings import Settings
from nvlibs_test.fitted.sources import load_cases
from nvlibs_test.worker.client import WorkerClient
from tools.faults.narrow import BUGS, NO_BUG, compile_library, is_real, narrow_kernel
from tools.in_process import check


def cheapest_first(kernel):
    with WorkerClient(Settings(in_process=True), backend=as_backend(kernel, {}, 0)) as client:
        items = [item for file in load_cases([], ["fitted"], lambda: client) for item in file.items]
    return sorted(items, key=lambda item: item.problem.multiply_adds)


def rows_of(kernel, items):
    return (row for item in items for row in check(kernel, item))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--verbose", action="store_true", help="a line for every bug")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        library = compile_library(folder)
    if unreal := [bug for bug in BUGS if not is_real(library, bug)]:
        sys.exit(f"these bugs do not show on their own witnesses: {unreal}")

    honest = narrow_kernel(library, NO_BUG)
    items = cheapest_first(honest)
    alarms = [row for row in rows_of(honest, items) if row.outcome != "passed"]
    for row in alarms:
        print(f"false alarm: {row.id}: {row.reason}")
    print(f"without a bug: {len(items) - len(alarms)} of {len(items)} items pass", flush=True)

    caught = 0
    for bug, (description, _) in BUGS.items():
        rows = rows_of(narrow_kernel(library, bug), items)
        catch = next((row for row in rows if row.outcome in FAILURES), None)
        caught += catch is not None
        if arguments.verbose or not catch:
            print(f"{bug}. {description}: {catch.id if catch else 'MISSED'}", flush=True)
    print(f"caught {caught} of {len(BUGS)} bugs ({caught / len(BUGS):.1%})")
    return 1 if alarms or caught < len(BUGS) else 0


if __name__ == "__main__":
    sys.exit(main())
