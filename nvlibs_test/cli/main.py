"""Parses the command line and runs a subcommand.

A subcommand is a module of this package with a docstring, `EXAMPLES` for its help,
`add_arguments(parser)` and `main(arguments)`, which returns the exit status.
"""

import argparse
import importlib
import io
import pkgutil
import sys
import textwrap
import traceback
from typing import NoReturn

from absl import app, logging
from absl.flags import argparse_flags

from nvlibs_test import __version__, cli
from nvlibs_test.core.errors import BadInput
from nvlibs_test.reporting.streams import GuardedStream

_INTERNAL_ERROR = 3
_BAD_INPUT = 4
_INTERRUPTED = 130
_BROKEN_PIPE = 141  # As a shell reports a program that SIGPIPE ended.


class _Parser(argparse_flags.ArgumentParser):  # type: ignore[misc]
    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        print(f"{self.prog}: error: {message}", file=sys.stderr)
        sys.exit(_BAD_INPUT)


def parse(argv: list[str]) -> argparse.Namespace:
    parser = _Parser(prog="nvlibs-test", description="Cases themselves run through pytest.")
    parser.add_argument("--version", action="version", version=f"nvlibs-test {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for _, module_name, _ in pkgutil.iter_modules(cli.__path__):
        module = importlib.import_module(f"{cli.__name__}.{module_name}")
        if not hasattr(module, "add_arguments"):
            continue
        name = module_name.rstrip("_")  # `import` cannot be a module's name.
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        if examples := getattr(module, "EXAMPLES", None):  # Or `add_arguments` sets the epilog.
            command.epilog = f"examples:\n{textwrap.indent(examples, '  ')}"
            command.formatter_class = argparse.RawDescriptionHelpFormatter
        module.add_arguments(command)
        command.set_defaults(main=module.main)
    return parser.parse_args(argv[1:])


def _main(arguments: argparse.Namespace) -> int:
    logging.debug("running %s", arguments.command)
    try:
        return arguments.main(arguments)
    except BadInput as error:
        print(error, file=sys.stderr)
        return _BAD_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # As under `| head`.
        return _BROKEN_PIPE
    except Exception:  # Python would exit 1, which means that a check failed.
        traceback.print_exc()
        print("nvlibs-test: internal error; please report it", file=sys.stderr)
        return _INTERNAL_ERROR


def run() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Case files and pages are UTF-8 in any locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    stdout = sys.stdout = GuardedStream(sys.stdout, stop_at_broken_pipe=True)
    sys.stderr = GuardedStream(sys.stderr)
    try:
        app.run(_main, flags_parser=parse)
    finally:
        if failure := stdout.failure():
            if isinstance(stdout.error, BrokenPipeError):
                sys.exit(_BROKEN_PIPE)
            print(f"nvlibs-test: {failure}", file=sys.stderr)
            sys.exit(_BAD_INPUT)
