"""Cases for a kernel that declares less than the default alignment."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping

from nvlibs_test.core.arrays import ALIGNMENT
from nvlibs_test.core.item import Item
from nvlibs_test.core.problem import Problem
from nvlibs_test.fitted.layer import Layer
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem

_OFFSETS = (1, 2, 4, 8, 16, 32, 64)


def offset_items(
    layers: Iterable[Layer], direction: str, takes: Callable[[Problem], bool]
) -> Iterator[Item]:
    """Each layer with one tensor, or all, at the least offset that the kernel takes."""
    for layer, names in zip(layers, itertools.cycle(("x", "w", "y", "xwy"))):
        moved = (
            with_offsets(layer.problem(direction), dict.fromkeys(names, offset))
            for offset in _OFFSETS
            if offset * layer.dtype.itemsize < ALIGNMENT
        )
        if problem := next(filter(takes, moved), None):
            yield Item(problem, label=f"offsets.{layer.name()}.{names}_{direction}")


def with_offsets(problem: Problem, offsets: Mapping[str, int]) -> Problem:
    """A plain or fused convolution with these offsets for x, w and y."""
    if isinstance(problem, FusedConvProblem):
        return dataclasses.replace(problem, conv=with_offsets(problem.conv, offsets))  # type: ignore[arg-type]
    tensors = {name: problem.tensors[name].at_offset(offset) for name, offset in offsets.items()}
    return dataclasses.replace(problem, **tensors)  # type: ignore[type-var]
