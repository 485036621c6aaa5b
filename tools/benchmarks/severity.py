"""Counts the false alarms of the margins by which a known failure may vary.

It checks the value faults in tests_data/known with several seeds, and with the libraries limited to
SSE4.1 in place of another processor. Each row is judged against each other run of it.
"""

import argparse
import dataclasses
import itertools
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from nvlibs_test.cases.loader import load_paths, suite_path
from nvlibs_test.checks.engine import CheckEngine
from nvlibs_test.core.item import Item
from nvlibs_test.core.row import Row
from nvlibs_test.core.settings import Settings
from nvlibs_test.reporting.known_file import KnownFile
from nvlibs_test.reporting.severity import Origin, Severity, element_count
from nvlibs_test.worker.client import WorkerClient
from nvlibs_test.worker.process import WorkerLost

KNOWN = Path(__file__).parents[2] / "tests_data" / "known"
SSE41 = {"ONEDNN_MAX_CPU_ISA": "SSE41", "ATEN_CPU_CAPABILITY": "default"}
MAX_MULTIPLY_ADDS, MAX_ELEMENTS = 2e7, 2e5


def listed_items(backend: str) -> list[Item]:
    """The small items that give wrong values, but neither crash, hang nor read stray memory."""
    entries = KnownFile.read(KNOWN / f"{backend}.textproto").entries
    wrong = [e for e in entries if e.kind.match("rounding") or e.kind.match("exact")]
    wild = [e for e in entries if e.erratic or e.kind.match("crash") or e.kind.match("timeout")]
    return [
        item
        for file in load_paths(map(suite_path, ("standard", "regressions")))
        for item in file.items
        if item.problem.multiply_adds < MAX_MULTIPLY_ADDS
        and item.problem.result.size < MAX_ELEMENTS
        and any(entry.id.match(item.id) for entry in wrong)
        and not any(entry.id.match(item.id) for entry in wild)
    ]


def mismatches(engine: CheckEngine, item: Item, seeds: int) -> Iterator[tuple[int, Row]]:
    for seed in range(seeds):
        engine.settings = dataclasses.replace(engine.settings, seed=seed)
        yield from ((seed, row) for row in engine.check(item) if row.mismatch)


def measure(backend: str, items: list[Item], seeds: int) -> dict[tuple[str, str], dict[int, Row]]:
    from tools.benchmarks.severity import mismatches  # The worker cannot import __main__.

    rows: dict[tuple[str, str], dict[int, Row]] = defaultdict(dict)
    with WorkerClient(Settings(backend=backend, timeout=10)) as client:
        for item in items:
            try:
                for seed, row in client.run(mismatches, item, seeds):
                    rows[row.id, row.algo][seed] = row
            except WorkerLost as lost:
                print(f"{item.id}: {lost}")
    return rows


def alarms(pairs: list[tuple[Row, Row]], wide: bool) -> str:
    here, other = Origin(), Origin(seed=int(wide))
    count = sum(
        bool(Severity.of(now, here).much_worse(Severity.of(was, other), element_count(now)))
        for was, now in pairs
    )
    return f"{count:,} of {len(pairs):,}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", default=["torch", "onnxruntime", "paddle"])
    parser.add_argument("--seeds", type=int, default=12)
    arguments = parser.parse_args()
    print("| Back end | Rows | Another seed: narrow | wide | Limited to SSE4.1: narrow | wide |")
    for backend in arguments.backends:
        items = listed_items(backend)
        native = measure(backend, items, arguments.seeds)
        with mock.patch.dict(os.environ, SSE41):
            limited = measure(backend, items, 1)
        by_seed = [p for rows in native.values() for p in itertools.permutations(rows.values(), 2)]
        by_processor = [
            pair
            for key, rows in limited.items()
            if 0 in native.get(key, ())
            for pair in itertools.permutations((native[key][0], rows[0]))
        ]
        counts = [alarms(p, wide) for p in (by_seed, by_processor) for wide in (False, True)]
        print(f"| {backend} | {len(native)} | {' | '.join(counts)} |", flush=True)


if __name__ == "__main__":
    main()
