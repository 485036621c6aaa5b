"""Write a family of generated cases."""

import argparse
import sys
from pathlib import Path

from nvlibs_test.cases.generation import families, generate
from nvlibs_test.cases.loader import FITTED
from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.settings import Settings
from nvlibs_test.reporting.files import require_writable, write_atomically
from nvlibs_test.schema.textproto import printable

EXAMPLES = """\
nvlibs-test generate depthwise --seed=1 --output=depthwise.textproto
nvlibs-test generate fitted --backend=kernel.py:conv
"""
_NUMBERS = ("seed", "max_multiply_adds", "max_bytes", "minimum_channel_size")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("family", metavar="FAMILY", help=", ".join([*families(), FITTED]))
    add("--part", action="append", default=[], help="only this part of the family; repeatable")
    add("--seed", type=int, help="chooses the shapes (default 0)")
    add("--max_multiply_adds", type=_count, metavar="N", help="per case, such as 1e9")
    add("--max_bytes", type=_count, metavar="N", help="of a case's tensors together")
    add("--minimum_channel_size", type=_count, metavar="M", help="for cutlass (default 8)")
    add("--backend", metavar="B", help="for fitted: the kernel, as file.py:object")
    add("--output", type=Path, metavar="FILE", help="default: standard output")


def main(arguments: argparse.Namespace) -> int:
    stated = {name: value for name in _NUMBERS if (value := getattr(arguments, name)) is not None}
    if (arguments.family == FITTED) != (arguments.backend is not None):
        raise BadInput("the family fitted needs --backend=file.py:object, and no other takes it")
    if arguments.family == FITTED:
        if stated or arguments.part:
            raise BadInput("fitted takes only --backend and --output")
        return _write_fitted(arguments.backend, arguments.output)
    if "minimum_channel_size" in stated and arguments.family != "cutlass":
        raise BadInput("--minimum_channel_size is for the cutlass family only")
    if arguments.output:
        require_writable(arguments.output)
    generated = generate(arguments.family, arguments.part, **stated)
    if not generated.cases:
        hint = "raise --max_multiply_adds or --max_bytes"
        if "minimum_channel_size" in stated and not generated.over_budget:
            hint = "--minimum_channel_size prunes them all"
        raise BadInput(f"no case of {arguments.family} is left; {hint}")

    flags = [f"--part={part}" for part in arguments.part]
    flags += [f"--{name}={value}" for name, value in stated.items()]
    text = " ".join(["# nvlibs-test generate", arguments.family, *flags]) + f"\n\n{generated.text}"
    _deliver(text, arguments.output)
    summary = f"{generated.cases} cases"
    if generated.over_budget:
        summary += f"; {generated.over_budget} more are over the budget"
    print(summary, file=sys.stderr)
    return 0


def _write_fitted(backend: str, output: Path | None) -> int:
    from nvlibs_test.backends.registry import input_files
    from nvlibs_test.fitted.tasks import fitted_text
    from nvlibs_test.worker.client import WorkerClient

    if output:
        require_writable(output, input_files(backend, {}))
    with WorkerClient(Settings(backend=backend)) as client:
        text = fitted_text(client)
    _deliver(f"# nvlibs-test generate fitted --backend={printable(backend)}\n\n{text}", output)
    print(f"{text.count('convolution_test {')} cases", file=sys.stderr)
    return 0


def _deliver(text: str, output: Path | None) -> None:
    if output:
        write_atomically(output, text)
    else:
        sys.stdout.write(text)


def _count(text: str) -> int:
    try:
        if (value := float(text)) >= 1 and value.is_integer():
            return int(value)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text} is not a positive whole number")
