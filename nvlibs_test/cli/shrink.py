"""Reduce a failing, crashing or hanging case to a minimal one that fails the same way."""

import argparse
import contextlib
import functools
import itertools
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.flags import add_settings_flags, number, settings_from

if TYPE_CHECKING:
    from nvlibs_test.core.item import Item
    from nvlibs_test.search.client import Failure, SearchClient
    from nvlibs_test.search.findings import Findings

EXAMPLES = """\
nvlibs-test shrink report.json --script=bug.py
nvlibs-test shrink --suite=standard --gtest_filter='*/column.*' --backend=torch
"""
_NO_SCRIPT = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "file",
        nargs="?",
        metavar="FILE",
        help="a case file, a JSON report or a folder of either; its first failure is shrunk",
    )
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
    add(
        "--script",
        type=Path,
        metavar="FILE",
        help="also write a program that needs only the library: Python, or C for cuDNN",
    )
    add_settings_flags(add, for_pytest=False)


def main(arguments: argparse.Namespace) -> int:
    """Exits 0 with a case, 5 if nothing fails, and 1 if a script was wanted and none fails."""
    from nvlibs_test.backends.registry import input_files, resolve_auto
    from nvlibs_test.cases.loader import CaseFile
    from nvlibs_test.fitted.sources import load_cases
    from nvlibs_test.plugin.plan import filtered
    from nvlibs_test.reporting.files import require_writable, same_file
    from nvlibs_test.reporting.reading import json_files
    from nvlibs_test.schema.textproto import printable
    from nvlibs_test.search import reported, terminal
    from nvlibs_test.search.client import SearchClient
    from nvlibs_test.search.findings import Findings
    from nvlibs_test.search.scripts.writing import require_scriptable

    if arguments.script and arguments.all:
        raise BadInput("--script holds one case, so it cannot go with --all")
    if (arguments.file is None) == (arguments.suite is None):
        raise BadInput("name either a FILE or a --suite")
    paths = [] if arguments.file is None else [arguments.file]
    written = [path for path in (arguments.output, arguments.script) if path]
    if any(same_file(*pair) for pair in itertools.combinations([*paths, *written], 2)):
        raise BadInput("FILE, --output and --script must be different files")
    settings, files = settings_from(arguments), []
    if paths and reported.is_report(source := Path(paths[0])):
        report = reported.read_report(source)
        settings = reported.settings_of(report, arguments, source)
        failed = reported.failed_items(report, source, with_known=arguments.gtest_filter != "*")
        if not failed:
            known = next((row.id for row in report.rows if row.outcome == "known"), None)
            advice = (
                f"; for a known one, give {shlex.quote(f'--gtest_filter={known}')}" if known else ""
            )
            terminal.say(printable(f"nothing to shrink: {source} has no new failure{advice}"))
            return terminal.NOTHING_CHECKED
        files = [CaseFile(paths[0], failed)]
        paths = list(map(str, json_files(paths[0])))
        if differences := reported.other_variables(report):
            terminal.say(f"the report's run had {differences}, so its failures may not come again")
    if arguments.script:
        require_scriptable(resolve_auto(settings.backend), arguments.script)

    with contextlib.ExitStack() as stack:
        start = functools.cache(lambda: stack.enter_context(SearchClient(settings)))
        files = files or load_cases(paths, [] if paths else [arguments.suite], start)
        items = filtered(files, arguments.gtest_filter)
        inputs = [*paths, *(file.path for file in files)]
        inputs += input_files(settings.backend, settings.options)
        for path in written:
            require_writable(path, inputs, is_code=path == arguments.script)
        client = start()
        findings = Findings(client)

        def save() -> None:
            if findings.found:
                terminal.deliver(findings.text("Shrunk by nvlibs-test shrink"), arguments.output)

        with terminal.interruptible(save) as interruption:
            checked = _search(client, findings, items, arguments)
        scripted = True
        if arguments.script and findings.found and not interruption.signal_name:
            scripted = _write_script(findings.found[0].failure, client, arguments.script)
    for death in client.deaths:
        terminal.say(death)
    if interruption.signal_name:
        return terminal.INTERRUPTED
    if not findings.found:
        cause = "none fails" if checked else "so look at the back end and at --algo"
        counted = f"{len(items)} items, {checked} checked, {cause}"
        terminal.say(f"nothing to shrink: {counted if items else 'no item matches --gtest_filter'}")
        return terminal.NOTHING_CHECKED
    return 0 if scripted else _NO_SCRIPT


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


def _write_script(failure: "Failure", client: "SearchClient", path: Path) -> bool:
    """Returns whether the script fails as the case does."""
    from nvlibs_test.search.scripts.recording import CannotScript
    from nvlibs_test.search.scripts.writing import script_for
    from nvlibs_test.search.terminal import deliver, say

    try:
        script = script_for(failure, client)
    except CannotScript as refusal:
        say(f"{path} was not written: {refusal}")
        return False
    deliver(script.text, path)
    verdict = "fails too" if script.fails else "does NOT fail in the same way"
    say(f"{path} {verdict}:\n{script.output}")
    return script.fails
