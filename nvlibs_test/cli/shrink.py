"""Reduce a failing, crashing or hanging case to a minimal one that fails the same way."""

import argparse
import contextlib
import functools
import itertools
from pathlib import Path
from typing import TYPE_CHECKING

from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.flags import add_settings_flags, number, settings_from

if TYPE_CHECKING:
    from nvlibs_test.core.item import Item
    from nvlibs_test.search.client import Failure, SearchClient
    from nvlibs_test.search.findings import Findings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", metavar="FILE", help="a case file; its first failure is shrunk")
    add("--suite", metavar="NAME", help="a suite, in place of FILE")
    add("--gtest_filter", default="*", metavar="PATTERNS", help="only items with these ids")
    add("--all", action="store_true", help="shrink every failure, and keep the distinct ones")
    add(
        "--seconds",
        type=number(float, 1e-3),
        default=45.0,
        metavar="N",
        help="search this long for each failure, at most (default: 45)",
    )
    add("--output", type=Path, metavar="FILE", help="the case file (default: standard output)")
    add_settings_flags(add, for_pytest=False)


def main(arguments: argparse.Namespace) -> int:
    """Exits 0 with a case, and 5 if nothing fails."""
    from nvlibs_test.backends.registry import input_files
    from nvlibs_test.fitted.sources import load_cases
    from nvlibs_test.plugin.plan import filtered
    from nvlibs_test.reporting.files import require_writable, same_file
    from nvlibs_test.search import terminal
    from nvlibs_test.search.client import SearchClient
    from nvlibs_test.search.findings import Findings

    settings = settings_from(arguments)
    if (arguments.file is None) == (arguments.suite is None):
        raise BadInput("name either a FILE or a --suite")
    paths = [] if arguments.file is None else [arguments.file]
    written = [path for path in (arguments.output,) if path]
    if any(same_file(*pair) for pair in itertools.combinations([*paths, *written], 2)):
        raise BadInput("FILE and --output must be different files")

    with contextlib.ExitStack() as stack:
        start = functools.cache(lambda: stack.enter_context(SearchClient(settings)))
        files = load_cases(paths, [] if paths else [arguments.suite], start)
        items = filtered(files, arguments.gtest_filter)
        inputs = [*(file.path for file in files), *input_files(settings.backend, settings.options)]
        for path in written:
            require_writable(path, inputs)
        client = start()
        findings = Findings(client)

        def save() -> None:
            if findings.found:
                terminal.deliver(findings.text("Shrunk by nvlibs-test shrink"), arguments.output)

        with terminal.interruptible(save) as interruption:
            checked = _search(client, findings, items, arguments)
    for death in client.deaths:
        terminal.say(death)
    if interruption.signal_name:
        return terminal.INTERRUPTED
    if not findings.found:
        terminal.say(f"nothing to shrink: {len(items)} items, {checked} checked, none fails")
        return terminal.NOTHING_CHECKED
    return 0


def _search(
    client: "SearchClient", findings: "Findings", items: "list[Item]", arguments: argparse.Namespace
) -> int:
    """Returns how many items were checked."""
    from nvlibs_test.core.row import CHECKED
    from nvlibs_test.search.client import failures
    from nvlibs_test.search.findings import headline
    from nvlibs_test.search.terminal import say

    def report(smaller: "Failure") -> None:
        say(f"  {smaller.item.problem.describe()}")

    checked = 0
    for item in items:
        rows = client.rows(item)
        checked += any(row.outcome in CHECKED for row in rows)
        for failure in failures(item, rows):
            say(f"{item.id}: {headline(failure)}; shrinking")
            if findings.add(failure, item.id, arguments.seconds, report) and not arguments.all:
                return checked
    return checked
