"""Pooling to a stated output size, and the rules that make it valid."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from nvlibs_test.core.arrays import Shape
from nvlibs_test.core.case_data import NonFinite
from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.core.tensor import Layout, Tensor, inherited_layout, output_tensor
from nvlibs_test.core.window import per_axis
from nvlibs_test.ops.pool.problem import (
    Bins,
    PoolDirection,
    Pooling,
    PoolMode,
    PoolProblem,
    check_data,
)

AdaptiveRule: TypeAlias = Literal["PER_BIN", "FIXED_WINDOW"]


@dataclass(frozen=True)
class AdaptivePoolProblem(Pooling):
    """Pooling to a stated output size. Make one with `build`, which validates.

    From I inputs to O outputs, output o reads floor(o I / O) up to ceil((o + 1) I / O) under
    PER_BIN. FIXED_WINDOW slides a window of I - (O - 1) stride, with stride = floor(I / O).
    There is no padding, so the two averages are the same.
    """

    operation = "adaptive_pool"

    rule: AdaptiveRule

    @classmethod
    def build(
        cls,
        x: Tensor,
        output_size: Sequence[int],
        direction: PoolDirection = "fwd",
        *,
        mode: PoolMode = "max",
        rule: AdaptiveRule = "PER_BIN",
        y_layout: Layout | Sequence[int] | None = None,
        y_shape: Sequence[int] = (),
        non_finite: NonFinite = "FINITE_ONLY",
    ) -> "AdaptivePoolProblem":
        """One output size serves all axes. Raises InvalidProblem."""
        check_data(x, mode, non_finite)
        sizes, field = x.shape[2:], "pooling.output_size"
        if len(output_size) not in (1, len(sizes)):
            raise InvalidProblem(
                f"output_size has {len(output_size)} values for {len(sizes)} spatial axes;"
                " state one for all, or one for each",
                field,
            )
        outputs = per_axis([*output_size] * (len(sizes) // len(output_size)), len(sizes), 1, field)
        for number, (size, count) in enumerate(zip(sizes, outputs)):
            if rule == "FIXED_WINDOW" and count > size:
                raise InvalidProblem(
                    f"FIXED_WINDOW cannot make {count} outputs from {size} inputs on spatial axis"
                    f" {number}: its stride, floor({size} / {count}), would be 0",
                    field,
                    "pooling.adaptive_rule",
                    "input.dimension",
                )
        shape = (*x.shape[:2], *outputs)
        y = output_tensor(shape, y_shape, x.dtype, y_layout or inherited_layout(x))
        return cls(direction, x, y, mode, non_finite, rule)

    @property
    def output_size(self) -> Shape:
        return self.y.shape[2:]

    @cached_property
    def sliding(self) -> PoolProblem | None:
        """The same problem under a sliding window, where one gives the same bins."""
        pairs = list(zip(self.x.shape[2:], self.output_size))
        if self.rule == "PER_BIN" and any(o > i or i % o > 1 for i, o in pairs):
            return None
        return PoolProblem.build(
            self.x,
            [i - (o - 1) * (i // o) for i, o in pairs],
            self.direction,
            mode=self.mode,
            y_layout=self.y.strides if self.y.layout == "strided" else self.y.layout,
            stride=[i // o for i, o in pairs],
            non_finite=self.non_finite,
        )

    @cached_property
    def bins(self) -> tuple[Bins, ...]:
        if self.sliding:
            return self.sliding.bins
        bins = []
        for size, outputs in zip(self.x.shape[2:], self.output_size):
            edges = np.arange(outputs + 1) * size
            first = edges[:-1] // outputs
            count = -(-edges[1:] // outputs) - first
            bins.append(Bins(first, count, 1, count))
        return tuple(bins)

    @property
    def widest(self) -> Shape:
        if self.sliding:
            return self.sliding.widest
        pairs = zip(self.x.shape[2:], self.output_size)
        return tuple(min(i, -(-i // o) + (i % o > 0)) for i, o in pairs)

    @property
    def spacing(self) -> Shape:
        if self.sliding:
            return self.sliding.spacing
        pairs = zip(self.x.shape[2:], self.output_size)
        return tuple(-(-o // i) + (i % o > 0) for i, o in pairs)

    def _window_text(self) -> list[str]:
        return [f"adaptive ({self.rule})"]
