"""Two causes of wrong values that lie in the arithmetic, and so strike at any shape."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nvlibs_test.checks.engine import CheckEngine
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.element_types import INT8, DType, is_integer
from nvlibs_test.core.item import Item
from nvlibs_test.core.settings import SETUP_SECONDS
from nvlibs_test.numerics.data import Distribution
from nvlibs_test.search.client import WRONG, Failure, SearchClient
from nvlibs_test.worker.process import WorkerLost

SATURATION = "pairs of products that saturate at 16 bits"
_INT16_MAX = 2**15 - 1
_SAFE_WEIGHT = 64  # Two products of this and any byte fit in 16 bits.
_MAX_PRECISION_LOSS = 0.25  # A distance. An error past this may as well be a stray value.


def cause_of(failure: Failure, client: SearchClient) -> str | None:
    """None for any other failure, which is then told from others by the traits that it needs."""
    row, problem = failure.row, failure.item.problem
    if failure.kind != WRONG or row.distance is None:
        return None
    weights = problem.operands.get("w")
    may_saturate = weights is not None and weights.dtype == INT8
    # A product that is wrong or missing would show on small integers too.
    is_imprecise = (row.check, row.exact) == ("rounding", "passed")
    is_imprecise &= row.distance <= _MAX_PRECISION_LOSS and not is_integer(problem.result.dtype)
    if not may_saturate and not is_imprecise:
        return None
    again = client.failure(failure.item, row.algo)
    if not again or (again.row.distance, again.row.wrong) != (row.distance, row.wrong):
        return None  # Arithmetic errs alike each time.
    if not may_saturate:
        return f"lost precision in {problem.result.dtype}"
    try:
        (is_cured,) = client.run(_passes_with_safe_weights, failure.item, row.algo)
    except WorkerLost:
        return None
    return SATURATION if is_cured else None


def _passes_with_safe_weights(engine: CheckEngine, item: Item, algo: str) -> Iterator[bool]:
    """Runs each pass on its own data, with the filter clipped wherever a pair could saturate."""
    try:
        (algorithm,) = engine.algorithms(dataclasses.replace(item, algo=algo))
        is_right, was_clipped = True, False
        for one in engine.judgement(item, algorithm).pending:
            buffers = engine.buffers(one)
            if _may_saturate(buffers.expected.arrays["x"], buffers.expected.arrays["w"]):
                fills = tuple((n, _Clipped(fill) if n == "w" else fill) for n, fill in one.data)
                buffers, was_clipped = engine.buffers(dataclasses.replace(one, data=fills)), True
            with engine.watch(algo, SETUP_SECONDS):
                kernel = engine.backend.prepare(one.problem, algorithm)
            call = buffers.new_call(algorithm.workspace_bytes)
            with engine.watch(algo, engine.timeout(one.problem)):
                kernel(call)
                engine.memory.synchronize()
            measure = buffers.expected.measure(buffers.collect(), one.bound)
            is_right &= measure.distance <= one.bound.tolerance or measure.overflows
    except Exception:  # Then the case has some other fault, and is shrunk as any other.
        is_right = was_clipped = False
    yield is_right and was_clipped


def _may_saturate(x: Array, w: Array) -> bool:
    largest = int(x.max()) + (128 if x.dtype == INT8 else 0)  # Kernels shift it to be unsigned.
    return 2 * largest * max(int(w.max()), -int(w.min())) > _INT16_MAX


@dataclass(frozen=True)
class _Clipped:
    plain: Distribution

    def draw(self, rng: np.random.Generator, count: int, dtype: DType) -> Array:
        return self.plain.draw(rng, count, dtype).clip(-_SAFE_WEIGHT, _SAFE_WEIGHT)
