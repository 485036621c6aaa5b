"""Max pooling, sliding or adaptive, that also returns the index of each maximum."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nvlibs_test.core.case_data import NonFinite
from nvlibs_test.core.element_types import INT32
from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.core.problem import Problem
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.pool.problem import PoolProblem


@dataclass(frozen=True)
class PoolIndicesProblem(Problem):
    """An index counts the positions of one channel of one image of `x`, last axis fastest.

    It leaves out padding, and does not depend on the layout. Make one with `build`.
    """

    operation = "pool_indices"
    direction = "fwd"

    pool: PoolProblem | AdaptivePoolProblem
    # A kernel always writes both results. Each pass guards and judges one of them.
    judged: Literal["y", "indices"] = "y"

    @classmethod
    def build(cls, pool: PoolProblem | AdaptivePoolProblem) -> "PoolIndicesProblem":
        """Raises InvalidProblem."""
        if pool.mode != "max":
            raise InvalidProblem(
                "indices: true is for POOLING_MAX only", "pooling.indices", "pooling.mode"
            )
        if math.prod(pool.x.shape[2:]) > np.iinfo(INT32).max:
            raise InvalidProblem(
                "indices are int32, so one channel of an image must have under 2^31 elements",
                "pooling.indices",
                "input.dimension",
            )
        return cls(dataclasses.replace(pool, direction="fwd"))

    @property
    def x(self) -> Tensor:
        return self.pool.x

    @property
    def y(self) -> Tensor:
        return self.pool.y

    @property
    def indices(self) -> Tensor:
        """It has the shape and the strides of `y`."""
        return dataclasses.replace(self.y, dtype=INT32, offset=0)

    @property
    def operands(self) -> dict[str, Tensor]:
        return {"x": self.x}

    @property
    def result_name(self) -> str:
        return self.judged

    @property
    def result(self) -> Tensor:
        return self.y if self.judged == "y" else self.indices

    @property
    def multiply_adds(self) -> int:
        return self.pool.multiply_adds

    @property
    def extensions(self) -> frozenset[str]:
        return self.pool.extensions

    @property
    def traits(self) -> list[str]:
        return self.pool.traits

    @property
    def facts(self) -> dict[str, int | str | bool]:
        return {**self.pool.facts, "operation": self.operation}

    @property
    def special_input(self) -> NonFinite:
        return self.pool.special_input

    def describe(self) -> str:
        return f"{self.pool.describe()}, with indices"
