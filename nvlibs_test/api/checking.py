"""Checks a kernel on some cases, in a worker process."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from tqdm import tqdm

from nvlibs_test.api.result import CheckResult
from nvlibs_test.backends.registry import as_backend, explained
from nvlibs_test.cases.loader import FITTED, CaseFile, load_text, suites
from nvlibs_test.cases.writer import case_text
from nvlibs_test.core.errors import BadInput, near_miss
from nvlibs_test.core.item import Item
from nvlibs_test.core.row import Row
from nvlibs_test.core.settings import Settings
from nvlibs_test.fitted.sources import load_cases
from nvlibs_test.reporting.environment import environment
from nvlibs_test.reporting.gate import judge_run
from nvlibs_test.reporting.report import Report
from nvlibs_test.reporting.row_fields import completed_row
from nvlibs_test.worker.client import WorkerClient
from nvlibs_test.worker.pickling import pickled
from nvlibs_test.worker.process import IN_WORKER

Cases: TypeAlias = str | os.PathLike[str]


def check(
    kernel: object,
    cases: Cases | Sequence[Cases] = FITTED,
    *,
    options: Mapping[str, object] | None = None,
    seed: int = 0,
    timeout: float | None = None,
    max_unsupported: float | None = None,
    in_process: bool = False,
) -> CheckResult:
    """Runs `kernel` on `cases`, and returns a result that is true if it passes.

    `kernel` is a function, a Backend or its class, or what --nv_backend takes. `cases` is the
    name of a suite, the path of a file or folder, the text of a case file, or a list of these.
    The other arguments mean what the flags of the same names do. Raises BadInput, with the
    cause, if the cases do not load or the kernel cannot start.
    """
    __tracebackhide__ = True  # pytest then points at the caller.
    if os.environ.get(IN_WORKER) == str(os.getpid()):
        raise BadInput(
            "nvlibs_test.check was called while the worker imported the kernel's module. Put the"
            ' call in a test, or under `if __name__ == "__main__":`'
        )
    if timeout is not None and not timeout > 0:
        raise BadInput(f"timeout is {timeout}, but must be a positive number of seconds")
    if max_unsupported is not None and not 0 <= max_unsupported <= 1:
        raise BadInput(f"max_unsupported is {max_unsupported}, but must be a share from 0 to 1")
    texts = {key: str(value) for key, value in (options or {}).items()}
    settings = Settings(options=texts, seed=seed, timeout=timeout, in_process=in_process)
    try:
        with _start(kernel, settings) as client:
            items = [item for file in _load(cases, lambda: client) for item in file.items]
            # With `disable=None` the bar shows only on a terminal.
            progress = tqdm(items, "checking", leave=False, unit=" items", disable=None)
            checked = [(item, _rows(client, item)) for item in progress]
    except BadInput as error:
        raise error.with_traceback(None) from None
    rows_by_item = [rows for _, rows in checked]
    facts = environment(client.settings, client.environment)
    report = Report(facts, [row for rows in rows_by_item for row in rows])
    run = judge_run(report, rows_by_item, max_unsupported=max_unsupported, deaths=client.deaths)
    return CheckResult(checked, report, run)


def _start(kernel: object, settings: Settings) -> WorkerClient:
    if isinstance(kernel, str):
        return WorkerClient(dataclasses.replace(settings, backend=kernel))
    # The name has a colon, so that a function called `torch` is not taken for that back end.
    named = kernel if hasattr(kernel, "__name__") else type(kernel)
    name = f"{named.__module__}:{getattr(named, '__name__')}"  # noqa: B009
    settings = dataclasses.replace(settings, backend=name)
    if not settings.in_process:
        return WorkerClient(dataclasses.replace(settings, pickled_backend=pickled(kernel)))
    with explained(name):
        backend = as_backend(kernel, settings.options, settings.cuda_device)
    return WorkerClient(settings, backend=backend)


def _load(cases: Cases | Sequence[Cases], client: Callable[[], WorkerClient]) -> list[CaseFile]:
    paths, names, files = [], [], list[CaseFile]()
    known = [*suites(), FITTED]
    for one in [cases] if isinstance(cases, str | os.PathLike) else cases:
        if isinstance(one, str) and one in known:
            names.append(one)
        elif os.path.exists(one):
            paths.append(os.fspath(one))
        elif isinstance(one, str) and "{" in one:
            files.append(load_text(one, stem=f"text#{len(files) + 1}" if files else "text"))
        else:
            raise BadInput(f"{one} is no suite, file or case text; {near_miss(str(one), known)}")
    return [*files, *load_cases(paths, names, client)]


def _rows(client: WorkerClient, item: Item) -> list[Row]:
    disabled = Row.of(item, None, "disabled", reason="its label starts with DISABLED_")
    rows = [disabled] if item.disabled else client.check(item)
    return [completed_row(row, item, case_text(item)) for row in rows]
