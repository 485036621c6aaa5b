"""Random numbers that are a hash of their index, so that NumPy and CuPy give the same bits."""

import hashlib
from typing import Any

import numpy as np

from nvlibs_test.core.arrays import Array

# SplitMix64: the step between counters, and each round's shift and multiplier.
_STEP = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = ((30, np.uint64(0xBF58476D1CE4E5B9)), (27, np.uint64(0x94D049BB133111EB)))
_LAST_SHIFT = 31


def splitmix64(xp: Any, seed: int, start: int, stop: int) -> Array:
    """The outputs from `start` to `stop` of the generator with that seed."""
    words = xp.arange(start + 1, stop + 1, dtype=np.int64).view(np.uint64)
    words *= _STEP
    words += np.uint64(seed)
    for shift, multiplier in _ROUNDS:
        words ^= words >> np.uint64(shift)
        words *= multiplier
    words ^= words >> np.uint64(_LAST_SHIFT)
    return words


class CounterGenerator:
    """Has the methods of NumPy's generator that the distributions use.

    It serves one run of a tensor's elements, from index `first`. Each call reads a stream of its
    own from that index on, so the values do not depend on how the tensor is cut into runs.
    """

    def __init__(self, xp: Any, key: str, first: int) -> None:
        self._xp, self._key, self._first = xp, key, first
        self._streams = 0

    def signed(self, count: int, width: int) -> Array:
        """Random signed integers of `width` bytes each."""
        self._streams += 1
        digest = hashlib.sha256(f"{self._key} {self._streams}".encode()).digest()
        per_word = 8 // width
        start, skipped = divmod(self._first, per_word)
        stop = -(-(self._first + count) // per_word)
        words = splitmix64(self._xp, int.from_bytes(digest[:8], "little"), start, stop)
        return words.view(f"i{width}")[skipped : skipped + count]

    def random(self, count: int) -> Array:
        return self.signed(count, 4).view(np.uint32).astype(np.float64) * 2.0**-32

    def integers(self, lower: int, upper: int, count: int, dtype: Any, endpoint: bool) -> Array:
        fractions = self.signed(count, 4).view(np.uint32).astype(np.uint64)
        steps = fractions * np.uint64(upper - lower + endpoint) >> np.uint64(32)
        return (steps.view(np.int64) + lower).astype(dtype)
