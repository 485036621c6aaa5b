"""The steps that change only how tensors lie in memory."""

import dataclasses
from typing import Any, TypeVar

from nvlibs_test.backends.lowering.dialect import Dialect
from nvlibs_test.backends.lowering.step import Step, result_of
from nvlibs_test.core.arrays import Array, Shape
from nvlibs_test.core.backend import Kernel, Unsupported, check_shape
from nvlibs_test.core.emulation import LAYOUT, RANK, copy_as, lifted, view_as
from nvlibs_test.core.problem import Problem
from nvlibs_test.core.tensor import Tensor

P = TypeVar("P", bound=Problem)


def repack(problem: P, dialect: Dialect) -> Step[P]:
    """Serves any operation whose problem has the tensors of `dialect.layouts` as fields."""
    if not dialect.layouts:
        return Step(problem)
    require_no_vectors(problem, dialect)
    before = problem.tensors
    changes = {
        name: Tensor.build(tensor.shape, tensor.dtype, dialect.layouts[name], "output")
        for name, tensor in before.items()
        if dialect.layouts.get(name, tensor.layout) != tensor.layout
    }
    if not changes:
        return Step(problem)
    restated = _replaced(problem, changes)
    # A kernel that returns its result has no use for a buffer in the new layout.
    needed = restated.tensors if dialect.in_place else restated.operands
    moved = {name: tensor for name, tensor in needed.items() if tensor != before[name]}

    def wrap(kernel: Kernel, xp: Any) -> Kernel:
        def run(call: Any) -> Array:
            copies = {name: copy_as(getattr(call, name), tensor) for name, tensor in moved.items()}
            return result_of(kernel, dataclasses.replace(call, **copies), problem.result_name)

        return run

    return Step(restated, (LAYOUT,), wrap, copies=True)


def require_no_vectors(problem: Problem, dialect: Dialect) -> None:
    """NCHW_VECT_C is never converted. Only a kernel that works in place can take it."""
    for name, tensor in problem.tensors.items():
        if tensor.layout == "NCHW_VECT_C" and (name in dialect.layouts or not dialect.in_place):
            raise Unsupported(f"{dialect.library} has no NCHW_VECT_C")


def add_height(problem: P, tensors: dict[str, Tensor], geometry: dict[str, Shape]) -> Step[P]:
    """Gives `tensors` a leading spatial axis of size 1. `geometry` has that axis already."""
    taller = {name: lifted(tensor) for name, tensor in tensors.items()}
    restated = _replaced(problem, {**taller, **geometry})

    def wrap(kernel: Kernel, xp: Any) -> Kernel:
        def run(call: Any) -> Array | None:
            views = {
                name: view_as(getattr(call, name), tensor)
                for name, tensor in restated.tensors.items()
            }
            values: Array = kernel(dataclasses.replace(call, **views))
            if values is None:
                return None
            check_shape(values, restated.result.shape)
            return values[:, :, 0]

        return run

    return Step(restated, (RANK,), wrap)


def _replaced(problem: Any, changes: dict[str, Any]) -> Any:
    """Every problem is a dataclass, though its base class cannot say so."""
    return dataclasses.replace(problem, **changes)
