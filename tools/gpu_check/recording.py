"""Records what real kernels gave, so that tests with no GPU can hold the bounds against it.

For each back end, type and kind of numerics in a stage's reports, it takes the small convolution
that came nearest to its bound, runs it again, and keeps the operands and the result.
"""

import json
import sys
from pathlib import Path

import numpy as np

from nvlibs_test.cases.loader import load_paths, suite_path
from nvlibs_test.cases.writer import case_text
from nvlibs_test.checks.engine import CheckEngine
from nvlibs_test.core.arrays import bits, to_host
from nvlibs_test.core.settings import Settings
from tools.gpu_check.tally import kind_of, ratio, rows_by_backend

_MAX_BYTES = 12_000  # Of a recording's three tensors.


def small_convolutions():
    files = load_paths([suite_path("smoke"), suite_path("standard")])
    return {
        item.id: item
        for file in files
        for item in file.items
        if item.problem.operation == "conv"
        and sum(getattr(item.problem, name).nbytes for name in "xwy") <= _MAX_BYTES
    }


def nearest_to_their_bounds(rows, items):
    worst = {}
    for row in rows:
        if row["id"] in items and row["outcome"] == row.get("rounding") == "passed":
            key = (kind_of(row), items[row["id"]].problem.x.dtype)
            worst[key] = max(worst.get(key, row), row, key=ratio)
    return list(worst.values())


def record(engine, item, name):
    """The operands and the result of the first pass, and under `old` what the result began as."""
    (algorithm,) = (a for a in engine.algorithms(item) if a.name == name)
    first = engine.judgement(item, algorithm).pending[0]
    kernel = engine.backend.prepare(first.problem, algorithm)
    call = engine.buffers(first).new_call(algorithm.workspace_bytes)
    arrays = {"old": _on_host(call.result)} if item.problem.beta else {}
    kernel(call)
    engine.memory.synchronize()
    return arrays | {name: _on_host(getattr(call, name)) for name in "xwy"}


def _on_host(array):
    """As plain integers, since NumPy's files have no bfloat16."""
    return to_host(bits(array).copy())


def main(reports, output):
    runs = rows_by_backend(path.read_text() for path in sorted(Path(reports).iterdir()))
    items, index, arrays = small_convolutions(), [], {}
    for backend, (facts, rows) in runs.items():
        if not (rows := nearest_to_their_bounds(rows, items)):
            continue
        engine = CheckEngine(Settings(backend=backend, options=facts["options"]))
        for row in rows:
            recorded = record(engine, items[row["id"]], row["algo"])
            arrays |= {f"{len(index)}.{name}": array for name, array in recorded.items()}
            index.append(
                {
                    **{key: facts[key] for key in ("backend", "version", "device")},
                    "algo": row["algo"],
                    "numerics": row.get("numerics", {}),
                    "emulated": row.get("emulated", []),
                    "case": case_text(items[row["id"]]),
                }
            )
    np.savez_compressed(output, index=json.dumps(index), **arrays)


if __name__ == "__main__":
    main(*sys.argv[1:])
