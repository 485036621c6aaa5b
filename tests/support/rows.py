"""Rows and environments made by hand, for logic that needs no kernel."""

import argparse

from nvlibs_test.cli import diff
from nvlibs_test.core.row import Row
from nvlibs_test.reporting.report import Report

FACTS = {
    "backend": "lib",
    "options": {},
    "version": "2.13.0+cpu",
    "device": "cpu",
    "isa": "avx512",
    "tolerance": "derived",
    "seed": 0,
    "variables": {},
}
_OUTCOMES = {None: "passed", "crash": "crashed", "unsupported": "unsupported"}


def row(item, check=None, algo="a", **fields):
    """A row as a report file holds it. `check` is None, "unsupported", or a kind of failure."""
    made = {
        "id": item,
        "label": item,
        "direction": "fwd",
        "algo": algo,
        "outcome": _OUTCOMES.get(check, "failed"),
        "reason": f"{check} went wrong" if check else "",
        "distance": None if check else 1e-7,
        "tolerance": None if check else 1e-5,
        "operation": "conv",
        "dtype": "float32",
        "layout": "NCHW",
        "rank": 2,
    }
    if check not in (None, "unsupported"):
        made["check"] = check
    return made | fields


def report(*rows, facts=(), **fields):
    return Report(FACTS | dict(facts), list(map(Row.from_json, rows)), **fields)


def run_diff(*words):
    """Runs `nvlibs-test diff` in this process, and returns its exit status."""
    parser = argparse.ArgumentParser()
    diff.add_arguments(parser)
    return diff.main(parser.parse_args(map(str, words)))


def mismatch(item, count, distance, exact=0, **fields):
    """A rounding failure in `count` of 1,000 elements, and in `exact` of them in the exact pass."""
    wrong = {"rounding": count / 1000} | ({"exact": exact / 1000} if exact else {})
    summary = {"count": count, "shape": [10, 10, 10]}
    made = row(item, "rounding", distance=distance, wrong=wrong, mismatch=summary)
    return made | fields
