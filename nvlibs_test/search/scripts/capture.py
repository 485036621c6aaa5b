"""The worker's part: calls a kernel under a recorder until it fails, and writes the script."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nvlibs_test.backends.adapter import AdapterBackend
from nvlibs_test.checks.call_buffers import CallBuffers
from nvlibs_test.checks.engine import CheckEngine
from nvlibs_test.checks.memory import HOST
from nvlibs_test.core.arrays import Array, convert
from nvlibs_test.core.backend import Algorithm, Unsupported
from nvlibs_test.core.element_types import DOUBLE
from nvlibs_test.core.item import Item
from nvlibs_test.core.row import CheckFailed
from nvlibs_test.core.settings import SETUP_SECONDS
from nvlibs_test.numerics.passes import Pass
from nvlibs_test.search.scripts import cudnn_script, python_script
from nvlibs_test.search.scripts.expectation import expectation
from nvlibs_test.search.scripts.formulas import by_formula
from nvlibs_test.search.scripts.recording import CannotScript, Recording, Subject

_MAX_RESULT = 1 << 18  # Elements. Working out the allowed errors compares a result many times.
# Of all operands together. Up to the first, printed data reads better than a formula.
_FEW_ELEMENTS, _MAX_PRINTED = 100, 600
REFUSAL = "cannot script: "  # Starts a draft that holds a reason in place of a script.


@dataclasses.dataclass(frozen=True)
class Request:
    item: Item
    algo: str
    header: list[str]
    seed: int
    timeout: float
    # For a call that may take the worker down. Before each call, the script so far goes there.
    draft: Path | None = None


@dataclasses.dataclass(frozen=True)
class Attempt:
    """What came of one call: "right", "wrong" or "raised", and its script or why it has none."""

    outcome: str
    script: str = ""
    refusal: str = ""
    error: str = ""


def restated(engine: CheckEngine, item: Item, algo: str) -> Iterator[Item]:
    """The item as the library gets it, without what the adapter emulates."""
    backend = engine.backend
    assert isinstance(backend, AdapterBackend)
    problem = backend.lowered(item.problem, _algorithm(engine, item, algo)).problem
    yield dataclasses.replace(item, problem=problem)


def attempts(engine: CheckEngine, request: Request) -> Iterator[Attempt]:
    """One for each pass and each way to state its data, with the shortest data first."""
    item = request.item
    if item.problem.result.size > _MAX_RESULT:
        yield Attempt("wrong", refusal=f"the result has over {_MAX_RESULT} elements")
        return
    try:
        algorithm = _algorithm(engine, item, request.algo)
    except Unsupported as refusal:
        yield Attempt("wrong", refusal=str(refusal))
        return
    judged = algorithm
    if algorithm.wider:  # The library hides its engine, and a repair may choose any other.
        judged = dataclasses.replace(algorithm, numerics=algorithm.wider[-1], wider=())
    is_c = engine.settings.backend in cudnn_script.LIBRARIES
    elements = sum(tensor.size for tensor in item.problem.operands.values())
    for one in sorted(engine.judgement(item, judged).pending, key=lambda p: p.name != "exact"):
        formula = None if is_c else by_formula(one, request.seed * len(one.data))
        choices = [formula] if formula else []
        if not formula or elements <= _MAX_PRINTED:
            choices.insert(0 if elements <= _FEW_ELEMENTS else 1, (one, {}))
        for choice in choices:
            yield _attempt(engine, request, algorithm, *choice)


def _algorithm(engine: CheckEngine, item: Item, algo: str) -> Algorithm:
    for algorithm in engine.algorithms(dataclasses.replace(item, algo=algo)):
        if algorithm.name == algo:
            return algorithm
    raise Unsupported(f"{algo} is not offered for the problem as the library gets it")


def _attempt(
    engine: CheckEngine, request: Request, algorithm: Algorithm, one: Pass, formulas: dict[str, str]
) -> Attempt:
    buffers = CallBuffers(one, request.seed, engine.memory, HOST, reused=True)
    subject = Subject(one, algorithm.name, buffers.new_call(algorithm.workspace_bytes), formulas)
    with contextlib.closing(_recording(engine)) as recording:

        def save_draft() -> None:
            if request.draft:
                early = _written(recording, request, "raised")
                request.draft.write_text(early.script or REFUSAL + early.refusal, encoding="utf-8")

        recording.start(subject, save_draft)
        try:
            with engine.watch(algorithm.name, SETUP_SECONDS):
                kernel = recording.backend.library_kernel(one.problem, algorithm)
            with engine.watch(algorithm.name, request.timeout):
                result: Array | None = kernel(subject.call)
                engine.memory.synchronize()
        except Unsupported as refusal:
            return Attempt("right", refusal=str(refusal))
        except Exception as error:
            attempt = _written(recording, request, "raised")
            return dataclasses.replace(attempt, error=str(error))
        shape = one.problem.result.shape
        try:
            found = buffers.collect() if result is None else result
        except CheckFailed as failure:
            return Attempt("wrong", refusal=f"a script does not show that {failure}")
        has_shape = found.shape == shape
        found = convert(found, DOUBLE) if has_shape else np.full(shape, np.nan)
        if buffers.expected.measure(found, one.bound).overflows:
            return Attempt("right", refusal="an honest kernel may overflow on its data")
        wanted = expectation(buffers.expected, one.bound, found)
        outcome = "wrong" if wanted.any_wrong or not has_shape else "right"
        try:
            return Attempt(outcome, recording.script(request.header, result, wanted))
        except CannotScript as refusal:
            return Attempt(outcome, refusal=str(refusal))


def _written(recording: Recording, request: Request, outcome: str) -> Attempt:
    """With the script that ends at the call that is running, or that raised."""
    try:
        return Attempt(outcome, recording.script(request.header, None, None))
    except CannotScript as refusal:
        return Attempt(outcome, refusal=str(refusal))


def _recording(engine: CheckEngine) -> Recording:
    if engine.settings.backend in cudnn_script.LIBRARIES:
        return cudnn_script.CudnnRecording(engine.settings)
    return python_script.PythonRecording(engine.settings)
