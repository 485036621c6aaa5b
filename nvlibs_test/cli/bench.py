"""Check, then time, the convolutions of benchmark files."""

import argparse
import re
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import cast

from nvlibs_test.backends.registry import input_files
from nvlibs_test.bench import table
from nvlibs_test.bench.google_json import to_json
from nvlibs_test.bench.measure import BenchmarkRow, measure
from nvlibs_test.bench.timing import TimingPlan, describe_timer
from nvlibs_test.cases.benchmarks import (
    Benchmark,
    benchmark_suite_path,
    benchmark_suites,
    load_benchmark_paths,
)
from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.flags import add_settings_flags, number, settings_from
from nvlibs_test.core.row import FAILURES
from nvlibs_test.plugin import algo_globs
from nvlibs_test.reporting.environment import describe_backend, environment
from nvlibs_test.reporting.files import require_writable, write_atomically
from nvlibs_test.worker.client import WorkerClient
from nvlibs_test.worker.process import WorkerLost

EXAMPLES = """\
nvlibs-test bench --proto_path=layers.textproto --backend=torch --output=times.json
"""
_INTERNAL_ERROR = 3
_NOTHING_TIMED = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, defaults = parser.add_argument, TimingPlan()
    add("--proto_path", action="append", default=[], metavar="P",
        help="a benchmark file or a folder of them; repeatable")  # fmt: skip
    add("--suite", action="append", default=[], metavar="NAME",
        help="a shipped benchmark file; repeatable")  # fmt: skip
    add("--benchmark_filter", type=_filter, default="all", metavar="REGEX",
        help="only ids (file/label/direction) that match; a leading - inverts it")  # fmt: skip
    add("--benchmark_list_tests", action="store_true", help="print the ids and run nothing")
    add("--timing", choices=("kernel-duration", "host-duration", "kernel-cycles"),
        default=defaults.timing,
        help="time on the device (the default), or on the host")  # fmt: skip
    add("--benchmark_repetitions", type=number(int, 1), default=defaults.repetitions,
        metavar="N", help="samples of each time (default: %(default)s)")  # fmt: skip
    add("--benchmark_min_time", type=number(seconds, 0), default=defaults.min_seconds, metavar="S",
        help="seconds that one repetition lasts at least (default: %(default)s)")  # fmt: skip
    add("--output", "--benchmark_out", type=Path, metavar="FILE",
        help="write Google Benchmark JSON here")  # fmt: skip
    add("--benchmark_format", choices=("console", "json"), default="console",
        help="json prints that JSON, and the table to standard error")  # fmt: skip
    add_settings_flags(add, for_pytest=False)


def main(arguments: argparse.Namespace) -> int:
    """Exits 1 if a check failed, and 5 if nothing was timed."""
    if arguments.timing == "kernel-cycles":
        raise BadInput(
            "--timing=kernel-cycles needs CUPTI's Event API, which CUDA 13 removed;"
            " use --timing=kernel-duration, or Nsight Compute for sm__cycles_elapsed"
        )
    loaded, settings = _loaded(arguments), settings_from(arguments)
    benchmarks = [one for one in loaded if arguments.benchmark_filter(one.id)]
    if not benchmarks:
        print("nothing was timed: no benchmark is selected", file=sys.stderr)
        return _NOTHING_TIMED
    if arguments.benchmark_list_tests:
        print(*(benchmark.id for benchmark in benchmarks), sep="\n")
        return 0
    if arguments.output:
        kernel = input_files(settings.backend, settings.options)
        require_writable(arguments.output, [*{one.file for one in loaded}, *kernel])
    with WorkerClient(settings) as client:
        rows = _run(client, benchmarks, arguments)
        unseen = algo_globs.unmatched(settings.algos, {row.timing.algo for row in rows})
        unmatched = algo_globs.unoffered(unseen, loaded, client)
    for death in client.deaths:
        print(death, file=sys.stderr)
    outcomes = {row.timing.outcome for row in rows}
    if any(row.check.check == "internal" for row in rows):
        return _INTERNAL_ERROR
    if outcomes.intersection(FAILURES) or client.deaths:
        return 1
    if "passed" not in outcomes:
        return _NOTHING_TIMED
    if unmatched:
        raise BadInput(algo_globs.complaint("--algo", unmatched[0]))
    return 0


def _run(
    client: WorkerClient, benchmarks: list[Benchmark], arguments: argparse.Namespace
) -> list[BenchmarkRow]:
    plan = TimingPlan(
        arguments.timing, arguments.benchmark_repetitions, arguments.benchmark_min_time
    )
    as_json = arguments.benchmark_format == "json"
    console, rows = sys.stderr if as_json else sys.stdout, []
    try:
        ((timer, note),) = client.run(describe_timer, plan)
    except WorkerLost as lost:
        raise BadInput(f"the timer cannot start: {lost}; try --timing=host-duration") from None
    facts = environment(client.settings, client.environment)
    facts |= {"timing": plan.timing, "timer": timer, "timer_note": note}
    clock = f"{plan.timing} by {timer}" + (f" ({note})" if note else "")
    print(describe_backend(facts), clock, table.HEADER, sep="\n", file=console, flush=True)
    try:
        for benchmark in benchmarks:
            for row in measure(client, benchmark, plan):
                rows.append(row)
                print(table.line(row), file=console, flush=True)
    finally:  # An interrupted run keeps what it has measured.
        if arguments.output and rows:
            write_atomically(arguments.output, to_json(facts, rows))
    counts = Counter(row.timing.outcome for row in rows)
    others = (f"{count} {outcome}" for outcome, count in counts.items() if outcome != "passed")
    print(f"{counts['passed']} checked and timed", *others, sep=", ", file=console)
    if as_json:
        sys.stdout.write(to_json(facts, rows))
    return rows


def _loaded(arguments: argparse.Namespace) -> list[Benchmark]:
    paths = [*arguments.proto_path, *map(benchmark_suite_path, arguments.suite)]
    if not paths:
        suites = ", ".join(benchmark_suites())
        raise BadInput(f"name benchmarks with --proto_path=FILE or --suite=NAME ({suites})")
    files = load_benchmark_paths(paths)
    for warning in (warning for file in files for warning in file.warnings):
        print(f"warning: {warning}", file=sys.stderr)
    return [cast(Benchmark, item) for file in files for item in file.items]


def seconds(text: str) -> float:
    return float(text.removesuffix("s"))


def _filter(text: str) -> Callable[[str], bool]:
    try:
        pattern = re.compile("" if text == "all" else text.removeprefix("-"))
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None
    return lambda name: bool(pattern.search(name)) != text.startswith("-")
