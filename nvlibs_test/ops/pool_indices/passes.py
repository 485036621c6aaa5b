"""The passes of plain max pooling, once for the maxima and once more for their indices."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping

from nvlibs_test.core.arrays import Array, module_of
from nvlibs_test.numerics.bounds import ExactBound
from nvlibs_test.numerics.data import Integers
from nvlibs_test.numerics.passes import Block, Criteria, Pass
from nvlibs_test.ops.pool import passes as pool
from nvlibs_test.ops.pool.reference import max_positions
from nvlibs_test.ops.pool_indices.problem import PoolIndicesProblem

# Negative, so that padding with zeros would win. With two values most windows have a tie.
_TIED = Integers(-2, -1)


def passes(problem: PoolIndicesProblem, criteria: Criteria) -> list[Pass]:
    plain = pool.passes(problem.pool, criteria)
    maxima = [dataclasses.replace(one, problem=problem, expected=_maxima) for one in plain]
    located = dataclasses.replace(problem, judged="indices")
    on_the_data = Pass(
        "exact", located, plain[0].data, _indices, ExactBound(), "on the case's data"
    )
    others = (
        dataclasses.replace(on_the_data, data=one.data, about=one.about, poison=one.poison)
        for one in plain[1:]
    )
    tied = dataclasses.replace(on_the_data, data=(("x", _TIED),), about="where maxima tie")
    return [*maxima, on_the_data, *others, tied]


def _maxima(problem: PoolIndicesProblem, arrays: Mapping[str, Array]) -> Iterator[Block]:
    return pool.expected(problem.pool, arrays)


def _indices(problem: PoolIndicesProblem, arrays: Mapping[str, Array]) -> Iterator[Block]:
    for box, x, y in pool.plane_blocks(problem.pool, {"x": arrays["x"], "y": arrays["indices"]}):
        nearest = functools.partial(max_positions, problem.pool, x)
        yield Block(box, nearest(module_of(x).full(y.shape, -1.0)), nearest=nearest)
