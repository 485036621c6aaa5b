"""List the algorithms that each item would run, one per line, without running any."""

import argparse
import sys
from collections.abc import Iterator
from typing import Literal, TypeAlias

from nvlibs_test.cases.loader import load_paths
from nvlibs_test.checks.engine import CheckEngine
from nvlibs_test.checks.errors import explain_error
from nvlibs_test.checks.selection import no_match
from nvlibs_test.core.backend import Algorithm, Numerics
from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.flags import add_settings_flags, settings_from
from nvlibs_test.core.item import Item
from nvlibs_test.core.row import NO_ALGORITHM
from nvlibs_test.plugin import algo_globs
from nvlibs_test.worker.client import WorkerClient
from nvlibs_test.worker.process import WorkerLost

EXAMPLES = """\
nvlibs-test algos cases.textproto --backend=cudnn
"""
_Kind: TypeAlias = Literal["usable", "refused", "error"]
_NOTHING_LISTED = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a case file or a folder of them")
    add_settings_flags(parser.add_argument, for_pytest=False)


def main(arguments: argparse.Namespace) -> int:
    """Exits 1 if the back end gave an error, as opposed to a refusal; 5 if nothing would run."""
    items = [item for file in load_paths(arguments.files) for item in file.items]
    settings = settings_from(arguments)
    kinds: set[_Kind] = set()
    with WorkerClient(settings) as client:
        for item in items:
            try:
                lines = list(client.run(_lines, item))
            except WorkerLost as lost:
                lines = [(f"{NO_ALGORITHM}  crashed: {lost}", "error")]
            for line, kind in lines:
                print(f"{item.id}  {line}")
                kinds.add(kind)
        unmatched = algo_globs.unoffered(settings.algos, items, client)
    for death in client.deaths:
        print(death, file=sys.stderr)
    if "error" in kinds or client.deaths:
        return 1
    if "usable" in kinds:
        if unmatched:
            raise BadInput(algo_globs.complaint("--algo", unmatched[0]))
        return 0
    cause = "all is unsupported" if kinds else no_match(settings.algos)
    print(f"nothing would run: {cause if items else 'there is no case'}", file=sys.stderr)
    return _NOTHING_LISTED


def _lines(engine: CheckEngine, item: Item) -> Iterator[tuple[str, _Kind]]:
    try:
        algorithms = engine.algorithms(item)
    except Exception as error:
        outcome, fields = explain_error(error)
        line = f"{NO_ALGORITHM}  {outcome}: {fields['reason']}"
        yield line, "refused" if outcome == "unsupported" else "error"
        return
    for a in algorithms:
        kind: _Kind = "error" if a.contradiction else "refused" if a.refusal else "usable"
        yield f"{a.name}  {_facts(a)}", kind


def _facts(algorithm: Algorithm) -> str:
    if algorithm.contradiction:
        return f"failed: {algorithm.contradiction}"
    if algorithm.refusal:
        return f"unsupported: {algorithm.refusal}"
    declared = {
        "workspace": str(algorithm.workspace_bytes),
        **vars(algorithm.numerics),
        "wider": "|".join(map(_words, algorithm.wider)),
        "emulated": ",".join(algorithm.emulated),
        "notes": ",".join(algorithm.notes),
    }
    return " ".join(k if v is True else f"{k}={v}" for k, v in declared.items() if v)


def _words(numerics: Numerics) -> str:
    return ",".join(k if v is True else f"{k}:{v}" for k, v in numerics.declared().items())
