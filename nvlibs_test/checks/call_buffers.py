"""All the guarded buffers of one pass, ready for any number of calls."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from nvlibs_test.checks.buffers import TensorBuffer, Workspace
from nvlibs_test.checks.memory import HOST, Memory
from nvlibs_test.checks.pages import GuardedPages, Placement, watching
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.row import CheckFailed
from nvlibs_test.numerics.compare import ExpectedResult
from nvlibs_test.numerics.data import fill, generator
from nvlibs_test.numerics.large_data import fill_by_index, is_elementwise, is_large
from nvlibs_test.numerics.passes import Pass
from nvlibs_test.ops.registry import operation_of


class CallBuffers:
    """The tensors lie in the kernel's `memory`. Their first contents, and `expected`, which is
    computed from those, lie in the `judge`'s.

    `reused` says that more than one call will be made. With a `placement`, every call has to be
    made inside `watched`.
    """

    def __init__(
        self,
        one: Pass,
        seed: int,
        memory: Memory,
        judge: Memory,
        reused: bool,
        placement: Placement | None = None,
    ) -> None:
        self._problem, self._memory, self._placement = one.problem, memory, placement
        tensors, data = one.problem.tensors, dict(one.data)
        shapes = [tensor.shape for tensor in tensors.values()]
        rng, large = generator(seed, shapes), is_large(one.problem)
        self._buffers: dict[str, TensorBuffer] = {}
        for name, tensor in tensors.items():
            draw: Callable[[Array], None] | None = None
            drawn_in = judge if large else HOST
            if name in data and large and is_elementwise(data[name]):
                key = f"{seed} {shapes} {name}"
                draw = functools.partial(fill_by_index, distribution=data[name], key=key)
            elif name in data:
                draw, drawn_in = functools.partial(fill, distribution=data[name], rng=rng), HOST
            self._buffers[name] = TensorBuffer(
                name,
                tensor,
                draw,
                is_result=name == one.problem.result_name,
                memory=memory,
                judge=judge,
                drawn_in=drawn_in,
                poison=one.poison,
                placement=placement,
            )
        self._allocate(list(self._buffers.values()))
        *self._operands, self._result = self._buffers.values()
        self._workspace: Workspace | None = None
        originals = {name: buffer.original for name, buffer in self._buffers.items()}
        self.expected = ExpectedResult(one, originals, rng, reused)

    def new_call(self, workspace_bytes: int) -> Any:
        """A call whose result and workspace are freshly poisoned."""
        if not (self._workspace and self._workspace.array.size == workspace_bytes):
            self._workspace = None  # Free the last workspace before allocating the next.
            self._workspace = Workspace(workspace_bytes, self._memory, self._placement)
        self._reset(self._workspace)
        # New views each time, since a kernel can reshape the ones that it is given.
        arrays = {name: buffer.array.view() for name, buffer in self._buffers.items()}
        make_call = operation_of(self._problem).call_type
        return make_call(self._problem, **arrays, workspace=self._workspace.array.view())

    def watched(self) -> contextlib.AbstractContextManager[None]:
        """Lets the kernel go on after it has touched a closed page."""
        return watching(self._pages()) if self._placement else contextlib.nullcontext()

    def trespass(self) -> CheckFailed | None:
        """The last call's access to a closed page. A write comes before a read."""
        found = [pages.trespass for pages in self._pages() if pages.trespass]
        return min(found, key=lambda t: t.fields["check"] == "stray_read", default=None)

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

    def _allocate(self, buffers: list[TensorBuffer]) -> None:
        for buffer in buffers:
            buffer.allocate()

    def _reset(self, workspace: Workspace) -> None:
        self._result.restore()
        workspace.fill()

    def _pages(self) -> list[GuardedPages]:
        holders = (*self._buffers.values(), self._workspace)
        return [holder.pages for holder in holders if holder and holder.pages]
