"""Benchmark rows in Google Benchmark's JSON. docs/bench.md describes the fields."""

import datetime
import json
import os
import platform
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nvlibs_test.bench.measure import BenchmarkRow
from nvlibs_test.core.row import FAILURES

_AGGREGATES = {
    "mean": statistics.fmean,
    "median": statistics.median,
    "stddev": statistics.stdev,
    "cv": lambda values: statistics.stdev(values) / (statistics.fmean(values) or 1),
}


def to_json(environment: Mapping[str, Any], rows: Sequence[BenchmarkRow]) -> str:
    """One entry per line, so that line-based tools work on it too."""
    context = {
        "date": datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
        "host_name": platform.node(),
        "executable": "nvlibs-test bench",
        "num_cpus": os.cpu_count(),
        "caches": [],
        "library_build_type": "release",
        "json_schema_version": 1,
        **environment,
    }
    encode = json.JSONEncoder(allow_nan=False, default=str).encode
    entries = (entry for index, row in enumerate(rows) for entry in _entries(index, row))
    body = ",\n".join(map(encode, entries))
    return f'{{"context": {encode(context)}, "benchmarks": [\n{body}\n]}}\n'


def _entries(index: int, row: BenchmarkRow) -> Iterator[dict[str, Any]]:
    timing = row.timing
    common = {
        "name": row.name,
        "family_index": index,
        "per_family_instance_index": 0,
        "run_name": row.name,
        "run_type": "iteration",
        "repetitions": len(timing.samples),
        "threads": 1,
        "iterations": timing.iterations,
        "time_unit": "ns",
        "label": row.benchmark.problem.describe(),
        "id": row.benchmark.id,
        "algo": timing.algo,
        "outcome": timing.outcome,
    }
    if not timing.samples:
        failed = timing.outcome in FAILURES
        flag, text = ("error_occurred", "error_message") if failed else ("skipped", "skip_message")
        nothing = {"repetition_index": 0, "real_time": 0, "cpu_time": 0}
        yield {**common, **nothing, flag: True, text: timing.reason}
        return
    common |= {"workspace_bytes": row.check.workspace_bytes, "includes": row.extra_work}
    figures = [
        {
            "real_time": sample.seconds * 1e9,
            "cpu_time": sample.cpu_seconds * 1e9,
            "tflops": row.flops / sample.seconds / 1e12,
            "bytes_per_second": row.nbytes / sample.seconds,
        }
        for sample in timing.samples
    ]
    for number, repetition in enumerate(figures):
        yield {**common, "repetition_index": number, **repetition}
    for name, function in _AGGREGATES.items() if len(figures) > 1 else ():
        yield {
            **common,
            "name": f"{row.name}_{name}",
            "run_type": "aggregate",
            "aggregate_name": name,
            "aggregate_unit": "percentage" if name == "cv" else "time",
            "iterations": len(figures),
            **{key: function([one[key] for one in figures]) for key in figures[0]},  # type: ignore[operator]
        }
