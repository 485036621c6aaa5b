"""Host memory whose guards the processor watches, so that even a discarded read shows.

While a kernel runs, the whole pages on each side of a tensor are inaccessible, and an operand's
own are read-only. A kernel that touches one is noted and then let through. It finds the same
poison there as in any other guard, so every other check still applies.
"""

import contextlib
import ctypes
import mmap
import os
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from nvlibs_test.checks.page_faults import FaultTrap
from nvlibs_test.core.arrays import ALIGNMENT, LANES, Array
from nvlibs_test.core.row import CheckFailed
from nvlibs_test.core.tensor import Tensor

Side: TypeAlias = Literal["start", "end"]

_PAGE = mmap.PAGESIZE
_CLOSED, _READ_ONLY, _OPEN = 0, mmap.PROT_READ, mmap.PROT_READ | mmap.PROT_WRITE
# Closed addresses beyond each guard, so that a wild access is named too. They take no memory.
_MARGIN = 1 << 20
_MAX_REUSED_BYTES, _MAX_IDLE_BYTES = 32 << 20, 128 << 20
_HUGE_PAGES_FROM = 4 << 20

_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = (ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)


@dataclass(frozen=True)
class Placement:
    """Where the buffers of one pass lie. The numbers are the back end's, in bytes."""

    flush: Side  # The side of each tensor that is nearest to a closed page.
    alignment: int = ALIGNMENT
    reads_past_end: int = 0

    def misalignment(self, tensor: Tensor, is_operand: bool) -> int:
        """How far past an aligned address the tensor starts. A case's own offset is kept."""
        if tensor.offset or self.flush == "start":
            return tensor.misalignment
        # The size of a vector in NCHW_VECT_C, and otherwise of an element.
        least = LANES if tensor.layout == "NCHW_VECT_C" else tensor.dtype.itemsize
        step = max(self.alignment, least)
        spare = self.reads_past_end if is_operand else 0
        return -(tensor.nbytes + spare) % ALIGNMENT // step * step


