"""How large one generated case may be."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from nvlibs_test.core.problem import Problem

_DRAWS = 40
_SMALL = 1 / 64  # The share of the budget that a small case aims at.
_TRAFFIC_PER_PRODUCT = 1 / 32
P = TypeVar("P", bound=Problem)


@dataclass(frozen=True)
class Budget:
    multiply_adds: int
    nbytes: int  # The bytes of all the case's tensors together.

    def share(self, problem: Problem) -> float:
        """How much of the budget `problem` takes. Above 1 it does not fit."""
        nbytes = sum(tensor.nbytes for tensor in problem.tensors.values())
        return max(problem.multiply_adds / self.multiply_adds, nbytes / self.nbytes)

    def fit(self, draw: Callable[[], P]) -> P:
        """The first of several draws that fits, or else the cheapest."""
        return _first_within(1, self.share, draw)

    def small(self, draw: Callable[[], P], scale: float = 1.0) -> P:
        """The first of several draws that is quick to run, or else the cheapest."""

        def cost(problem: P) -> float:
            return max(self.share(problem) / _SMALL, problem.host_effort / limit)

        limit = self.multiply_adds * _SMALL * _TRAFFIC_PER_PRODUCT
        return _first_within(scale, cost, draw)


def _first_within(limit: float, cost: Callable[[P], float], draw: Callable[[], P]) -> P:
    drawn = []
    for _ in range(_DRAWS):
        drawn.append(draw())
        if cost(drawn[-1]) <= limit:
            return drawn[-1]
    return min(drawn, key=cost)
