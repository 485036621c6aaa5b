"""How close honest kernels come to the derived bound. Exits 1 on any alarm.

python -m tools.benchmarks.calibrate [--problems=N] [--torch]
"""

import argparse
import itertools
import sys
from collections import defaultdict

from nvlibs_test.backends.registry import start_backend
from nvlibs_test.cases.writer import case_text
from nvlibs_test.core.item import Item
from nvlibs_test.core.row import FAILURES
from tools import honest_kernels as honest
from tools.in_process import check
from tools.random_problems import BOUNDS, random_items

SEEDS = (0, 1, 2)
ORDINARY = {"ordinary": True, "size": 24, "channels": 40}


def runs(problems, with_torch):
    """A family's name, its back end, an item, and the seed of the data."""
    embedded = start_backend("numpy", {})
    for seed in SEEDS:
        if with_torch:
            torch = start_backend("torch", {})
            for item in random_items(seed, problems, **ORDINARY):
                # Its 16-bit gradients sum in 16 bits, which is a fault: see docs/findings.md.
                if item.problem.direction == "fwd" or item.problem.x.dtype.itemsize > 2:
                    yield f"torch {item.problem.x.dtype}", torch, item, seed
            continue
        for item in random_items(seed, problems, size=14, channels=9):
            yield "numpy", embedded, item, seed
        for item in random_items(seed, problems // 4, **ORDINARY):
            yield "numpy", embedded, item, seed
            for tile, inputs in ((4, "tf32"), (6, "tf32"), (13, None)):
                name = f"{tile}x{tile} tile in {inputs or 'float'}"
                yield name, honest.NarrowWinograd(tile, inputs), item, seed
        lengths = (1, 2, 9, 100, 4608, 50_000, 401_408)
        for name, terms, values in itertools.product(honest.SITUATIONS, lengths, (None, *BOUNDS)):
            backend, arguments = honest.SITUATIONS[name]
            count = 64 if terms <= 100 else 2
            problem = honest.dot_products(terms, count=count, **arguments)
            yield name, backend, Item(problem, values=values), seed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=1000, help="for each of three seeds")
    parser.add_argument("--torch", action="store_true", help="measure torch instead")
    arguments = parser.parse_args()

    families = defaultdict(lambda: {"rows": 0, "inconclusive": 0, "alarms": 0, "worst": 0.0})
    for name, backend, item, seed in runs(arguments.problems, arguments.torch):
        for row in check(backend, item, seed=seed):
            if row.rounding is None and row.outcome == "unsupported":
                continue
            family = families[f"{name} {row.algo}" if name == "numpy" else name]
            family["rows"] += 1
            family["inconclusive"] += row.rounding == "inconclusive"
            if row.outcome in FAILURES:
                family["alarms"] += 1
                print(f"# {name}, {row.algo}, seed {seed}: {row.reason}\n{case_text(item)}")
            elif row.rounding == "passed":
                family["worst"] = max(family["worst"], row.distance / row.tolerance)

    print("| Kernel | Rows | Inconclusive | Alarms | Worst error over allowed |\n|" + "---|" * 5)
    for name, f in sorted(families.items()):
        print(f"| {name} | {f['rows']} | {f['inconclusive']} | {f['alarms']} | {f['worst']:.2f} |")
    return any(family["alarms"] for family in families.values())


if __name__ == "__main__":
    sys.exit(main())
