"""Two causes of wrong values that lie in the arithmetic, and so strike at any shape."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from nvlibs_test.checks.call_buffers import CallBuffers
from nvlibs_test.checks.engine import CheckEngine
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import Algorithm
from nvlibs_test.core.element_types import INT8, DType, is_integer
from nvlibs_test.core.item import Item
from nvlibs_test.core.settings import SETUP_SECONDS
from nvlibs_test.numerics.data import Distribution, Piecewise
from nvlibs_test.numerics.passes import Pass
from nvlibs_test.search.client import WRONG, Failure, SearchClient
from nvlibs_test.worker.process import WorkerLost

_Test: TypeAlias = Callable[[CheckEngine, Algorithm, list[Pass]], bool]

SATURATION = "pairs of products that saturate at 16 bits"
_INT16_MAX = 2**15 - 1
_SAFE_WEIGHT = 64  # Two products of this and any byte fit in 16 bits.
# The norm of the errors over that of the result. More than this may as well be stray values.
_MAX_PRECISION_LOSS = 0.25


def cause_of(failure: Failure, client: SearchClient) -> str | None:
    """None for any other failure, which is then told from others by the traits that it needs."""
    row, problem = failure.row, failure.item.problem
    if failure.kind != WRONG or row.distance is None:
        return None
    weights = problem.operands.get("w")
    if weights is not None and weights.dtype == INT8:
        cause, test = SATURATION, _passes_with_safe_weights
    elif (row.check, row.exact) == ("rounding", "passed") and not is_integer(problem.result.dtype):
        # A product that is wrong or missing would show on small integers too.
        cause, test = f"lost precision in {problem.result.dtype}", _errs_a_little
    else:
        return None
    again = client.failure(failure.item, row.algo)
    if not again or (again.row.distance, again.row.wrong) != (row.distance, row.wrong):
        return None  # Arithmetic errs alike each time.
    try:
        (holds,) = client.run(_holds, test, failure.item, row.algo)
    except WorkerLost:
        return None
    return cause if holds else None


def _holds(engine: CheckEngine, test: _Test, item: Item, algo: str) -> Iterator[bool]:
    """The task for the worker."""
    try:
        (algorithm,) = engine.algorithms(dataclasses.replace(item, algo=algo))
        holds = test(engine, algorithm, engine.judgement(item, algorithm).pending)
    except Exception:  # Then the case has some other fault, and is shrunk as any other.
        holds = False
    yield holds


def _errs_a_little(engine: CheckEngine, algorithm: Algorithm, passes: list[Pass]) -> bool:
    buffers = engine.buffers(passes[0])
    result = _result(engine, algorithm, passes[0], buffers)
    return buffers.expected.residual(result, passes[0].bound).relative_error <= _MAX_PRECISION_LOSS


def _passes_with_safe_weights(
    engine: CheckEngine, algorithm: Algorithm, passes: list[Pass]
) -> bool:
    """Runs each pass on its own data, with the filter clipped wherever a pair could saturate."""
    was_clipped = False
    for one in passes:
        buffers = engine.buffers(one)
        if _may_saturate(buffers.expected.arrays["x"], buffers.expected.arrays["w"]):
            fills = tuple(
                (name, _clipped(fill) if name == "w" else fill) for name, fill in one.data
            )
            buffers, was_clipped = engine.buffers(dataclasses.replace(one, data=fills)), True
        measure = buffers.expected.measure(_result(engine, algorithm, one, buffers), one.bound)
        if not (measure.distance <= one.bound.tolerance or measure.overflows):
            return False
    return was_clipped


def _result(engine: CheckEngine, algorithm: Algorithm, one: Pass, buffers: CallBuffers) -> Array:
    with engine.watch(algorithm.name, SETUP_SECONDS):
        kernel = engine.backend.prepare(one.problem, algorithm)
    call = buffers.new_call(algorithm.workspace_bytes)
    with engine.watch(algorithm.name, engine.timeout(one.problem)):
        kernel(call)
        engine.memory.synchronize()
    return buffers.collect()


def _clipped(fill: Distribution) -> Distribution:
    if isinstance(fill, Piecewise):
        return Piecewise(tuple((box, _Clipped(piece)) for box, piece in fill.pieces))
    return _Clipped(fill)


def _may_saturate(x: Array, w: Array) -> bool:
    largest = int(x.max()) + (128 if x.dtype == INT8 else 0)  # Kernels shift it to be unsigned.
    return 2 * largest * max(int(w.max()), -int(w.min())) > _INT16_MAX


@dataclass(frozen=True)
class _Clipped:
    plain: Distribution

    def draw(self, rng: np.random.Generator, count: int, dtype: DType) -> Array:
        return self.plain.draw(rng, count, dtype).clip(-_SAFE_WEIGHT, _SAFE_WEIGHT)
