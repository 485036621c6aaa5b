"""Tells which activation a group of element-wise operators makes, by trying it on sample values.

Exporters spell one function in many ways, such as GELU in five to nine operators in any order, so
its values are a surer sign than its form.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from nvlibs_test.core.arrays import Array
from nvlibs_test.importers.epilogue import Step
from nvlibs_test.ops.fused_conv.activations import ACTIVATIONS, ActivationFunction

Function: TypeAlias = Callable[..., Array]

MAX_OPERATORS = 12  # GELU's approximation by tanh is written with up to 9.
# The far ones show a clip, and -1 gives a slope.
_SAMPLES = np.array([-1, -1e4, -100, *np.linspace(-8, 8, 65), 100, 1e4])
# Of the largest of 1 and the argument. Constants that were stored in half stay within this.
_TOLERANCE = 1e-3

ARITHMETIC: dict[str, Function] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "pow": np.power,
    "neg": np.negative, "reciprocal": np.reciprocal,
}  # fmt: skip
ERF: Function = np.vectorize(math.erf, [float])
SIGMOID, TANH, SILU, HARD_SWISH = (
    ActivationFunction(name) for name in ("SIGMOID", "TANH", "SILU", "HARD_SWISH")
)


def gelu(by_tanh: bool) -> Function:
    return ActivationFunction("GELU", gelu_tanh=by_tanh)


def leaky_relu(slope: float) -> Function:
    return ActivationFunction("LEAKY_RELU", slope)


def clip(low: float, high: float) -> Function:
    return lambda z: np.minimum(np.maximum(z, low), high)


def hard_sigmoid(slope: float, offset: float) -> Function:
    return lambda z: np.clip(slope * z + offset, 0, 1)


def swish(factor: float) -> Function:
    return lambda z: z * SIGMOID(factor * z)


@dataclass(frozen=True, eq=False)
class Pointwise:
    """One element-wise operator. A value is whatever its reader uses for a tensor."""

    name: str
    function: Function | None  # None if it cannot be worked out, or is in no known activation.
    inputs: Sequence[Hashable]  # Values, and floats for single numbers. NaN is an unknown one.
    output: Hashable
    is_arithmetic: bool = False  # Arithmetic alone makes no activation.


def activation_after(
    value: Hashable, users: Callable[[Any], Sequence[Any]], read: Callable[[Any], Pointwise | None]
) -> tuple[Step, Any] | None:
    """The activation that alone uses `value`, and its result. It may be one that no case has.

    `users` gives the operators that use a value, and `read` describes one if it is element-wise.
    """
    samples: dict[Hashable, Array] = {value: _SAMPLES}
    members: list[Any] = []
    group: list[Pointwise] = []
    unknown = None

    def outside(values: Sequence[Hashable]) -> list[Any]:
        return [user for v in values for user in users(v) if all(user is not m for m in members)]

    def is_ready(op: Pointwise | None) -> bool:
        return op is not None and all(isinstance(v, float) or v in samples for v in op.inputs)

    while len(group) < MAX_OPERATORS:
        candidates = ((user, read(user)) for user in outside(list(samples)))
        member, op = next(((user, op) for user, op in candidates if is_ready(op)), (None, None))
        if op is None or op.output in samples:
            break
        members.append(member)
        group.append(op)
        is_closed = not outside(list(samples))
        samples[op.output] = _applied(op, samples)
        if is_closed and not all(one.is_arithmetic for one in group):
            names = ", ".join(one.name for one in group)
            name = names if len(group) == 1 else f"activation ({names})"
            if function := _recognized(samples[op.output]):
                return Step("activation", name, function), op.output
            # A later operator may still complete it, as a last factor of a half does for GELU.
            unknown = unknown or (Step("activation", name), op.output)
    return unknown


def step_of(name: str, function: Function) -> Step:
    """The step of a single operator."""
    return Step("activation", name, _recognized(function(_SAMPLES)))


def _applied(op: Pointwise, samples: dict[Hashable, Array]) -> Array:
    if op.function is None or len(op.inputs) != getattr(op.function, "nin", 1):
        return _SAMPLES * math.nan
    arguments = [
        np.full_like(_SAMPLES, v) if isinstance(v, float) else samples[v] for v in op.inputs
    ]
    with np.errstate(all="ignore"):
        return op.function(*arguments)


def _recognized(values: Array) -> ActivationFunction | None:
    """The nearest, since the two forms of GELU lie within the tolerance of each other."""
    if not (abs(values) < np.finfo(np.float32).max).all():
        return None
    slope = float(np.float32(-values[0]))
    candidates = [ActivationFunction(name) for name in ACTIVATIONS[1:] if name != "LEAKY_RELU"]
    candidates.append(ActivationFunction("GELU", gelu_tanh=True))
    if slope:
        candidates.append(ActivationFunction("LEAKY_RELU", slope))

    def distance(function: ActivationFunction) -> float:
        scale = 1 if function.saturates else np.maximum(1, abs(_SAMPLES))
        return float((abs(function(_SAMPLES) - values) / scale).max())

    nearest = min(candidates, key=distance)
    return nearest if distance(nearest) <= _TOLERANCE else None
