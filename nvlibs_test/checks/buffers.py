"""Memory for a kernel, with a guard zone on each side and poison wherever it must not read.

An operand's guards and gaps hold NaN, so that a stray read shows in the result. Those of the
result and the workspace hold small numbers, since adding to a NaN would leave its bits unchanged.
Integers have no NaN, so all their guards hold random bytes.
"""

import functools

import numpy as np

from nvlibs_test.checks.memory import Memory, tensor_view
from nvlibs_test.checks.pages import GuardedPages, Placement
from nvlibs_test.core.arrays import (
    ALIGNMENT,
    Array,
    bits,
    from_vectors,
    module_of,
    to_host,
    to_vectors,
)
from nvlibs_test.core.element_types import (
    ELEMENT_TYPES,
    HALF,
    UINT8,
    DType,
    is_integer,
)
from nvlibs_test.core.row import CheckFailed
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.numerics.data import Distribution, fill

_NAN_BYTE = 0xFF  # Memory filled with this byte reads as NaN in every floating-point type.
# A guard spans one step along the outermost axis, within these bounds in bytes.
_MIN_GUARD, _MAX_GUARD = 4096, 1 << 20
_WORKSPACE_GUARD = 1 << 16
_COMPARED_AT_ONCE = 1 << 24


class TensorBuffer:
    """A tensor in the kernel's `memory`, and what it held at first in the `judge`'s memory.

    `array` is the tensor as it is stored. `original` is indexed N, C, spatial in every layout.
    Without a `distribution` it gives only the shape. With a `placement`, the buffer lies in
    `pages`, whose guards the processor watches.
    """

    def __init__(
        self,
        name: str,
        tensor: Tensor,
        distribution: Distribution | None,
        rng: np.random.Generator,
        *,
        is_result: bool,
        memory: Memory,
        judge: Memory,
        poison: float | None = None,
        placement: Placement | None = None,
    ) -> None:
        self._vectors = tensor.layout == "NCHW_VECT_C"
        skipped = (
            placement.misalignment(tensor, not is_result) if placement else tensor.misalignment
        )
        shape, tensor = tensor.shape, tensor.stored
        self._is_result = is_result
        self._name, self._tensor, self._memory, self._judge = name, tensor, memory, judge
        step = max(s for s, size in zip((1, *tensor.strides), (2, *tensor.shape)) if size > 1)
        guard = _aligned(min(max(step * tensor.dtype.itemsize, _MIN_GUARD), _MAX_GUARD))
        self._start = guard + skipped
        self._stop = self._start + tensor.nbytes

        image = np.empty(_aligned(self._stop) + guard, np.uint8)
        gapped = tensor.span > tensor.size
        guarded = [slice(None)] if gapped else [slice(self._start), slice(self._stop, None)]
        for zone in (image[span] for span in guarded):
            if is_result or is_integer(tensor.dtype):
                _fill_with_canaries(zone, tensor.dtype)
            elif poison is None:
                zone[...] = _NAN_BYTE
            else:
                zone.view(tensor.dtype)[...] = poison
        view = self._view(image)
        self._blank = distribution is None  # `restore` then fills the kernel's copy with poison.
        if distribution is not None and self._vectors:
            fill(plain := np.empty(shape, tensor.dtype), distribution, rng)
            view[...] = to_vectors(plain)
        elif distribution is not None:
            fill(view, distribution, rng)

        self._image = judge.xp.asarray(image)
        self.pages: GuardedPages | None = None
        if placement:
            inner = slice(self._start, self._stop)
            self.pages = GuardedPages(name, image.size, inner, placement, not is_result)
        self._live = self.pages.array if self.pages else memory.allocate(image.size)
        as_drawn = self._image is image and not self._vectors
        self.original = view if as_drawn else self._values(self._image)
        self.array = self._view(self._live)
        if not is_result:
            self.restore()

    def restore(self) -> None:
        if self._is_read_only:
            return
        whole = self._reachable()
        spans = [whole]
        if self._blank and self._tensor.span == self._tensor.size:
            spans = [slice(whole.start, self._start), slice(self._stop, whole.stop)]
        for span in spans:
            self._memory.write(self._live[span], self._image[span])
        if self._blank:
            bits(self.array).fill(ELEMENT_TYPES[self._tensor.dtype].poison)
        if self.pages:
            self.pages.close()

    def check_unchanged(self) -> None:
        """Checks that an operand is unchanged.

        A changed one is restored, so that the next algorithm is not blamed.
        """
        if self._is_read_only:
            return
        self._reachable()
        raw = self._read()
        if _same(raw, self._image):
            if self.pages:
                self.pages.close()
            return
        try:
            self._check_guards(raw)
            changed = to_host(bits(self._values(raw)) != bits(self.original))
            first = [int(i) for i in np.unravel_index(changed.argmax(), changed.shape)]
            raise CheckFailed(
                "operand_changed",
                f"the kernel changed {changed.sum()} elements of its operand {self._name},"
                f" first at {first}",
            )
        finally:
            self.restore()

    def collect(self) -> Array:
        """Checks the guards around the result, and returns the result in the judge's memory."""
        raw = self._read()
        self._check_guards(raw)
        return self._values(raw)

    @property
    def _is_read_only(self) -> bool:
        """Whether the processor has kept the kernel from changing any of it."""
        return not self._is_result and self.pages is not None and self.pages.is_closed

    def _reachable(self) -> slice:
        """The bytes that a kernel may have changed. Any pages among them are opened."""
        return self.pages.reachable() if self.pages else slice(0, self._image.size)

    def _read(self) -> Array:
        return self._live if self._judge is self._memory else to_host(self._live)

    def _view(self, raw: Array) -> Array:
        return tensor_view(raw, self._start, self._tensor)

    def _values(self, raw: Array) -> Array:
        return from_vectors(self._view(raw)) if self._vectors else self._view(raw)

    def _check_guards(self, raw: Array) -> None:
        start, stop, image, dtype = self._start, self._stop, self._image, self._tensor.dtype
        whole = self._reachable()
        for side, zone in (
            ("before", slice(whole.start, start)),
            ("after", slice(stop, whole.stop)),
        ):
            _check_zone(raw[zone], image[zone], dtype, side, self._name)
        if self._tensor.span > self._tensor.size:
            gaps = raw[start:stop].copy()
            bits(tensor_view(gaps, 0, self._tensor))[...] = bits(self.original)
            _check_zone(gaps, image[start:stop], dtype, "in the gaps of", self._name)


