"""All the guarded buffers of one pass, ready for any number of calls."""

from typing import Any

from nvlibs_test.checks.buffers import TensorBuffer, Workspace
from nvlibs_test.checks.memory import Memory
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.row import CheckFailed
from nvlibs_test.numerics.compare import ExpectedResult
from nvlibs_test.numerics.data import generator
from nvlibs_test.numerics.passes import Pass
from nvlibs_test.ops.registry import operation_of


class CallBuffers:
    """The tensors lie in the kernel's `memory`. Their first contents, and `expected`, which is
    computed from those, lie in the `judge`'s.

    `reused` says that more than one call will be made.
    """

    def __init__(self, one: Pass, seed: int, memory: Memory, judge: Memory, reused: bool) -> None:
        self._problem, self._memory = one.problem, memory
        tensors, data = one.problem.tensors, dict(one.data)
        rng = generator(seed, (tensor.shape for tensor in tensors.values()))
        self._buffers = {
            name: TensorBuffer(
                name,
                tensor,
                data.get(name),
                rng,
                is_result=name == one.problem.result_name,
                memory=memory,
                judge=judge,
                poison=one.poison,
            )
            for name, tensor in tensors.items()
        }
        *self._operands, self._result = self._buffers.values()
        self._workspace: Workspace | None = None
        originals = {name: buffer.original for name, buffer in self._buffers.items()}
        self.expected = ExpectedResult(one, originals, rng, reused)

    def new_call(self, workspace_bytes: int) -> Any:
        """A call whose result and workspace are freshly poisoned."""
        self._result.restore()
        self._workspace = None  # Free the last workspace before allocating the next.
        self._workspace = Workspace(workspace_bytes, self._memory)
        # New views each time, since a kernel can reshape the ones that it is given.
        arrays = {name: buffer.array.view() for name, buffer in self._buffers.items()}
        make_call = operation_of(self._problem).call_type
        return make_call(self._problem, **arrays, workspace=self._workspace.array)

    def restore_result(self) -> None:
        """Readies the last call to be made again, with its workspace as it was left."""
        self._result.restore()

    def collect(self) -> Array:
        """The result of the last call, or CheckFailed if anything else in memory changed."""
        failures = []
        # Check every operand even after a failure, because checking also repairs it.
        for operand in self._operands:
            try:
                operand.check_unchanged()
            except CheckFailed as failure:
                failures.append(failure)
        if failures:
            raise failures[0]
        if self._workspace:
            self._workspace.check_guards()
        return self._result.collect()

    def repair(self) -> None:
        """Restores the operands after a call that did not finish."""
        for operand in self._operands:
            operand.restore()
