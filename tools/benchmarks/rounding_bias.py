"""How close honest kernels come to the threshold for rounding bias. Exits 1 on any alarm.

python -m tools.benchmarks.rounding_bias [--every=N] BACKEND...
"""

import argparse
import sys
from unittest import mock

from nvlibs_test.backends.registry import start_backend
from nvlibs_test.numerics.rounding_bias import Lean
from tools.faults.planting import cheapest_first
from tools.in_process import check

# The parts of `standard` on which no pinned library crashes, since all this runs in one process.
PARTS = ("layers", "fast_paths", "pointwise", "tiles", "mixes", "fused_layers", "pool_layers")


def can_be_tested(item):
    problem = item.problem
    narrow = problem.result.dtype.name in ("float16", "bfloat16")
    strict = problem.facts.get("math type") == "FMA_MATH"
    return item.label.partition(".")[0] in PARTS and (narrow or strict)


def leans(backend, items):
    found, measure = [], Lean.of

    def record(result, block):
        found.append(measure(result, block))
        return found[-1]

    with mock.patch.object(Lean, "of", record):
        for item in items:
            check(backend, item)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="+")
    parser.add_argument("--every", type=int, default=4, help="takes one item in so many")
    arguments = parser.parse_args()
    items = list(filter(can_be_tested, cheapest_first("standard")))[:: arguments.every]

    print("| Back end | Results | Alarms | Largest lean | Worst over threshold |\n|" + "---|" * 5)
    alarms = 0
    for name in arguments.backends:
        found = leans(start_backend(name, {}), items)
        ratios = [lean.size / lean.threshold for lean in found]
        alarms += (own := sum(ratio > 1 for ratio in ratios))
        largest, worst = max((lean.size for lean in found), default=0), max(ratios, default=0)
        print(f"| {name} | {len(found)} | {own} | {largest:.2f} | {worst:.2f} |", flush=True)
    return alarms > 0


if __name__ == "__main__":
    sys.exit(main())
