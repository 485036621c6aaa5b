"""A small item's buffers on a device, where each launch and each copy costs more than the work.

They lie in one allocation. One kernel restores the result and the workspace before a call, and one
looks for changes to the operands and the workspace's guards after it. A single copy then brings
that answer and the result to the host, which judges it.
"""

from typing import Any

import numpy as np

from nvlibs_test.checks.buffers import TensorBuffer, Workspace, workspace_canaries
from nvlibs_test.checks.call_buffers import CallBuffers
from nvlibs_test.checks.memory import HOST, Memory
from nvlibs_test.core.arrays import ALIGNMENT, Array, to_host
from nvlibs_test.core.problem import Problem
from nvlibs_test.numerics.passes import Pass

# Up to these, the host computes the reference and compares a result in a few milliseconds.
MAX_BYTES, MAX_MULTIPLY_ADDS = 1 << 20, 1 << 24
_THREADS, _MAX_BLOCKS, _BYTES_PER_THREAD = 256, 1024, 64

# `workspace` has `size` bytes, of which the first and the last `guard` hold `canaries`.
_SOURCE = r"""
typedef unsigned char byte;
#define EACH(i, count) \
  for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)

extern "C" __global__ void restore(byte *live, const byte *first, long long count,
                                   byte *workspace, long long size,
                                   const byte *canaries, long long guard) {
  EACH(i, count) live[i] = first[i];
  EACH(i, guard) workspace[i] = workspace[size - guard + i] = canaries[i];
  EACH(i, size - 2 * guard) workspace[guard + i] = 0xFF;
}

extern "C" __global__ void inspect(const byte *live, const byte *first, long long count,
                                   const byte *workspace, long long size,
                                   const byte *canaries, long long guard, byte *changed) {
  EACH(i, count) if (live[i] != first[i]) *changed = 1;
  EACH(i, guard) {
    if (workspace[i] != canaries[i] || workspace[size - guard + i] != canaries[i]) *changed = 1;
  }
}
"""


def fits_an_arena(problem: Problem) -> bool:
    nbytes = sum(tensor.nbytes for tensor in problem.tensors.values())
    return nbytes <= MAX_BYTES and problem.multiply_adds <= MAX_MULTIPLY_ADDS


class ArenaKernels:
    """The two kernels, for one device. `live`, `first` and `changed` are byte arrays on it."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self._module = memory.xp.RawModule(code=_SOURCE)
        self._restore, self._inspect = map(self._module.get_function, ("restore", "inspect"))
        self._canaries = memory.xp.asarray(workspace_canaries())

    def restore(self, live: Array, first: Array, workspace: Workspace) -> None:
        """Copies `first` to `live`, and does what `workspace.fill` does."""
        self._launch(self._restore, live, first, workspace)

    def inspect(self, live: Array, first: Array, workspace: Workspace, changed: Array) -> None:
        """Sets `changed[0]` if `live` is not `first`, or if a workspace guard has changed."""
        self._launch(self._inspect, live, first, workspace, changed)

    def _launch(
        self, kernel: Any, live: Array, first: Array, workspace: Workspace, *more: Array
    ) -> None:
        whole = workspace.whole
        blocks = min(_MAX_BLOCKS, 1 + max(live.size, whole.size) // (_THREADS * _BYTES_PER_THREAD))
        count, size, guard = map(np.int64, (live.size, whole.size, workspace.guard))
        arguments = (live, first, count, whole, size, self._canaries, guard, *more)
        kernel((blocks,), (_THREADS,), arguments)


class ArenaBuffers(CallBuffers):
    """The arena holds the operands, then the result, and last the byte that `inspect` sets."""

    def __init__(self, one: Pass, seed: int, kernels: ArenaKernels, reused: bool) -> None:
        self._kernels = kernels
        super().__init__(one, seed, kernels.memory, HOST, reused)

    def collect(self) -> Array:
        assert self._workspace
        live, split = self._live, self._result_start
        self._kernels.inspect(live[:split], self._first[:split], self._workspace, live[-1:])
        rest = to_host(live[split:])
        if rest[-1]:  # The slow checks say what has changed, and repair it.
            return super().collect()
        return self._result.collect(rest[:-ALIGNMENT])

    def _allocate(self, buffers: list[TensorBuffer]) -> None:
        # Each buffer's size is a multiple of the alignment.
        images = [buffer.first_bytes() for buffer in buffers]
        self._first = self._memory.xp.asarray(np.concatenate([*images, np.zeros(ALIGNMENT, "u1")]))
        self._live = self._first.copy()
        start = 0
        for buffer, image in zip(buffers, images):
            buffer.occupy(self._live[start : start + image.size])
            self._result_start, start = start, start + image.size

    def _reset(self, workspace: Workspace) -> None:
        split = self._result_start
        self._kernels.restore(self._live[split:], self._first[split:], workspace)
