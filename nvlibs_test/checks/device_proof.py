"""The reference on a device has to agree with the one on the host before it judges anything."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from nvlibs_test.checks.call_buffers import CallBuffers
from nvlibs_test.checks.memory import HOST, Memory
from nvlibs_test.core.arrays import Array, to_host
from nvlibs_test.core.backend import Algorithm, Numerics, Unavailable
from nvlibs_test.core.item import Item
from nvlibs_test.numerics.passes import Criteria, Pass
from nvlibs_test.ops.operation import Operation

_AGREEMENT = 1e-12  # The samples have sums of under 100 products below 1, in float64.
_ADVICE = "--nv_reference=cpu keeps the reference on the host"


def prove_reference(operation: Operation[Any], device: Memory) -> None:
    """Raises Unavailable unless the two agree on every pass of each of the operation's samples."""
    for problem in operation.samples():
        for variant in operation.reference_variants:
            criteria = Criteria.of(Item(problem), Algorithm("", Numerics(**variant)))
            for one in operation.passes(problem, criteria):
                name = f"{operation.name} {problem.direction}"
                _require_agreement(name, functools.partial(_expected, one), device)


def _require_agreement(name: str, compute: Callable[[Memory], Array], device: Memory) -> None:
    try:
        found = compute(device)
    except Exception as error:
        raise Unavailable(
            f"the reference fails on the device ({type(error).__name__}: {error}); {_ADVICE}"
        ) from error
    wanted = compute(HOST)
    wrong = ~np.isclose(found, wanted, rtol=0, atol=_AGREEMENT, equal_nan=True)
    if wrong.any():
        difference = np.abs(found[wrong] - wanted[wrong]).max()
        raise Unavailable(
            f"the {name} reference on the device is {difference:g} away from the host's; {_ADVICE}"
        )


def _expected(one: Pass, memory: Memory) -> Array:
    """What the pass expects of a kernel that returns zeros."""
    arrays = CallBuffers(one, 0, memory, memory, reused=False).expected.arrays
    result = np.full(one.problem.result.shape, np.nan)
    for box, values, _, nearest in one.expected(one.problem, arrays):
        result[box] = to_host(nearest(memory.xp.zeros_like(values)) if nearest else values)
    return result
