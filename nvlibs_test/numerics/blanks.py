"""Blank results, which take no arithmetic. A check that one of them meets has proved nothing."""

from collections.abc import Collection, Sequence

import numpy as np

from nvlibs_test.numerics.compare import ExpectedResult
from nvlibs_test.numerics.data import fill, generator
from nvlibs_test.numerics.passes import Pass


def describe_blank(values: Collection[float]) -> str:
    """Names the simplest of the constant results."""
    value = min(values, key=abs)
    return "a result of zeros" if value == 0 else f"a result that is all {value:g}, the zero point"


def blanks_that_pass(passes: Sequence[Pass], seed: int = 0) -> frozenset[float]:
    """The constants that a kernel could return without failing any conclusive pass."""
    blanks = passes[0].problem.blank_values
    for one in passes:
        if not blanks or one.bound.coarse:
            continue
        tensors, data = one.problem.tensors, dict(one.data)
        rng = generator(seed, (tensor.shape for tensor in tensors.values()))
        arrays = {name: np.zeros(tensor.shape, tensor.dtype) for name, tensor in tensors.items()}
        for name in filter(data.__contains__, arrays):
            fill(arrays[name], data[name], rng)
        expected = ExpectedResult(one, arrays, rng, reused=True)
        if not expected.measure(arrays[one.problem.result_name], one.bound, blanks).overflows:
            blanks = frozenset(v for v in blanks if not expected.rejects(one.bound, v))
    return blanks
