"""Validate case files and benchmark files without running them."""

import argparse
import sys

from nvlibs_test.cases.benchmarks import load_benchmark_text
from nvlibs_test.cases.loader import CaseFile, load_paths, load_text
from nvlibs_test.checks.weak_cases import what_would_pass
from nvlibs_test.core.errors import WrongKind

EXAMPLES = """\
nvlibs-test lint cases.textproto more_cases/
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a file or a folder of them")


def main(arguments: argparse.Namespace) -> int:
    files = load_paths(arguments.files, _load)
    if not files:
        print("warning: no case files found", file=sys.stderr)
    for file in files:
        for warning in file.warnings:
            print(f"warning: {warning}", file=sys.stderr)
        for item in file.items:
            if result := what_would_pass(item):
                print(
                    f"warning: {item.file}:{item.line}: {result} would meet the checks of"
                    f" {item.id}, so it can fail but never pass",
                    file=sys.stderr,
                )
        disabled = sum(item.disabled for item in file.items)
        remark = f", {disabled} disabled" if disabled else ""
        print(f"{file.path}: {len(file.items)} items{remark}")
    return 0


def _load(text: str, file: str, stem: str) -> CaseFile:
    try:
        return load_text(text, file, stem)
    except WrongKind:
        return load_benchmark_text(text, file, stem)
