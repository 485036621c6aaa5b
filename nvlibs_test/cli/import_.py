"""Write cases for the convolutions and poolings of a model, a log or a list of shapes."""

import argparse
import re
import sys
from pathlib import Path

from nvlibs_test.core.errors import BadInput
from nvlibs_test.importers.options import ReadOptions
from nvlibs_test.reporting.files import require_no_input, require_writable, write_atomically

_FORMATS = ("onnx", "paddle", "cudnn", "benchdnn", "miopen")
_SIZE = r"[1-9][0-9]{0,8}"
_EXAMPLES = """\
examples:
  nvlibs-test import resnet50.onnx --batch=1 --output=resnet50.textproto
  nvlibs-test import voice.onnx --shape=input=1x50 --shape=input=1x200 --output=voice.textproto
  nvlibs-test import shapes_2d --driver=deconv --output=deconv.textproto
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="FILE")
    add("--format", choices=_FORMATS, help="default: told from each file")
    add(
        "--batch",
        type=_positive,
        metavar="N",
        help="for a symbolic batch, or in place of a fixed one",
    )
    add(
        "--shape",
        type=_shape,
        action="append",
        default=[],
        metavar="INPUT=1x3x224x224",
        help="for an ONNX input with other symbolic sizes; repeat it for more inputs or more sizes",
    )
    add(
        "--inputs",
        type=Path,
        action="append",
        default=[],
        metavar="FILE.npz",
        help="an ONNX model's real inputs, by name, in place of made-up ones; repeatable",
    )
    add("--no_run", action="store_true", help="never run an ONNX model to find its shapes")
    add(
        "--run_timeout",
        type=_positive,
        default=ReadOptions.run_seconds,
        metavar="SECONDS",
        help="for each such run; default: %(default)s",
    )
    add(
        "--run_memory",
        type=_positive,
        default=ReadOptions.run_gibibytes,
        metavar="GIB",
        help="for each such run; default: %(default)s",
    )
    add("--partial", action="store_true", help="accept a model with layers left out")
    add("--driver", choices=("conv", "deconv", "pool"), help="for a benchdnn file that names none")
    add("--plain", action="store_true", help="drop floating-point layers' epilogues")
    add("--all_directions", action="store_true", help="also the directions that FILE does not run")
    add("--output", type=Path, metavar="FILE", help="default: standard output")


def main(arguments: argparse.Namespace) -> int:
    from nvlibs_test.importers import formats
    from nvlibs_test.importers.findings import Findings
    from nvlibs_test.schema.textproto import printable

    if output := arguments.output:
        require_writable(output)
        if output.is_file() and any(f.is_file() and f.samefile(output) for f in arguments.files):
            raise BadInput(f"cannot write {output}: it is the file being imported")
    found = Findings(arguments.batch, arguments.plain, arguments.all_directions)
    options = ReadOptions(
        driver=arguments.driver or "",
        shapes=arguments.shape,
        inputs=arguments.inputs,
        run=not arguments.no_run,
        run_seconds=arguments.run_timeout,
        run_gibibytes=arguments.run_memory,
    )
    for path in arguments.files:
        before = found.entries
        formats.read(path, found, arguments.format, options)
        if found.entries == before:
            raise BadInput(f"{path}: it holds no convolution or pooling")
    if not found.problems:
        raise BadInput("\n".join([*found.remarks(), "nothing could be imported"]))
    if found.incomplete_models and not arguments.partial:
        models = ", ".join(map(str, found.incomplete_models))
        refusal = f"{models}: layers are left out, so nothing is written; --partial accepts that"
        raise BadInput("\n".join([*found.remarks(), found.tally(), refusal]))

    text = found.text(f"Imported from {', '.join(path.name for path in arguments.files)}")
    if output:
        require_no_input(output, found.other_files)
        write_atomically(output, text)
    else:
        sys.stdout.write(text)
    print(*map(printable, found.notes), *found.remarks(), found.tally(), sep="\n", file=sys.stderr)
    return 0


def _positive(text: str) -> int:
    if not re.fullmatch(_SIZE, text):
        raise argparse.ArgumentTypeError(f"{text} is not a whole number from 1 to 999999999")
    return int(text)


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    if not name or not re.fullmatch(rf"{_SIZE}([x,]{_SIZE})*", sizes):
        raise argparse.ArgumentTypeError(f"{text} is not of the form INPUT=1x3x224x224")
    return name, tuple(map(int, re.split("[x,]", sizes)))
