"""From a failure to a script that has been seen to fail in the same way."""

import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.row import NO_ALGORITHM
from nvlibs_test.schema.textproto import printable
from nvlibs_test.search.client import CRASH, ERROR, HANG, UNWRITTEN, WRONG, Failure, SearchClient
from nvlibs_test.search.scripts import capture, cudnn_script, python_script, running
from nvlibs_test.search.scripts.recording import WRONG_STATUS, CannotScript
from nvlibs_test.worker.process import WorkerLost

BACKENDS = (*python_script.LIBRARIES, *cudnn_script.LIBRARIES)
_WRONG_RESULTS = (WRONG, UNWRITTEN, "wrong shape")
_SEEDS = 20  # The library's problem may have other shapes than the case's, and so other data.
_SCRIPTS_TRIED = 3
_HANG_SECONDS = 10.0
_CALL_SECONDS = 120.0
# glibc then fills fresh memory with a pattern, as the earlier cases of a worker do by chance.
_DIRTY_HEAP = {"MALLOC_PERTURB_": "165"}


class Script(NamedTuple):
    text: str
    fails: bool  # Whether it failed, when it was run, as the case did.
    output: str


def require_scriptable(backend: str, path: Path) -> None:
    modules = (backend, "numpy", "ml_dtypes", *(sys.stdlib_module_names - {"test"}))
    if path.suffix == ".py" and path.stem in modules:
        raise BadInput(f"a script named {path.name} would hide that module; choose another name")
    if backend not in BACKENDS:
        raise BadInput(f"--script needs one of the back ends {', '.join(BACKENDS)}, not {backend}")


def script_for(failure: Failure, client: SearchClient) -> Script:
    """The first script that fails, or else the first that was written. Raises CannotScript."""
    if failure.item.twin:
        raise CannotScript("it fails only together with its twin, and a script makes one call")
    tried: list[Script] = []
    for text, error in _drafts(failure, client):
        for variables in ({}, _DIRTY_HEAP):
            run = _run(text, client, variables)
            if fails_alike(run, failure, error):
                return Script(_with_condition(text, variables), True, run.output)
        tried.append(Script(text, False, run.output))
        if len(tried) == _SCRIPTS_TRIED or failure.kind == HANG:
            break
    return tried[0]


def _drafts(failure: Failure, client: SearchClient) -> Iterator[tuple[str, str]]:
    """Scripts of calls that failed as the case did, each with the error that it raised."""
    kind, algo = failure.kind, failure.row.algo
    if kind not in (*_WRONG_RESULTS, ERROR, CRASH, HANG) or algo == NO_ALGORITHM:
        what = "a failure outside any kernel" if algo == NO_ALGORITHM else f"the check '{kind}'"
        raise CannotScript(f"a script shows wrong results, errors, crashes and hangs, not {what}")
    if failure.row.check == "stray_read" and not failure.row.mismatch:
        raise CannotScript("a script cannot see a stray read that leaves the result right")
    (item,) = client.run(capture.restated, failure.item, algo)
    reasons, count = [], 0
    for seed in range(client.settings.seed, client.settings.seed + _SEEDS):
        with tempfile.TemporaryDirectory() as folder:
            draft = Path(folder, "draft") if kind in (CRASH, HANG) else None
            timeout = _HANG_SECONDS if kind == HANG else _CALL_SECONDS
            request = capture.Request(item, algo, _header(failure, client), seed, timeout, draft)
            attempts = _attempts(client, request)
        for attempt in attempts:
            if attempt.outcome == ("wrong" if kind in _WRONG_RESULTS else "raised"):
                reasons.append(attempt.refusal)
                if attempt.script:
                    count += 1
                    yield attempt.script, attempt.error
        if draft and len(reasons) >= _SCRIPTS_TRIED:  # Each has cost a worker.
            break
    if count:
        return
    if reasons:
        raise CannotScript(reasons[-1])
    emulated = ", ".join(failure.row.emulated)
    raise CannotScript(
        f"the library's own call did not fail so, on {_SEEDS} sets of data"
        + (f"; the fault may need what the adapter emulates: {emulated}" if emulated else "")
    )


def _attempts(client: SearchClient, request: capture.Request) -> list[capture.Attempt]:
    attempts = []
    try:
        for attempt in client.run(capture.attempts, request):
            attempts.append(attempt)
    except WorkerLost as lost:
        if lost.algorithm and request.draft and request.draft.exists():
            text = request.draft.read_text(encoding="utf-8")
            if text.startswith(capture.REFUSAL):
                attempts.append(capture.Attempt("raised", refusal=text.partition(": ")[2]))
            else:
                attempts.append(capture.Attempt("raised", text))
    if request.draft:  # The kernel may have damaged the worker, or its CUDA context.
        client.start_afresh()
    return attempts


def _header(failure: Failure, client: SearchClient) -> list[str]:
    facts, problem = client.environment, failure.item.problem
    line = (
        f"{client.settings.backend} {facts.get('version')} on {facts.get('device')}:"
        f" {failure.kind} in {problem.operation} {problem.direction} ({failure.row.algo})."
    )
    return [printable(line).replace("\\", "/")]  # In C, a backslash would continue the comment.


def _with_condition(text: str, variables: dict[str, str]) -> str:
    settings = " ".join(f"{name}={value}" for name, value in variables.items())
    return text.replace("\n", f" Run it with {settings}.\n", 1) if variables else text


def _run(text: str, client: SearchClient, variables: dict[str, str]) -> running.Run:
    if client.settings.backend not in cudnn_script.LIBRARIES:
        return running.run_python(text, variables)
    return running.run_c(text, Path(client.environment["library"]), variables)


def fails_alike(run: running.Run, failure: Failure, error: str) -> bool:
    if failure.kind in _WRONG_RESULTS:
        return run.status == WRONG_STATUS
    if failure.kind == HANG or run.status is None:
        return failure.kind == HANG and run.status is None
    if not error:
        return run.status < 0
    # A mistake in the script would exit 1 too, so the error must be the library's own.
    if status := re.match(r"(cudnn\w+) returned \w+ \((\d+)\)", error):
        return bool(re.search(rf"{status[1]}\(.* returned {status[2]}\b", run.output))
    if error.startswith("CUDA error"):
        return "cudaDeviceSynchronize() returned" in run.output
    words = set(re.findall(r"[^\W\d]{2,}", error))
    return run.status == 1 and words <= set(re.findall(r"[^\W\d]{2,}", run.output))