class GuardedPages:
    """`array` has `nbytes`, of which `inner` belong to the kernel and the rest are guards.

    The caller gives `array` its contents and then calls `close`. The pages stay closed until a
    kernel trespasses.
    """

    def __init__(
        self, owner: str, nbytes: int, inner: slice, placement: Placement, is_operand: bool
    ) -> None:
        self._owner, self._is_operand = owner, is_operand
        spare = placement.reads_past_end if is_operand else 0
        # The side that is flush comes within ALIGNMENT of a page boundary.
        if placement.flush == "start":
            anchor = inner.start // ALIGNMENT * ALIGNMENT
        else:
            anchor = _round_up(inner.stop + spare, ALIGNMENT)
        lead = _MARGIN + -anchor % _PAGE
        whole, self._base = _MAPPINGS.take(_PAGE + nbytes + spare)
        self.array = whole[lead : lead + nbytes]
        self._size = whole.size
        self._start, self._stop = (self._base + lead + at for at in (inner.start, inner.stop))
        self._own = range(self._start // _PAGE * _PAGE, _round_up(self._stop + spare, _PAGE))
        self._touched: set[tuple[int, int]] = set()
        self._opened: dict[range, int] = {}
        #: Whether every page is as `close` left it.
        self.is_closed = False
        #: The first forbidden write of this call, or else the first forbidden read.
        self.trespass: CheckFailed | None = None
        first = self._base + lead
        self._accessible = slice(max(0, self._own.start - first), self._own.stop - first)

    def close(self) -> None:
        if not self.is_closed:
            _protect(range(self._base, self._base + self._size), _CLOSED)
            _protect(self._own, _READ_ONLY if self._is_operand else _OPEN)
            self.is_closed = True
            self._touched.clear()
            self._opened.clear()

    def reachable(self) -> slice:
        """The part of `array` that the kernel may have changed, which can then be read."""
        if self.is_closed:
            return self._accessible
        if self._opened:  # A kernel has trespassed, which opened only some of the pages.
            _protect(range(self._base, self._base + self._size), _OPEN)
        return slice(0, self.array.size)

    def let_through(self, address: int) -> bool:
        """Notes a fault at `address` and opens its zone. False if that is not in these pages.

        The first fault makes the zone readable. One that then comes again is a write.
        """
        before = range(self._base, self._own.start)
        after = range(self._own.stop, self._base + self._size)
        zone = next((zone for zone in (before, self._own, after) if address in zone), None)
        if zone is None:
            return False
        access = (threading.get_ident(), address)
        is_write = zone is self._own or access in self._touched
        self._touched.add(access)
        self._opened[zone] = self._opened.get(zone, _CLOSED) | (_OPEN if is_write else _READ_ONLY)
        _protect(zone, self._opened[zone])
        self.is_closed = False
        if self.trespass is None or (is_write and self.trespass.fields["check"] == "stray_read"):
            self.trespass = self._describe(address, is_write)
        return True

    def _describe(self, address: int, is_write: bool) -> CheckFailed:
        if self._start <= address < self._stop:
            return CheckFailed(
                "operand_changed",
                f"the kernel wrote to its operand {self._owner}, first at byte"
                f" {address - self._start}",
            )
        if address < self._start:
            where = f"before {self._owner}, at byte {self._start - address} before its start"
        else:
            where = f"after {self._owner}, at byte {address - self._stop + 1} past its end"
        if is_write:
            return CheckFailed("stray_write", f"the kernel wrote {where}")
        return CheckFailed("stray_read", f"the kernel read {where}")


@contextlib.contextmanager
def watching(pages: list[GuardedPages]) -> Iterator[None]:
    """Inside the block, a fault in any of `pages` is noted there and does not end the process."""
    for one in pages:
        one.trespass = None
    _watched[:] = pages
    try:
        with _TRAP:
            yield
    finally:
        _watched.clear()


class _Mappings:
    """Hands out mappings, and keeps those that are no longer used, since new pages are slow."""

    def __init__(self) -> None:
        self._idle: dict[int, list[tuple[mmap.mmap, int]]] = {}
        self._idle_bytes = 0

    def take(self, nbytes: int) -> tuple[Array, int]:
        """An open array of at least `nbytes` and two margins, and its address.

        Its memory is reused once no view of it is left.
        """
        is_reused = nbytes <= _MAX_REUSED_BYTES
        size = 1 << (nbytes - 1).bit_length() if is_reused else _round_up(nbytes, _PAGE)
        if idle := self._idle.get(size):
            mapping, address = idle.pop()
            self._idle_bytes -= size
        else:
            mapping = _map(size + 2 * _MARGIN)
            address = np.frombuffer(mapping, np.uint8).ctypes.data
        whole = np.frombuffer(mapping, np.uint8)
        if is_reused:
            weakref.finalize(whole, self._keep, mapping, address, size).atexit = False
        return whole, address

    def _keep(self, mapping: mmap.mmap, address: int, size: int) -> None:
        if self._idle_bytes + size <= _MAX_IDLE_BYTES:
            _protect(range(address, address + len(mapping)), _OPEN)
            self._idle.setdefault(size, []).append((mapping, address))
            self._idle_bytes += size


def _map(nbytes: int) -> mmap.mmap:
    try:
        mapping = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"cannot map {nbytes} bytes: {error.strerror}") from None
    # Huge pages make a large array quick to fill, and a small one slow to protect.
    is_large = nbytes >= _HUGE_PAGES_FROM + 2 * _MARGIN
    with contextlib.suppress(OSError):
        mapping.madvise(mmap.MADV_HUGEPAGE if is_large else mmap.MADV_NOHUGEPAGE)
    return mapping


def _protect(addresses: range, access: int) -> None:
    if _mprotect(addresses.start, len(addresses), access):
        raise MemoryError(f"cannot protect pages: {os.strerror(ctypes.get_errno())}")


def _round_up(nbytes: int, step: int) -> int:
    return -(-nbytes // step) * step


_MAPPINGS = _Mappings()
_watched: list[GuardedPages] = []
_TRAP = FaultTrap(lambda address: any(pages.let_through(address) for pages in _watched))
