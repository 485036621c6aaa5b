"""The cost of checking, as ratios measured side by side on one thread.

Only the ratios that do not depend on the processor have targets. It exits 1 if one is missed.

python -m tools.benchmarks.speed [MEASURE ...]
"""

import os

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")  # Before NumPy loads.

import argparse
import sys

from tools.benchmarks import device_traffic, reference_speed, run_speed

MEASURES = {
    "resnet": reference_speed.resnet,
    "depthwise": reference_speed.depthwise,
    "pooling": reference_speed.pooling,
    "torch": run_speed.whole_torch_run,
    "tiny": run_speed.tiny_items,
    "known": run_speed.known_failures,
    "algorithms": run_speed.further_algorithms,
    "scaling": run_speed.scaling,
    "workers": run_speed.two_workers,
    "memory": run_speed.peak_memory,
    "device": device_traffic.measures,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=", ".join(MEASURES))
    names = parser.parse_args().measures or MEASURES
    if unknown := set(names) - set(MEASURES):
        parser.error(f"there is no measure {min(unknown)}")
    print("| Measure | Ratio | Target | Met | Sides |\n|" + "---|" * 5)
    missed = False
    for name in names:
        for ratio in MEASURES[name]():
            missed |= not ratio.met
            print(ratio, flush=True)
    return missed


if __name__ == "__main__":
    sys.exit(main())
