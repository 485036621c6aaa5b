"""The one pass of a problem with an empty tensor. In any operation, each sum is of nothing."""

from collections.abc import Iterator, Mapping

from nvlibs_test.core.arrays import Array, convert, module_of
from nvlibs_test.core.element_types import DOUBLE, FORMATS
from nvlibs_test.core.problem import Problem
from nvlibs_test.numerics.bounds import ExactBound
from nvlibs_test.numerics.data import Integers
from nvlibs_test.numerics.passes import Block, Pass

_DATA = Integers(1, 4)
_ROUNDINGS = 3  # Of beta, and of its product with the old result.


def empty_pass(problem: Problem) -> Pass:
    beta, bound = problem.scaling[1], ExactBound()
    if beta and problem.result.size:
        stored, largest = FORMATS[problem.result.dtype], abs(beta) * _DATA.upper
        unit = max(stored.unit, FORMATS["float32"].unit)  # Libraries hold beta in float.
        tolerance = _ROUNDINGS * unit * largest + _DATA.upper * stored.tiny
        bound = ExactBound(tolerance, may_overflow=largest > stored.largest)
    data = tuple((name, _DATA) for name in (problem.tensors if beta else problem.operands))
    return Pass("exact", problem, data, _expected, bound, "where there is nothing to sum")


def _expected(problem: Problem, arrays: Mapping[str, Array]) -> Iterator[Block]:
    old, beta, shape = arrays[problem.result_name], problem.scaling[1], problem.result.shape
    if problem.result.size:
        values = beta * convert(old, DOUBLE) if beta else module_of(old).zeros(shape)
        yield Block(tuple(slice(0, size) for size in shape), values)
