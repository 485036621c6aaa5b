"""The two steps of `make conformance`. Each takes pytest's arguments.

`extra` prints the extra that the run needs, if any. `run` runs pytest, on a GPU once for each
cuDNN back end. This is no subcommand of `nvlibs-test`.
"""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from nvlibs_test.backends.cudnn.driver import query_gpu
from nvlibs_test.backends.cudnn.extras import choose_extra, find_cudnn
from nvlibs_test.backends.registry import has_nvidia_gpu
from nvlibs_test.core.backend import Unavailable
from nvlibs_test.core.errors import BadInput
from nvlibs_test.plugin import algo_globs
from nvlibs_test.reporting.files import mark_as_earlier

_INTERRUPTED, _BAD_INPUT = 2, 4  # Exit statuses, as pytest gives them.
_CUDNN_BACKENDS = ("cudnn", "cudnn-graph")
# The flags of ours, of pytest and of its common plugins that name a file to write.
_OUTPUT_FLAGS = (
    "--nv_report",
    "--junitxml",
    "--junit-xml",
    "--log-file",
    "--debug",
    "--report-log",
    "--html",
    "--json-report-file",
)


def main(step: str, *arguments: str) -> int:
    try:
        for run in commands(arguments):  # Old reports are marked now, as pytest may not start.
            stated = _stated(run)
            if (report := vars(stated)["--nv_report"]) and not stated.collect_only:
                mark_as_earlier(Path(report))
        if step == "run":
            return run_all(commands(arguments))
        print(needed_extra(arguments) or "")
    except (BadInput, Unavailable) as error:
        print(f"nvlibs-test: {error}", file=sys.stderr)
        return _BAD_INPUT
    return 0


def needed_extra(arguments: Sequence[str]) -> str | None:
    """Raises Unavailable, with the remedy, if no extra would make the run possible."""
    stated = _stated(arguments)
    if not has_nvidia_gpu() or stated.nv_backend not in (None, "auto", "cupy", *_CUDNN_BACKENDS):
        return None
    options = dict(option.partition("=")[::2] for option in stated.nv_option)
    return choose_extra(query_gpu(stated.cuda_device), find_cudnn(options.get("library", "")))


def commands(arguments: Sequence[str]) -> list[list[str]]:
    """pytest's arguments for each run. Of two values for one flag, pytest takes the later."""
    stated = _stated(arguments)
    if stated.nv_backend or not has_nvidia_gpu():
        return [list(arguments)]
    first, second = _CUDNN_BACKENDS
    outputs = [
        f"{flag}={_beside(Path(name), second)}"
        for flag in _OUTPUT_FLAGS
        if (name := vars(stated)[flag])
    ]
    return [
        [*arguments, f"--nv_backend={first}"],
        [*arguments, f"--nv_backend={second}", *outputs],
    ]


def run_all(runs: Sequence[Sequence[str]]) -> int:
    """Returns the first status that is not 0. Only an interruption cancels the later runs."""
    statuses: list[int] = []
    signals: list[int] = []
    process: subprocess.Popen[bytes] | None = None

    def interrupt(number: int, frame: object) -> None:
        # pytest is left to save its report. The terminal has sent it Ctrl-C already.
        signals.append(number)
        if process and number != signal.SIGINT:
            process.send_signal(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, interrupt)
    with tempfile.NamedTemporaryFile("r") as tally:
        # An --nv_algo value need suit only one of the back ends.
        env = os.environ | ({algo_globs.TALLY_VARIABLE: tally.name} if len(runs) > 1 else {})
        for arguments in runs:
            process = subprocess.Popen([sys.executable, "-m", "pytest", *arguments], env=env)
            statuses.append(process.wait())
            if signals or statuses[-1] == _INTERRUPTED:
                return _INTERRUPTED
        unmatched = algo_globs.unmatched_in_all(tally.readlines(), len(runs))
    if len(runs) > 1:  # The last run's summary may be green while the first was not.
        for arguments, status in zip(runs, statuses):
            print(f"nvlibs-test: {_stated(arguments).nv_backend}: exit status {status}")
    for glob in unmatched:
        print(f"nvlibs-test: {algo_globs.complaint('--nv_algo', glob)}, on either back end")
    return next((status for status in statuses if status), _BAD_INPUT if unmatched else 0)


def _stated(arguments: Sequence[str]) -> argparse.Namespace:
    """The flags that matter here. pytest reads them again, and reports any that is malformed."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--nv_backend", nargs="?")
    parser.add_argument("--nv_option", nargs="?", const="", action="append", default=[])
    parser.add_argument("--cuda_device", nargs="?", const=0, default=0, type=_index)
    parser.add_argument("--collect-only", "--collectonly", "--co", action="store_true")
    for flag in _OUTPUT_FLAGS:
        parser.add_argument(flag, nargs="?", dest=flag)
    inherited = shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))
    return parser.parse_known_args([*inherited, *arguments])[0]


def _index(text: str) -> int:
    return int(text) if text.isdecimal() else 0


def _beside(path: Path, backend: str) -> Path:
    """run.json becomes run.BACKEND.json. A pipe or a device such as /dev/stdout is kept."""
    if (path.exists() and not path.is_file()) or path.parent == Path("/dev"):
        return path
    return path.with_name(f"{path.stem}.{backend}{path.suffix}")


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
