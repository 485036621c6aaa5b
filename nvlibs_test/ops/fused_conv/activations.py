"""The activations, on NumPy and CuPy arrays, and what a bound needs to know about each."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from nvlibs_test.core.arrays import Array, convert, module_of
from nvlibs_test.core.element_types import DOUBLE

Activation: TypeAlias = Literal[
    "NO_ACTIVATION", "RELU", "RELU6", "LEAKY_RELU", "SIGMOID", "TANH", "GELU", "SILU", "HARD_SWISH"
]

DEFAULT_SLOPE = float(np.float32(0.01))
# The activations that only clamp to a range, and so round nothing.
ACTIVATION_RANGES: dict[Activation, tuple[float, float]] = {
    "NO_ACTIVATION": (-math.inf, math.inf),
    "RELU": (0, math.inf),
    "RELU6": (0, 6),
}


def _sigmoid(z: Array) -> Array:
    return 1 / (1 + module_of(z).exp(-z))


def _erfc(z: Array) -> Array:
    """NumPy has none, so the host calls the C library's for each element."""
    if (xp := module_of(z)) is np:
        return np.fromiter(map(math.erfc, z.flat), DOUBLE, z.size).reshape(z.shape)
    return _erfc_kernel(xp)(z)


@functools.cache
def _erfc_kernel(cupy: Any) -> Any:
    return cupy.ElementwiseKernel("float64 z", "float64 y", "y = erfc(z)", "nvlibs_test_erfc")


def _gelu(z: Array) -> Array:
    return z * _erfc(z * -math.sqrt(0.5)) / 2


def _gelu_by_tanh(z: Array) -> Array:
    """(1 + tanh(t)) / 2 is sigmoid(2 t), which does not cancel for a negative t."""
    return z * _sigmoid(math.sqrt(8 / math.pi) * (z + 0.044715 * z * z * z))


class _Curve(NamedTuple):
    function: Callable[[Array], Array]  # Of a float64 array.
    lipschitz: float  # Its steepest slope, rounded up.
    saturates: bool = False  # Whether it stays within [-1, 1]. The others grow with z.


_CURVES: dict[Activation, _Curve] = {
    "SIGMOID": _Curve(_sigmoid, 0.25, saturates=True),
    "TANH": _Curve(lambda z: 2 * _sigmoid(2 * z) - 1, 1.0, saturates=True),
    "GELU": _Curve(_gelu, 1.13),
    "SILU": _Curve(lambda z: z * _sigmoid(z), 1.1),
    "HARD_SWISH": _Curve(lambda z: z * ((z + 3).clip(0, 6) / 6), 1.5),
}
ACTIVATIONS: tuple[Activation, ...] = (*ACTIVATION_RANGES, "LEAKY_RELU", *_CURVES)


@dataclass(frozen=True)
class ActivationFunction:
    """An activation with its parameters."""

    name: Activation
    slope: float = DEFAULT_SLOPE  # LEAKY_RELU's, below zero.
    gelu_tanh: bool = False

    def __call__(self, z: Array) -> Array:
        """A clamp keeps the array's type. Any other result is float64."""
        if self.is_clamp:
            return z if self.name == "NO_ACTIVATION" else z.clip(*ACTIVATION_RANGES[self.name])
        z = convert(z, DOUBLE)
        with np.errstate(all="ignore"):
            if self.name == "LEAKY_RELU":
                return module_of(z).where(z < 0, self.slope * z, z)
            return _gelu_by_tanh(z) if self.gelu_tanh else _CURVES[self.name].function(z)

    def __str__(self) -> str:
        if self.name == "LEAKY_RELU":
            return f"LEAKY_RELU of slope {self.slope:g}"
        return "GELU by tanh" if self.gelu_tanh else self.name

    @property
    def is_clamp(self) -> bool:
        return self.name in ACTIVATION_RANGES

    @property
    def is_curved(self) -> bool:
        return self.name in _CURVES

    @property
    def saturates(self) -> bool:
        return self.is_curved and _CURVES[self.name].saturates

    @property
    def lipschitz(self) -> float:
        """The most that it stretches an error in its argument."""
        if self.name == "LEAKY_RELU":
            return max(1.0, abs(self.slope))
        return _CURVES[self.name].lipschitz if self.is_curved else 1.0
