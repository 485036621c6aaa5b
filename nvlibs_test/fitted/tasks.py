"""Draws cases in the worker, which is the only process that loads the back end and its `where`."""

import functools
from collections.abc import Iterator
from pathlib import Path

from nvlibs_test.cases.loader import FITTED_FILE, CaseFile, load_text
from nvlibs_test.checks.engine import CheckEngine
from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.problem import Problem
from nvlibs_test.core.row import NO_ALGORITHM
from nvlibs_test.core.settings import SETUP_SECONDS
from nvlibs_test.fitted.fitting import Fitter
from nvlibs_test.fitted.suite import suite_text
from nvlibs_test.worker.client import WorkerClient
from nvlibs_test.worker.process import WorkerLost


def fitted_text(client: WorkerClient) -> str:
    """The suite for the client's back end. Raises BadInput if it has no usable declaration."""
    try:
        (text,) = client.run(_suite_text)
    except WorkerLost as lost:
        raise BadInput(
            f"the fitted suite cannot be drawn: {lost}\n{lost.output}".rstrip()
        ) from None
    return text


def fitted_file(client: WorkerClient) -> CaseFile:
    return load_text(fitted_text(client), FITTED_FILE, Path(FITTED_FILE).stem)


@functools.cache
def fitter_of(engine: CheckEngine) -> Fitter:
    backend = engine.backend
    if backend.accepts is None:
        raise BadInput(
            f"the fitted suite is drawn for what a kernel declares, and {engine.settings.backend}"
            " declares nothing. Use @nvlibs_test.kernel or Backend.accepts, or another suite"
        )

    def takes(problem: Problem) -> bool:
        try:
            return backend.outside(problem) is None
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise BadInput(f"`where` raised {cause}, for {problem.describe()}") from None

    return Fitter(backend.accepts, takes)


def _suite_text(engine: CheckEngine) -> Iterator[str]:
    with engine.watch(NO_ALGORITHM, SETUP_SECONDS):
        text = suite_text(fitter_of(engine))
    yield text
