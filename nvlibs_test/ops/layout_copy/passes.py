"""The pass that judges a change of layout: every element must arrive unchanged."""

from collections.abc import Iterator, Mapping

from nvlibs_test.core.arrays import Array, boxes, convert
from nvlibs_test.core.element_types import DOUBLE
from nvlibs_test.core.problem import Problem
from nvlibs_test.numerics.bounds import ExactBound
from nvlibs_test.numerics.data import Uniform
from nvlibs_test.numerics.passes import Block, Criteria, Pass

_BLOCK = 1 << 22


def passes(problem: Problem, criteria: Criteria) -> list[Pass]:
    fills = (("x", Uniform(-1, 1)),)
    return [Pass("exact", problem, fills, _expected, ExactBound(), "after a copy")]


def _expected(problem: Problem, arrays: Mapping[str, Array]) -> Iterator[Block]:
    for box in boxes(problem.result.shape, _BLOCK):
        yield Block(box, convert(arrays["x"][box], DOUBLE))
