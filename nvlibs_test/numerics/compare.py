"""Compares results with the expected values of one pass."""

import time
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from nvlibs_test.core.arrays import Array, Box, assign, module_of
from nvlibs_test.core.element_types import DType, is_fp8
from nvlibs_test.numerics.fp8 import unrounded
from nvlibs_test.numerics.passes import Block, Bound, Pass
from nvlibs_test.numerics.residual import Residual
from nvlibs_test.numerics.rounding_bias import FEWEST_ELEMENTS, Lean

# The expected values of a larger result are computed afresh for each run, block by block.
MAX_KEPT_ELEMENTS = {"host": 1 << 24, "device": 1 << 27}
# Elements compared at once: few on the host, to stay in cache; many on a device, to save launches.
_COMPARED_AT_ONCE = {"host": 1 << 15, "device": 1 << 27}
_DEVICE_SHAPES_PER_LEAN = 7


class Measure(NamedTuple):
    distance: float  # The largest distance, or NaN if any distance is NaN.
    overflows: bool
    peak: float = 0.0  # The largest expected magnitude.


class ExpectedResult:
    """What a pass expects, given `arrays`: the first contents of each tensor, by name.

    `reused` says that more than one result will be compared, so the expected values are kept.
    """

    def __init__(
        self, one: Pass, arrays: Mapping[str, Array], rng: np.random.Generator, reused: bool
    ) -> None:
        self._pass, self.arrays, self._rng = one, arrays, rng
        place = "host" if module_of(arrays[one.problem.result_name]) is np else "device"
        self._keep = reused and one.problem.result.size <= MAX_KEPT_ELEMENTS[place]
        self._at_once = _COMPARED_AT_ONCE[place]
        self._kept: list[Block] | None = None
        self._peak: float | None = None
        self._rejected: set[tuple[Bound, float]] = set()
        self._last_block: Block | None = None
        self.reference_seconds = 0.0

    def measure(self, result: Array, bound: Bound, constants: Collection[float] = ()) -> Measure:
        """Also tries a result filled with each of `constants`, for `rejects` to answer."""
        if not self._keep and self._confirmed(result):
            self._rejected |= {(bound, c) for c in constants if bool((result != c).any())}
            return Measure(0.0, overflows=False)
        xp = module_of(result)
        worst = peak = 0.0
        with np.errstate(all="ignore"):
            for block in (part for whole in self._blocks() for part in whole.pieces(self._at_once)):
                worst = xp.maximum(worst, _compare(result, block, bound)[1].max())
                for constant in constants:
                    if self.rejects(bound, constant):
                        continue
                    if not _meets(constant, result.dtype, block, bound):
                        self._rejected.add((bound, constant))
                if self._peak is None:
                    sizes = block.values if block.magnitudes is None else block.magnitudes
                    peak = xp.maximum(peak, xp.maximum(sizes.max(), -sizes.min()))
        if self._peak is None:
            self._peak = float(peak)
        return Measure(float(worst), bound.overflows(self._peak), self._peak)

    def rejects(self, bound: Bound, constant: float) -> bool:
        """Whether `measure` has found that a result filled with `constant` would miss `bound`."""
        return (bound, constant) in self._rejected

    def lean(self, result: Array) -> Lean | None:
        """To which side the errors fall, after `measure`. None if this result is not sampled."""
        if self._last_block is None or result.size < FEWEST_ELEMENTS:
            return None
        if is_fp8(result.dtype):  # Each element's rounding was checked, and saturation would lean.
            return None
        # On a device it takes two copies to the host, so only some shapes get it.
        if module_of(result) is not np and sum(result.shape) % _DEVICE_SHAPES_PER_LEAN:
            return None
        return Lean.of(result, self._last_block)

    def residual(self, result: Array, bound: Bound) -> Residual:
        residual = Residual(unit=self._peak or 1.0)
        with np.errstate(all="ignore"):
            for block in self._blocks():
                residual.add(result[block.box], _compare(result, block, bound)[0])
        return residual

    def compared(self, result: Array, bound: Bound) -> Iterator[tuple[Box, Array, Array]]:
        """Each block's box, its expected values, and the result's distances from them."""
        for block in self._blocks():
            yield block.box, *_compare(result, block, bound)

    def _confirmed(self, result: Array) -> bool:
        if not self._pass.confirms:
            return False
        start = time.perf_counter()
        confirmed = self._pass.confirms(self._pass.problem, self.arrays, result, self._rng)
        self.reference_seconds += time.perf_counter() - start
        return confirmed

    def _blocks(self) -> Iterator[Block]:
        if self._keep and self._kept is None:
            self._kept = list(self._compute())
        return self._compute() if self._kept is None else iter(self._kept)

    def _compute(self) -> Iterator[Block]:
        start = time.perf_counter()
        for block in self._pass.expected(self._pass.problem, self.arrays):
            self.reference_seconds += time.perf_counter() - start
            self._last_block = block
            yield block
            start = time.perf_counter()


def _compare(result: Array, block: Block, bound: Bound) -> tuple[Array, Array]:
    """The expected values of a block, and the result's distances from them."""
    part = result[block.box]
    # Copy in the block's own memory order, so that the arithmetic below reads sequentially.
    found = assign(module_of(part).empty_like(block.values), part)
    return _distances(found, result.dtype, block, bound)


def _meets(constant: float, dtype: DType, block: Block, bound: Bound) -> bool:
    found = module_of(block.values).full_like(block.values, constant)
    return float(_distances(found, dtype, block, bound)[1].max()) <= bound.tolerance


def _distances(found: Array, dtype: DType, block: Block, bound: Bound) -> tuple[Array, Array]:
    """`dtype` is the type that the result was stored in."""
    if block.nearest:
        block = block._replace(values=block.nearest(found))
    if is_fp8(dtype):
        found = unrounded(found, block.values, dtype)
    return block.values, bound.distances(found, block)
