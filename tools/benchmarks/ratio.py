"""One measured ratio, and the clock."""

import math
import time
from dataclasses import dataclass

import numpy as np

_SIDE = 1024
PRODUCT_MULTIPLY_ADDS = _SIDE**3


@dataclass(frozen=True)
class Ratio:
    name: str
    above: float
    below: float
    at_most: float = math.inf
    unit: str = "s"

    @property
    def met(self):
        return self.above / self.below <= self.at_most

    def __str__(self):
        sides = f"{self.above:.3g} / {self.below:.3g} {self.unit}"
        verdict = (f"at most {self.at_most:g}", "yes" if self.met else "no")
        if self.at_most == math.inf:
            verdict = ("none", "")
        cells = (self.name, f"{self.above / self.below:.2f}", *verdict)
        return f"| {' | '.join(cells)} | {sides} |"


def fastest(*functions, rounds=3):
    """The least seconds that each takes. They take turns, so that all meet the same noise."""
    seconds = [math.inf] * len(functions)
    for _ in range(rounds):
        for number, function in enumerate(functions):
            start = time.perf_counter()
            function()
            seconds[number] = min(seconds[number], time.perf_counter() - start)
    return seconds


def matrix_product():
    """A function that does PRODUCT_MULTIPLY_ADDS at the rate of NumPy's float64 matrix product."""
    a, b, product = np.random.default_rng(0).random((3, _SIDE, _SIDE))
    return lambda: np.matmul(a, b, out=product)
