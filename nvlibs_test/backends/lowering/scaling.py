"""Alpha and beta, for a library that has neither."""

import dataclasses
from typing import Any, TypeVar

from nvlibs_test.backends.lowering.dialect import Dialect
from nvlibs_test.backends.lowering.step import Step, result_of
from nvlibs_test.backends.lowering.store import store
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import Kernel, Unsupported
from nvlibs_test.core.element_types import is_fp8
from nvlibs_test.core.emulation import ALPHA_BETA, copy_as
from nvlibs_test.core.problem import Problem

P = TypeVar("P", bound=Problem)


def scale(problem: P, dialect: Dialect) -> Step[P]:
    """Serves any operation whose problem has the fields `alpha` and `beta`, or has no scaling."""
    if dialect.alpha_beta or problem.scaling == (1, 0):
        return Step(problem)
    if is_fp8(problem.result.dtype):
        raise Unsupported(f"{dialect.library} cannot scale a sum before it is rounded to FP8")

    def wrap(kernel: Kernel, xp: Any) -> Kernel:
        def run(call: Any) -> None:
            store(call.result, unscaled_result(kernel, call, problem, dialect), *problem.scaling)

        return run

    unscaled = dataclasses.replace(problem, alpha=1.0, beta=0.0)  # type: ignore[type-var]
    return Step(unscaled, (ALPHA_BETA,), wrap, copies=True)


def unscaled_result(kernel: Kernel, call: Any, problem: Problem, dialect: Dialect) -> Array:
    """The library's result, with the call's own left as it was, since beta needs that."""
    if dialect.in_place:
        copy = {problem.result_name: copy_as(call.result, problem.result)}
        call = dataclasses.replace(call, **copy)
    return result_of(kernel, call, problem.result_name)
