"""Loads a run's case files together with its suites, of which `fitted` needs the back end."""

from collections.abc import Callable, Sequence
from pathlib import Path

from nvlibs_test.cases.loader import FITTED, CaseFile, load_paths, suite_paths
from nvlibs_test.core.errors import BadInput
from nvlibs_test.fitted.tasks import fitted_file
from nvlibs_test.worker.client import WorkerClient


def load_cases(
    paths: Sequence[str | Path], suites: Sequence[str], client: Callable[[], WorkerClient]
) -> list[CaseFile]:
    """`client` is called only for `fitted`, and only once every file has loaded."""
    files = load_paths([*paths, *suite_paths(suites)])
    if FITTED not in suites:
        return files
    for file in files:
        if Path(file.path).stem == FITTED:
            raise BadInput(f"{file.path}: its ids would be those of the fitted suite; rename it")
    return [*files, fitted_file(client())]