class Workspace:
    """Scratch bytes that start as NaN in every type."""

    def __init__(self, nbytes: int, memory: Memory, placement: Placement | None = None) -> None:
        self._memory = memory
        self.guard = guard = _WORKSPACE_GUARD if nbytes else 0
        inner, size = slice(guard, guard + nbytes), guard + nbytes + guard
        self.pages: GuardedPages | None = None
        if placement and nbytes:
            self.pages = GuardedPages("the workspace", size, inner, placement, is_operand=False)
        self.whole = self.pages.array if self.pages else memory.allocate(size)
        self.array = self.whole[inner]

    def fill(self) -> None:
        if not self.guard:
            return
        self.array.fill(_NAN_BYTE)
        for zone in (self.whole[: self.guard], self.whole[-self.guard :]):
            self._memory.write(zone, workspace_canaries())
        if self.pages:
            self.pages.close()

    def check_guards(self) -> None:
        if not self.guard:
            return
        whole = self.pages.reachable() if self.pages else slice(0, self.whole.size)
        before = to_host(self.whole[whole.start : self.guard])
        after = to_host(self.whole[self.whole.size - self.guard : whole.stop])
        canaries = workspace_canaries()
        _check_zone(before, canaries[whole.start :], UINT8, "before", "the workspace")
        _check_zone(after, canaries[: after.size], UINT8, "after", "the workspace")


def workspace_canaries() -> Array:
    """The bytes of each guard: small halves, which also read as small floats and doubles."""
    return _canaries(HALF)


def _aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


@functools.cache
def _canaries(dtype: DType) -> Array:
    # An integer guard avoids 0 and -1, because a stray store most often writes those.
    if is_integer(dtype):
        return np.random.default_rng(0).integers(1, 255, _WORKSPACE_GUARD, np.uint8)
    values = np.random.default_rng(0).uniform(2**-8, 2**-7, _WORKSPACE_GUARD // dtype.itemsize)
    return values.astype(dtype).view(np.uint8)


def _fill_with_canaries(zone: Array, dtype: DType) -> None:
    pattern = _canaries(dtype)
    for start in range(0, zone.size, pattern.size):
        zone[start : start + pattern.size] = pattern[: zone.size - start]


def _same(first: Array, second: Array) -> bool:
    """Whether two byte arrays are equal."""
    if first.size <= _WORKSPACE_GUARD and module_of(first) is np:
        return first.tobytes() == second.tobytes()
    # A device cannot load a word from a misaligned address.
    on_words = module_of(first) is np or first.data.ptr % 8 == second.data.ptr % 8 == 0
    if first.size % 8 == 0 and on_words:
        first, second = first.view(np.uint64), second.view(np.uint64)
    parts = (slice(i, i + _COMPARED_AT_ONCE) for i in range(0, first.size, _COMPARED_AT_ONCE))
    return all(bool((first[part] == second[part]).all()) for part in parts)


def _check_zone(found: Array, wanted: Array, dtype: DType, side: str, owner: str) -> None:
    if _same(found, wanted):
        return
    word = f"u{dtype.itemsize}"
    changed = np.flatnonzero(to_host(found.view(word) != wanted.view(word)))
    unit = "bytes" if dtype.itemsize == 1 else "elements"
    if side == "before":
        where = f"the nearest {found.size // dtype.itemsize - changed[-1]} before its start"
    elif side == "after":
        where = f"the nearest {changed[0] + 1} past its end"
    else:
        where = f"the first at offset {changed[0]}"
    raise CheckFailed(
        "stray_write", f"the kernel wrote {side} {owner}: {changed.size} {unit} changed, {where}"
    )
