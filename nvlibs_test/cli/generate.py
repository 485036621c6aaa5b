"""Write a family of generated cases."""

import argparse
import sys
from pathlib import Path

from nvlibs_test.cases.generation import families, generate
from nvlibs_test.core.errors import BadInput
from nvlibs_test.reporting.files import require_writable, write_atomically

_NUMBERS = ("seed", "max_multiply_adds", "max_bytes", "minimum_channel_size")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("family", metavar="FAMILY", help=", ".join(families()))
    add("--part", action="append", default=[], help="only this part of the family; repeatable")
    add("--seed", type=int, help="chooses the shapes (default 0)")
    add("--max_multiply_adds", type=_count, metavar="N", help="per case, such as 1e9")
    add("--max_bytes", type=_count, metavar="N", help="of a case's tensors together")
    add("--minimum_channel_size", type=_count, metavar="M", help="for cutlass (default 8)")
    add("--output", type=Path, metavar="FILE", help="default: standard output")


def main(arguments: argparse.Namespace) -> int:
    stated = {name: value for name in _NUMBERS if (value := getattr(arguments, name)) is not None}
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
    if arguments.output:
        write_atomically(arguments.output, text)
    else:
        sys.stdout.write(text)
    summary = f"{generated.cases} cases"
    if generated.over_budget:
        summary += f"; {generated.over_budget} more are over the budget"
    print(summary, file=sys.stderr)
    return 0


def _count(text: str) -> int:
    try:
        if (value := float(text)) >= 1 and value.is_integer():
            return int(value)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text} is not a positive whole number")
