"""Write cases for the convolutions and poolings of a model, a log or a list of shapes."""

import argparse
import re
import sys
from pathlib import Path

from nvlibs_test.core.errors import BadInput
from nvlibs_test.reporting.files import require_no_input, require_writable, write_atomically

_FORMATS = ("onnx", "paddle", "cudnn", "benchdnn", "miopen")
_SIZE = r"[1-9][0-9]{0,8}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="FILE")
    add("--format", choices=_FORMATS, help="default: told from each file")
    add(
        "--batch", type=_batch, metavar="N", help="for a symbolic batch, or in place of a fixed one"
    )
    add(
        "--shape",
        type=_shape,
        action="append",
        default=[],
        metavar="INPUT=1x3x224x224",
        help="for an ONNX input with other symbolic sizes; repeatable",
    )
    add("--plain", action="store_true", help="drop floating-point layers' bias and activation")
    add("--all_directions", action="store_true", help="also the directions that FILE does not run")
    add("--output", type=Path, metavar="FILE", help="default: standard output")


def main(arguments: argparse.Namespace) -> int:
    from nvlibs_test.importers import formats
    from nvlibs_test.importers.findings import Findings

    if output := arguments.output:
        require_writable(output)
        if output.is_file() and any(f.is_file() and f.samefile(output) for f in arguments.files):
            raise BadInput(f"cannot write {output}: it is the file being imported")
    found = Findings(arguments.batch, arguments.plain, arguments.all_directions)
    for path in arguments.files:
        before = found.entries
        formats.read(path, found, arguments.format, dict(arguments.shape))
        if found.entries == before:
            raise BadInput(f"{path}: it holds no convolution or pooling")
    if not found.problems:
        raise BadInput("\n".join([*found.remarks(), "nothing could be imported"]))

    text = found.text(f"Imported from {', '.join(path.name for path in arguments.files)}")
    if output:
        require_no_input(output, found.other_files)
        write_atomically(output, text)
    else:
        sys.stdout.write(text)
    print(*found.remarks(), found.tally(), sep="\n", file=sys.stderr)
    return 0


def _batch(text: str) -> int:
    if not re.fullmatch(_SIZE, text):
        raise argparse.ArgumentTypeError(f"{text} is not a whole number from 1 to 999999999")
    return int(text)


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    if not name or not re.fullmatch(rf"{_SIZE}([x,]{_SIZE})*", sizes):
        raise argparse.ArgumentTypeError(f"{text} is not of the form INPUT=1x3x224x224")
    return name, tuple(map(int, re.split("[x,]", sizes)))
