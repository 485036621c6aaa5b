"""All pairs of size ranges, after google/nvidia_libs_test, each shape in ten configs."""

import dataclasses
import functools
import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from nvlibs_test.core.element_types import DOUBLE
from nvlibs_test.core.item import Item
from nvlibs_test.core.tensor import Tensor, shape_text
from nvlibs_test.core.window import reach_of
from nvlibs_test.ops.conv.families.traits import config
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.sampling.budget import Budget
from nvlibs_test.sampling.covering import Levels, cover, shuffled
from nvlibs_test.sampling.family import Case, Family, Request, Suite

BUDGET = Budget(multiply_adds=1 << 31, nbytes=256 << 20)

# (2^(k-1), 2^k] for k from 0 to 11.
RANGES = tuple(range(2**k // 2 + 1, 2**k + 1) for k in range(12))
_FILTER_RANGES = RANGES[:5]
_STEPS = tuple(range(step, step + 1) for step in (1, 2, 3))
# HALF_PAD is upstream's SAME: filter / 2 on both sides, one output more for an even filter.
_PADDINGS = ("SAME", "HALF_PAD", "VALID")
_MAX_HALF_SUM = 1 << 15  # A sum of this many products of data in [-1, 1) cannot overflow half.
# Laid over the base config, which is NCHW double.
_CONFIGS = {
    "float": config("float"),
    "half": config("half"),
    "true_half": config("true_half"),
    "tensor_op": config("true_half", math="tensor_op"),
    "bfloat16": config("bfloat16"),
    **{f"nhwc_{name}": config(name, "nhwc") for name in ("float", "half", "true_half", "bfloat16")},
}


@dataclass(frozen=True)
class Space:
    """One family's factors. Every level but the padding's is a range of values."""

    name: str
    axes: str
    taps: tuple[range, ...]
    groups: tuple[range, ...] = RANGES[:1]

    @functools.cached_property
    def factors(self) -> dict[str, tuple[Any, ...]]:
        per_axis = {"size": RANGES, "taps": self.taps, "stride": _STEPS, "dilation": _STEPS}
        return {
            **dict.fromkeys(("batch", "channels", "filters"), RANGES),
            "groups": self.groups,
            **{f"{kind}_{a}": levels for kind, levels in per_axis.items() for a in self.axes},
            "padding": _PADDINGS,
        }

    def cheapest(self, row: Levels, budget: Budget) -> dict[str, Any] | None:
        """The least values that complete a partial row, if they fit the budget."""
        least = {name: row.get(name, levels[0]) for name, levels in self.factors.items()}
        least |= {f"stride_{a}": row.get(f"stride_{a}", _STEPS[-1]) for a in self.axes}
        least = {name: level[0] for name, level in least.items() if name != "padding"}
        for padding in [row["padding"]] if "padding" in row else _PADDINGS:
            values = {**least, "padding": padding}
            for a in self.axes if padding == "VALID" else ():
                values[f"size_{a}"] = max(values[f"size_{a}"], _reach(values, a))
            sizes = [f"size_{a}" for a in self.axes if f"size_{a}" in row]
            if all(values[size] in row[size] for size in sizes) and self.fits(values, budget):
                return values
        return None

    def fits(self, values: Mapping[str, Any], budget: Budget) -> bool:
        """Whether the values fit the budget. It builds no problem, as it runs a million times."""
        image = outputs = taps = 1
        for a in self.axes:
            size, reach = values[f"size_{a}"], _reach(values, a)
            pads = {"SAME": reach - 1, "HALF_PAD": reach // 2 * 2, "VALID": 0}[values["padding"]]
            image, taps = image * size, taps * values[f"taps_{a}"]
            outputs *= max(0, (size + pads - reach) // values[f"stride_{a}"] + 1)
        n, g, c, k = (values[name] for name in ("batch", "groups", "channels", "filters"))
        nbytes = g * (n * c * image + k * c * taps + n * k * outputs) * DOUBLE.itemsize
        return 0 < n * g * k * outputs * c * taps <= budget.multiply_adds and (
            nbytes <= budget.nbytes
        )

    def problem(self, values: Mapping[str, Any]) -> ConvProblem:
        def along(kind: str) -> list[int]:
            return [values[f"{kind}_{a}"] for a in self.axes]

        groups, channels, half = (
            values["groups"],
            values["channels"],
            values["padding"] == "HALF_PAD",
        )
        return ConvProblem.build(
            Tensor.build((values["batch"], groups * channels, *along("size")), DOUBLE),
            Tensor.build((groups * values["filters"], channels, *along("taps")), DOUBLE),
            pad=[_reach(values, a) // 2 for a in self.axes] if half else (),
            padding="EXPLICIT" if half else values["padding"],
            stride=along("stride"),
            dilation=along("dilation"),
            groups=groups,
            flip=True,
        )

    def cases(self, request: Request) -> Iterator[Case]:
        """Every pair of ranges that fits the budget. The base config is NCHW double."""
        budget, rng = request.budget, request.rng
        rows = cover(self.factors, rng, feasible=lambda row: bool(self.cheapest(row, budget)))
        for row in rows:
            values = self._draw(row, budget, rng)
            problem = _scaled(self.problem(values))
            shapes = f"{shape_text(problem.x.shape)}_{shape_text(problem.w.shape)}"
            steps = f"stride{shape_text(problem.stride)}.dilation{shape_text(problem.dilation)}"
            label = f"{self.name}.{shapes}.{values['padding'].lower()}.{steps}"
            yield Case(Item(problem, label=label), _CONFIGS)

    def _draw(self, row: Levels, budget: Budget, rng: random.Random) -> dict[str, Any]:
        """Moves each value from its least to anywhere in its range that still fits."""
        values = self.cheapest(row, budget)
        assert values
        for name in shuffled([name for name in row if name != "padding"], rng):
            # The top of a range is a power of two, which aligned kernels need.
            value = row[name][-1] if rng.random() < 1 / 4 else rng.choice(row[name])
            if self.fits(moved := {**values, name: value}, budget):
                values = moved
        values = self._reaching_the_input(values)
        if not self.fits(values, budget):  # HALF_PAD gives an even reach one more output.
            values = self._reaching_the_input({**values, "padding": "SAME"})
        return values

    def _reaching_the_input(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Lessens a dilation whose taps all fall in the padding, since that gives only zeros."""
        values = dict(values)
        for number, a in enumerate(self.axes):
            while not self.problem(values).axes[number].meets_input:
                values[f"dilation_{a}"] -= 1
        return values


SPACES = {
    space.name: space
    for space in (
        Space("filter3x3", "hw", (range(3, 4),)),
        Space("filter5x5", "hw", (range(5, 6),)),
        Space("other_filters", "hw", _FILTER_RANGES),
        Space("conv3d", "dhw", _FILTER_RANGES),
        Space("grouped", "hw", _FILTER_RANGES, RANGES[1:]),
    )
}
PARTS = {name: space.cases for name, space in SPACES.items()}


def _reach(values: Mapping[str, Any], axis: str) -> int:
    return reach_of(values[f"taps_{axis}"], values[f"dilation_{axis}"])


def _scaled(problem: ConvProblem) -> ConvProblem:
    """The problem with a power of two as alpha that keeps a half result finite."""
    filters, channels, *taps = problem.w.shape
    per_tap = max(channels, filters // problem.groups)
    terms = max(per_tap * math.prod(taps), problem.y.size // filters)
    return dataclasses.replace(problem, alpha=2.0 ** -((terms - 1) // _MAX_HALF_SUM).bit_length())


FAMILY = Family(
    "pairs",
    BUDGET,
    PARTS,
    suite=Suite(
        "full", "Sized for a GPU, to run after `standard`: all pairs of size ranges up to 2048."
    ),
)
