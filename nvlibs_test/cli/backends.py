"""List the back ends, with their versions and operations, or why they cannot start."""

import argparse
from collections.abc import Iterator

from nvlibs_test.backends.registry import known_backends, resolve_auto
from nvlibs_test.checks.engine import CheckEngine
from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.settings import Settings
from nvlibs_test.worker.client import WorkerClient

EXAMPLES = """\
nvlibs-test backends
nvlibs-test backends torch onnxruntime
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names", nargs="*", metavar="BACKEND", help="only these, each of which must start"
    )


def main(arguments: argparse.Namespace) -> int:
    names = list(map(resolve_auto, arguments.names)) or list(known_backends())
    width = max(map(len, names))
    for name in names:
        try:
            status = _status(name)
        except BadInput as error:
            if arguments.names:
                raise
            cause = str(error).split("cannot start: ", 1)[-1].partition("\n")[0]
            status = f"unavailable: {cause}"
        print(f"{name:{width}}  {status}", flush=True)
    if not arguments.names:
        print(f"auto is {resolve_auto('auto')} on this machine")
    return 0


def _status(name: str) -> str:
    """Each starts in a worker of its own, since some libraries clash in one process."""
    with WorkerClient(Settings(backend=name)) as client:
        facts, operations = client.environment, ", ".join(client.run(_operations))
    if client.deaths:
        raise BadInput(f"back end {name} cannot end: {client.deaths[0]}")
    device = f" on {facts['device']}" if "device" in facts else ""
    return f"{facts.get('version', 'available')}{device}: {operations}"


def _operations(engine: CheckEngine) -> Iterator[str]:
    yield from engine.backend.operations
