"""The failures that a JSON report holds, as items to shrink."""

import argparse
import dataclasses
import os
from pathlib import Path

from nvlibs_test.cases.folders import SUFFIXES
from nvlibs_test.cases.loader import load_text
from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.flags import settings_from
from nvlibs_test.core.item import Item
from nvlibs_test.core.row import FAILURES, NO_ALGORITHM
from nvlibs_test.core.settings import Settings
from nvlibs_test.reporting.environment import STEERING_VARIABLES
from nvlibs_test.reporting.known_names import is_own_kernel
from nvlibs_test.reporting.reading import as_report, json_files, read_json, require, runs
from nvlibs_test.reporting.report import Report
from nvlibs_test.schema.textproto import printable

_SNIFFED_BYTES = 256


def is_report(path: Path) -> bool:
    """Or a folder of shards. No case file starts with a brace, and a pipe cannot be read twice."""
    if path.suffix == ".json":
        return True
    if path.is_dir():
        return any(path.rglob("*.json")) and all(
            one.suffix not in SUFFIXES for one in path.rglob("*")
        )
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(_SNIFFED_BYTES).removeprefix(b"\xef\xbb\xbf").lstrip()[:1] == b"{"
    except OSError:
        return False  # The loader of case files says why.


def read_report(path: Path) -> Report:
    report, *others = runs(as_report(read_json(file), file) for file in json_files(str(path)))
    if others:
        raise BadInput(f"{path}: it holds the reports of {1 + len(others)} runs; name one")
    require(report.environment, {"options": {}, "tolerance": str, "seed": int}, path)
    return report


def failed_items(report: Report, path: Path, with_known: bool) -> list[Item]:
    """An item for each failed row, narrowed to its algorithm. Known failures come last."""
    items = []
    for row in sorted(report.rows, key=lambda row: row.outcome == "known"):
        if row.outcome not in FAILURES and not (with_known and row.outcome == "known"):
            continue
        loaded = load_text(row.case, f"{path}, the case of {row.id}").items if row.case else []
        if len(loaded) != 1:
            raise BadInput(f"{path}: the row of {row.id} does not hold its case")
        algo = loaded[0].algo if row.algo == NO_ALGORITHM else row.algo
        items.append(dataclasses.replace(loaded[0], id=row.id, algo=algo))
    return items


def settings_of(report: Report, arguments: argparse.Namespace, path: Path) -> Settings:
    """The report's back end, options, tolerance and seed, unless a flag states another.

    A report may come from anyone, so it never chooses code to run: neither a kernel of the
    user's own, nor a file that an option names.
    """
    flags, facts = settings_from(arguments), report.environment
    backend = arguments.nv_backend or facts.get("backend") or flags.backend
    if not arguments.nv_backend and is_own_kernel(backend):
        raise BadInput(f"{path}: its back end is {backend!r}; pass that as --backend to run it")
    options = {}
    if backend == facts.get("backend"):
        options = {key: str(value) for key, value in (facts.get("options") or {}).items()}
    for key, value in options.items():
        if key not in flags.options and ("/" in value or Path(value).is_file()):
            raise BadInput(
                f"{path}: its option {key} is {value!r}; pass that as --option to use it"
            )
    tolerance, seed = facts.get("tolerance") or flags.tolerance, facts.get("seed") or 0
    if tolerance not in ("derived", "upstream") or seed < 0:
        raise BadInput(f"{path}: its tolerance or its seed is none that a run can have")
    return dataclasses.replace(
        flags,
        backend=backend,
        options=options | flags.options,
        tolerance=arguments.nv_tolerance or tolerance,
        seed=seed if arguments.nv_seed is None else arguments.nv_seed,
    )


def other_variables(report: Report) -> str:
    """The variables that steer a library, as the report's run had them, where they now differ."""
    then = report.environment.get("variables") or {}
    changed = [name for name in STEERING_VARIABLES if then.get(name) != os.environ.get(name)]
    return printable(", ".join(f"{n}={then[n]}" if n in then else f"no {n}" for n in changed))
