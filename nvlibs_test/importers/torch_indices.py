"""Tells whether a model wants the indices of a max pooling. PyTorch's kernels always make them."""

import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from nvlibs_test.importers.findings import Entry
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.pool_indices.problem import PoolIndicesProblem


@dataclass
class Indices:
    wanted: bool

    def add_to(self, entry: Entry) -> None:
        """Extends the entry of the forward pooling, once the calls after it have been seen."""
        if self.wanted:
            (pool,) = entry.problems
            assert isinstance(pool, PoolProblem | AdaptivePoolProblem)
            entry.problems = [PoolIndicesProblem.build(pool)]


class IndicesWatcher:
    """Indices are wanted if `return_indices` asks for them, or if a later call reads them."""

    def __init__(self) -> None:
        from torch.utils.weak import WeakIdKeyDictionary

        self._indices = WeakIdKeyDictionary()  # By tensor. It keeps no tensor alive.

    def watch(self, tensor: Any) -> Indices:
        """`tensor` is the second result of the pooling that is running."""
        indices = self._indices[tensor] = Indices(_caller_returns_indices())
        return indices

    def see(self, op: Any, arguments: Iterable[Any], returned: Any) -> None:
        """Takes note of a call that has been made."""
        import torch

        # The pooling's own gradient reads them whether or not the model does.
        if not self._indices or torch._C._current_graph_task_id() != -1:
            return
        for value in arguments:
            for operand in value if isinstance(value, list | tuple) else [value]:
                if not (isinstance(operand, torch.Tensor) and operand in self._indices):
                    continue
                # A 1-D pooling takes a view of them even if it then drops it.
                if op.is_view and isinstance(returned, torch.Tensor):
                    self._indices[returned] = self._indices[operand]
                else:
                    self._indices[operand].wanted = True


def _caller_returns_indices() -> bool:
    """`return_indices` reaches no operator: it only chooses a function of torch.nn.functional.

    A TorchFunctionMode would see it, but would also turn off the fast paths of attention layers.
    """
    names = [
        frame.f_code.co_name
        for frame, _ in traceback.walk_stack(None)
        if frame.f_globals.get("__name__") == "torch.nn.functional"
    ]
    # The outermost, since the adaptive function without indices calls the one with them.
    return bool(names) and names[-1].endswith("_with_indices")
