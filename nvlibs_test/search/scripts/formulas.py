"""Data that is too long to print, drawn again by a formula that a script can hold."""

import dataclasses

import numpy as np

from nvlibs_test.core.arrays import Array
from nvlibs_test.core.element_types import BFLOAT16, DType
from nvlibs_test.numerics.data import Distribution, Integers, SmallIntegers, Uniform
from nvlibs_test.numerics.passes import Pass


def _generator_text(seed: int) -> str:
    """Unlike NumPy's newer generators, this one gives the same numbers in every release."""
    return f"np.random.RandomState({seed})"


def by_formula(one: Pass, seed: int) -> tuple[Pass, dict[str, str]] | None:
    """The pass with a formula's values wherever there is one, and those formulas, if any."""
    fills: list[tuple[str, Distribution]] = []
    formulas = {}
    for number, (name, distribution) in enumerate(one.data):
        tensor = one.problem.tensors.get(name)
        formula = tensor and _formula(distribution, _generator_text(seed + number), tensor.size)
        if not tensor or not formula:
            fills.append((name, distribution))
            continue
        values = eval(formula, {"np": np})  # So the script's text is the only description.
        if tensor.dtype == BFLOAT16:  # A script cuts the last bits off, and does not round.
            values = (values.astype(np.float32).view(np.int32) & -0x10000).view(np.float32)
        fills.append((name, _Given(values)))
        formulas[name] = formula
    return (dataclasses.replace(one, data=tuple(fills)), formulas) if formulas else None


def _formula(distribution: Distribution, rng: str, count: int) -> str | None:
    if type(distribution) is Uniform:
        return f"{rng}.uniform({distribution.lower!r}, {distribution.upper!r}, {count})"
    if type(distribution) is SmallIntegers:
        values = [n for n in range(-distribution.largest, distribution.largest + 1) if n]
        if distribution.density == 1:
            return f"{rng}.choice({values}, {count})"
        zeros = round(len(values) * (1 / distribution.density - 1))
        return f"{rng}.choice({values} + [0] * {zeros}, {count})"
    if type(distribution) is Integers:
        lower, stop = int(distribution.lower), int(distribution.upper) + 1
        if distribution.density >= 1:
            return f"{rng}.randint({lower}, {stop}, {count})"
        zeros = round((stop - lower) * (1 / distribution.density - 1))
        return f"{rng}.choice([*range({lower}, {stop})] + [{distribution.zero}] * {zeros}, {count})"
    return None


class _Given:
    """A distribution that hands out these values in order, once."""

    def __init__(self, values: Array) -> None:
        self._left = values

    def draw(self, rng: np.random.Generator, count: int, dtype: DType) -> Array:
        values, self._left = self._left[:count], self._left[count:]
        return values
