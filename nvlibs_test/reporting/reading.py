"""Reads stored reports, and joins the shards of a run."""

import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.garbage_collection import collector_paused
from nvlibs_test.core.row import OUTCOMES, Row
from nvlibs_test.reporting.report import FORMAT_VERSION, Report
from nvlibs_test.reporting.severity import PASSES

# The shapes that `require` knows: a type, [the shape of each element], or {key: shape}.
# A key that ends in ! must be there; any other may be missing or null.
_ROW = {
    **dict.fromkeys(("id!", "algo!", "outcome!"), str),
    **dict.fromkeys(("direction", "reason", "check", "details", "case", "rerun", "file"), str),
    **dict.fromkeys(("operation", "dtype", "layout", "rounding", "error_type", "case_hash"), str),
    **dict.fromkeys(("distance", "tolerance", "rank", "line"), float),
    "traits": [str],
    "wrong": dict.fromkeys(PASSES, float),
    "known": {"state!": str, "reason!": str, "entry!": str, "kind!": [str], "change": str},
    "mismatch": {
        "count": int,
        "shape": [int],
        "heat": [{"axes!": [str], "sizes!": [int], "cells!": [str]}],
    },
}
_REPORT = {
    "environment!": {"backend": str, "variables": {}},
    "results!": [_ROW],
    "incomplete": str,
    "complaints": [str],
    "shard": {"index!": int, "total!": int, "digest!": str, "flags": {}},
    "other_environments": [{}],
}
_NAMES = {str: "text", int: "a whole number", float: "a finite number"}
_MAX_SHARDS_NAMED = 10
_FACTS_OF_A_RUN = ("backend", "version", "options", "tolerance", "seed", "nvlibs_test")


def json_files(argument: str) -> list[Path]:
    """A file, or the JSON files under a folder."""
    path = Path(argument)
    files = sorted(path.rglob("*.json")) if path.is_dir() else [path]
    if not files:
        raise BadInput(f"{path}: the folder has no .json file")
    return files


@collector_paused()
def read_json(path: Path) -> dict[str, Any]:
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except json.JSONDecodeError as error:
        raise BadInput(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: not valid JSON: {error}") from None
    if not isinstance(data, dict) or not ("format_version" in data or "benchmarks" in data):
        raise BadInput(f"{path}: written by neither --nv_report nor nvlibs-test bench")
    return data


@collector_paused()
def as_report(data: Mapping[str, Any], path: Path) -> Report:
    if "format_version" not in data:
        raise BadInput(f"{path}: holds benchmark times, not the report of a test run")
    require(data, {"format_version!": int}, path)
    if data["format_version"] > FORMAT_VERSION:
        raise BadInput(f"{path}: format_version {data['format_version']} needs a newer nvlibs-test")
    require(data, _REPORT, path)
    for number, row in enumerate(data["results"]):
        if row["outcome"] not in OUTCOMES:
            raise BadInput(f"{path}: results[{number}] has the unknown outcome {row['outcome']!r}")
    unexplained = "" if data.get("complete", True) else "the run did not finish"
    return Report(
        data["environment"],
        [Row.from_json(stored) for stored in data["results"]],
        data.get("incomplete") or unexplained,
        data.get("complaints") or [],
        data.get("shard"),
        data.get("other_environments") or [],
    )


def require(data: object, shape: object, path: Path) -> None:
    if fault := _fault(data, shape):
        raise BadInput(f"{path}: {fault.lstrip('.')}")


def _fault(value: Any, shape: Any) -> str | None:
    if isinstance(shape, dict):
        if not isinstance(value, dict):
            return " must be an object"
        for key, inner in shape.items():
            name = key.rstrip("!")
            if (found := value.get(name)) is None:
                if name != key:
                    return f".{name} is missing"
            elif fault := _fault(found, inner):
                return f".{name}{fault}"
        return None
    if isinstance(shape, list):
        if not isinstance(value, list):
            return " must be a list"
        faults = ((n, _fault(element, shape[0])) for n, element in enumerate(value))
        return next((f"[{n}]{fault}" for n, fault in faults if fault), None)
    if shape is float:
        fits = isinstance(value, int | float) and abs(value) < math.inf
    else:
        fits = isinstance(value, shape)
    return None if fits else f" must be {_NAMES[shape]}"


def runs(reports: Iterable[Report]) -> list[Report]:
    """One report per run, in order. A shard that comes a second time starts another run."""
    groups: list[list[Report]] = []
    for report in reports:
        home = next((group for group in reversed(groups) if _belongs(report, group)), None)
        if home is None:
            groups.append(home := [])
        home.append(report)
    return [_joined(group) for group in groups]


def _belongs(report: Report, group: list[Report]) -> bool:
    return (
        report.shard is not None
        and _run_of(report) == _run_of(group[0])
        and all(other.shard != report.shard for other in group)
    )


def _run_of(report: Report) -> dict[str, Any]:
    """What the shards of one run have in common."""
    shard = report.shard or {}
    return {
        "number of shards": shard.get("total"),
        "cases": shard.get("digest"),
        **{name: report.environment.get(name) for name in _FACTS_OF_A_RUN},
        **(shard.get("flags") or {}),
    }


def shard_differences(reports: Iterable[Report]) -> list[str]:
    """What keeps the shards among `reports` from being one run."""
    found = [_run_of(report) for report in reports if report.shard]
    names = dict.fromkeys(name for one in found for name in one)
    return [name for name in names if any(one.get(name) != found[0].get(name) for one in found)]


def _joined(group: list[Report]) -> Report:
    shards = {report.shard["index"]: report for report in group if report.shard}
    if not group[0].shard:
        return group[0]
    whole, gaps, total = Report(group[0].environment, []), [], group[0].shard["total"]
    for index, shard in sorted(shards.items()):
        whole.rows += shard.rows
        whole.complaints += [f"shard {index}: {complaint}" for complaint in shard.complaints]
        if shard.incomplete:
            gaps.append(f"shard {index}: {shard.incomplete}")
        for other in ({}, *shard.other_environments):
            whole.note_environment(shard.environment | other)
    candidates = range(min(total, len(shards) + _MAX_SHARDS_NAMED))
    if missing := [str(index) for index in candidates if index not in shards]:
        more = ", ..." if len(shards) + len(missing) < total else ""
        gaps.insert(0, f"missing shard {', '.join(missing)}{more} (of 0 to {total - 1})")
    whole.incomplete = "; ".join(gaps)
    return whole
