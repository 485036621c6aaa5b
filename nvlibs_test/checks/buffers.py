"""Memory for a kernel, with a guard zone on each side and poison wherever it must not read.

An operand's guards and gaps hold NaN, so that a stray read shows in the result. Those of the
result and the workspace hold small numbers, since adding to a NaN would leave its bits unchanged.
Integers have no NaN, so all their guards hold random bytes.
"""

import functools
from collections.abc import Callable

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

_NAN_BYTE = 0xFF  # Memory filled with this byte reads as NaN in every floating-point type.
# A guard spans one step along the outermost axis, within these bounds in bytes.
_MIN_GUARD, _MAX_GUARD = 4096, 1 << 20
_WORKSPACE_GUARD = 1 << 16
_COMPARED_AT_ONCE = 1 << 24


class TensorBuffer:
    """A tensor in the kernel's `memory`, and what it held at first in the `judge`'s memory.

    `array` is the tensor as it is stored. `original` is indexed N, C, spatial in every layout.
    `fill` gives such an array its data, and without that `original` gives only the shape.
    `drawn_in` is the memory of the array that `fill` gets.

    The kernel's copy exists after `allocate` or `occupy`. With a `placement` it lies in `pages`,
    whose guards the processor watches.
    """

    def __init__(
        self,
        name: str,
        tensor: Tensor,
        fill: Callable[[Array], None] | None,
        *,
        is_result: bool,
        memory: Memory,
        judge: Memory,
        drawn_in: Memory,
        poison: float | None = None,
        placement: Placement | None = None,
    ) -> None:
        self._vectors = tensor.layout == "NCHW_VECT_C"
        skipped = (
            placement.misalignment(tensor, not is_result) if placement else tensor.misalignment
        )
        shape, tensor = tensor.shape, tensor.stored
        self._is_result, self._placement = is_result, placement
        self._name, self._tensor, self._memory, self._judge = name, tensor, memory, judge
        step = max(s for s, size in zip((1, *tensor.strides), (2, *tensor.shape)) if size > 1)
        guard = _aligned(min(max(step * tensor.dtype.itemsize, _MIN_GUARD), _MAX_GUARD))
        self._start = guard + skipped
        self._stop = self._start + tensor.nbytes

        image = drawn_in.xp.empty(_aligned(self._stop) + guard, np.uint8)
        gapped = tensor.span > tensor.size
        guarded = [slice(None)] if gapped else [slice(self._start), slice(self._stop, None)]
        for zone in (image[span] for span in guarded):
            if is_result or is_integer(tensor.dtype):
                _fill_with_canaries(zone, tensor.dtype)
            elif poison is None:
                zone.fill(_NAN_BYTE)
            else:
                word = bits(np.array([poison], tensor.dtype))
                zone.view(word.dtype).fill(word[0])
        view = self._view(image)
        self._blank = fill is None  # `restore` then fills the kernel's copy with poison.
        if fill and self._vectors:
            fill(plain := drawn_in.xp.empty(shape, tensor.dtype))
            view[...] = to_vectors(plain)
        elif fill:
            fill(view)

        self._image = judge.xp.asarray(image)
        self.pages: GuardedPages | None = None
        as_drawn = self._image is image and not self._vectors
        self.original = view if as_drawn else self._values(self._image)

    def allocate(self) -> None:
        """Makes the kernel's copy. That of a result is filled by `restore`."""
        size, inner = self._image.size, slice(self._start, self._stop)
        if self._placement:
            self.pages = GuardedPages(self._name, size, inner, self._placement, not self._is_result)
        self.occupy(self.pages.array if self.pages else self._memory.allocate(size))
        if not self._is_result:
            self.restore()

    def first_bytes(self) -> Array:
        """All that the kernel's copy holds before a call, guards included."""
        if self._blank:
            bits(self._view(self._image)).fill(ELEMENT_TYPES[self._tensor.dtype].poison)
        return self._image

    def occupy(self, live: Array) -> None:
        """Takes these bytes, which the caller fills, for the kernel's copy."""
        self._live, self.array = live, self._view(live)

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

    def collect(self, raw: Array | None = None) -> Array:
        """Checks the guards around the result, and returns the result in the judge's memory.

        `raw` is the kernel's copy, if the caller has brought it there already.
        """
        raw = self._read() if raw is None else raw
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
        # Closed pages reach further than any guard, and are quicker to close if they hold nothing.
        guard = _MIN_GUARD if placement else _WORKSPACE_GUARD
        self.guard = guard = guard if nbytes else 0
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
        for zone, canaries in self._guards().values():
            self._memory.write(zone, canaries)
        if self.pages:
            self.pages.close()

    def check_guards(self) -> None:
        if not self.guard:
            return
        for side, (zone, canaries) in self._guards().items():
            _check_zone(to_host(zone), canaries, UINT8, side, "the workspace")

    def _guards(self) -> dict[str, tuple[Array, Array]]:
        """By side, the part of the guard that a kernel can reach, and what that should hold."""
        reach = self.pages.reachable() if self.pages else slice(0, self.whole.size)
        after, canaries = (
            self.whole[self.whole.size - self.guard : reach.stop],
            workspace_canaries(),
        )
        return {
            "before": (self.whole[reach.start : self.guard], canaries[reach.start : self.guard]),
            "after": (after, canaries[: after.size]),
        }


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
    pattern = module_of(zone).asarray(_canaries(dtype))
    whole = zone.size - zone.size % pattern.size
    if whole:
        zone[:whole].reshape(-1, pattern.size)[...] = pattern
    zone[whole:] = pattern[: zone.size - whole]


def _same(first: Array, second: Array) -> bool:
    """Whether two byte arrays are equal."""
    if first.size <= _WORKSPACE_GUARD and module_of(first) is np:
        return first.tobytes() == second.tobytes()
    # A device cannot load a word from a misaligned address.
    on_words = module_of(first) is np or first.data.ptr % 8 == second.data.ptr % 8 == 0
    if first.size % 8 == 0 and on_words:
        first, second = first.view(np.uint64), second.view(np.uint64)
    same = True
    for start in range(0, first.size, _COMPARED_AT_ONCE):
        part = slice(start, start + _COMPARED_AT_ONCE)
        same = (first[part] == second[part]).all() & same
    return bool(same)  # Only this waits for a device.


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
