"""Check random, corner-heavy cases, and write a minimal case for each distinct failure."""

import argparse
import random
import shlex
from pathlib import Path

from nvlibs_test.core.errors import BadInput, near_miss
from nvlibs_test.core.flags import add_settings_flags, flags_for, number, settings_from

EXAMPLES = """\
nvlibs-test fuzz --backend=torch --seconds=300 --output=found.textproto
nvlibs-test fuzz --backend=torch --known=known.textproto
"""
_DEFAULT_SECONDS = 60.0
_INTERNAL_ERROR = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--seconds", type=number(float, 1e-3), metavar="N", help="how long (default: 60)")
    add("--cases", type=number(int, 1), metavar="N", help="stop after this many cases")
    add("--seed", type=number(int, 0), metavar="N", help="of the cases (default: a new one)")
    add("--operation", action="append", metavar="NAME", help="only these operations; repeatable")
    add("--known", type=Path, metavar="FILE", help="a known-failure file, whose faults are no news")
    add("--output", type=Path, metavar="FILE", help="the case file (default: standard output)")
    add_settings_flags(add, for_pytest=False)


def main(arguments: argparse.Namespace) -> int:
    """Exits 1 if anything failed that is not known, and 5 if nothing was checked."""
    from nvlibs_test.backends.registry import input_files
    from nvlibs_test.ops.registry import SEARCHABLE
    from nvlibs_test.reporting.environment import describe_backend, environment
    from nvlibs_test.reporting.files import require_writable
    from nvlibs_test.schema.textproto import printable
    from nvlibs_test.search import terminal
    from nvlibs_test.search.client import SearchClient
    from nvlibs_test.search.fuzzing import Fuzzer
    from nvlibs_test.search.known_faults import KnownFaults

    for name in arguments.operation or ():
        if name not in SEARCHABLE:
            raise BadInput(f"there is no operation {name}; {near_miss(name, SEARCHABLE)}")
    settings = settings_from(arguments)
    if arguments.output:
        inputs = input_files(settings.backend, settings.options)
        require_writable(arguments.output, [*inputs, *filter(None, [arguments.known])])
    seed = random.randrange(10**6) if arguments.seed is None else arguments.seed
    seconds = arguments.seconds or (None if arguments.cases else _DEFAULT_SECONDS)

    with SearchClient(settings) as client:
        offered = client.operations()
        if missing := [name for name in arguments.operation or () if name not in offered]:
            raise BadInput(f"back end {client.settings.backend} has no {missing[0]} operation")
        operations = [name for name in SEARCHABLE if name in (arguments.operation or offered)]
        if not operations:
            terminal.say(f"nothing was checked: the back end has none of {', '.join(SEARCHABLE)}")
            return terminal.NOTHING_CHECKED
        words = [*flags_for(client.settings, for_pytest=False), f"--seed={seed}"]
        known = None
        if arguments.known:
            known = KnownFaults(arguments.known, client, terminal.say)
            words.append(f"--known={shlex.quote(str(arguments.known))}")
            if arguments.output:
                require_writable(arguments.output, [file.path for file in known.files])
        command = " ".join([*words, *(f"--operation={name}" for name in operations)])
        fuzzer = Fuzzer(client, seed, terminal.say, known)

        def save() -> None:
            title = f"Found by nvlibs-test fuzz {command} --cases={fuzzer.drawn}"
            terminal.deliver(fuzzer.findings.text(title, fuzzer.known_lines()), arguments.output)

        with terminal.interruptible(save) as interruption:
            terminal.say(describe_backend(environment(client.settings, client.environment)))
            terminal.say(f"fuzzing with {command}")
            fuzzer.run(operations, seconds, arguments.cases)

    for line in (*fuzzer.known_lines(), fuzzer.progress(), *client.deaths):
        terminal.say(line)
    if any(finding.failure.row.check == "internal" for finding in fuzzer.findings.found):
        return _INTERNAL_ERROR
    if fuzzer.findings.found or client.deaths:
        return 1
    if interruption.signal_name:
        return terminal.INTERRUPTED
    if not fuzzer.checked:
        causes = [reason for reason, _ in fuzzer.refusals.most_common(1)]
        cause = printable(causes[0]) if causes else "no algorithm matches --algo"
        terminal.say(f"nothing was checked: {cause}")
        return terminal.NOTHING_CHECKED
    return 0
