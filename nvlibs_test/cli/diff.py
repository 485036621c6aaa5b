"""Say what changed between two reports, or two benchmark results. Exits 1 on a regression."""

import argparse
import sys
from pathlib import Path

from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.flags import number
from nvlibs_test.reporting.bench_diff import Times, compare_times
from nvlibs_test.reporting.changes import KINDS, Changes
from nvlibs_test.reporting.diff import compare_reports
from nvlibs_test.reporting.files import require_writable, write_atomically
from nvlibs_test.reporting.markup import one_line
from nvlibs_test.reporting.reading import as_report, json_files, read_json, runs, shard_differences

EXAMPLES = """\
nvlibs-test diff old.json new.json
nvlibs-test diff old_shards new_shards --output=diff.md
"""
_SHOWN = 8  # Rows of each kind, so that a diff fits a screen.
_NOTHING_COMPARED = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("old", metavar="OLD", help="a JSON file, or a folder of one run's shards")
    add("new", nargs="+", metavar="NEW", help="likewise; or list the old shards, then the new")
    add("--output", type=Path, metavar="FILE", help="also write the diff here; .md is Markdown")
    add("--all", action="store_true", help=f"list every change, not {_SHOWN} of each kind")
    add("--ignore", action="append", default=[], metavar="KIND",
        choices=[name for name, kind in KINDS.items() if kind.regression],
        help="show, but do not fail on, one of %(choices)s; repeatable")  # fmt: skip
    add("--threshold", type=number(float, 0), default=0.1, metavar="FRACTION",
        help="the least change in a time that counts (default: %(default)s)")  # fmt: skip


def main(arguments: argparse.Namespace) -> int:
    sides = [json_files(name) for name in (arguments.old, *arguments.new)]
    if arguments.output:
        require_writable(arguments.output, [path for side in sides for path in side])
    changes = _compare(sides, arguments.threshold)
    changes.ignored = tuple(arguments.ignore)
    limit = None if arguments.all else _SHOWN
    if arguments.output:
        render = changes.to_markdown if arguments.output.suffix == ".md" else changes.to_text
        write_atomically(arguments.output, render(limit))
    sys.stdout.write(changes.to_text(limit))
    return 1 if changes.regressed else 0 if changes.compared else _NOTHING_COMPARED


def _compare(sides: list[list[Path]], threshold: float) -> Changes:
    data = {path: read_json(path) for side in sides for path in side}
    paths = [path for side in sides for path in side]
    if all("format_version" not in one for one in data.values()):
        if len(paths) != 2:
            raise BadInput(f"benchmark results are compared two at a time, not {len(paths)}")
        old_times, new_times = (Times.of(data[path], path) for path in paths)
        return compare_times(old_times, new_times, threshold)
    groups = sides if len(sides) == 2 else [paths]
    reports = [[as_report(data[path], path) for path in group] for group in groups]
    found = [run for group in reports for run in runs(group)]
    if len(found) != 2:
        message = f"diff needs two runs, but these files hold {len(found)}"
        if apart := dict.fromkeys(name for group in reports for name in shard_differences(group)):
            message += f": the shards differ in {one_line(', '.join(apart))}"
        raise BadInput(message)
    return compare_reports(*found)
