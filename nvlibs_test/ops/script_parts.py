"""What an operation contributes to a standalone torch script."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from nvlibs_test.core.arrays import Array
from nvlibs_test.core.item import Item
from nvlibs_test.core.tensor import Tensor

_FLOAT_DRAWS = """\
def integers(shape, dtype):
    return torch.randint(1, 3, shape) * (torch.randint(0, 2, shape) * 2 - 1)


def positive_integers(shape, dtype):
    return torch.randint(1, 5, shape)


def uniform(shape, dtype):
    return torch.empty(shape, dtype=torch.float64).uniform_({lower!r}, {upper!r})


DRAWS = [integers, positive_integers, uniform]


def allowed_error(draw, expected, {names}):
    magnitude = {magnitude}
    result = torch.finfo(torch.{dtype})
    allowed = result.eps * (expected.abs() + result.tiny) + {tolerance:.3g} * magnitude
{exact}\
    return allowed
"""
_EXACT = """\
    if draw is not uniform:
        allowed[magnitude <= {limit:.0f}] = 0  # Every partial sum is representable.
"""


@dataclass(frozen=True)
class Parts:
    constants: Mapping[str, object]
    tensors: Mapping[str, Tensor]  # The operands, by the names of the functions' parameters.
    functions: str  # Defines `library`, and `reference`, which gets float64 copies.
    judging: str  # Defines `DRAWS` and `allowed_error`.
    cuda_setup: str = ""


def float_judging(
    item: Item, tensors: Mapping[str, Tensor], magnitude: str, tolerance: float, exact_up_to: float
) -> str:
    """Besides the result's rounding, allows `tolerance` times the expression `magnitude`."""
    lower, upper = item.values or (-1.0, 1.0)
    return _FLOAT_DRAWS.format(
        lower=lower,
        upper=upper,
        names=", ".join(tensors),
        magnitude=magnitude,
        tolerance=tolerance,
        dtype=item.problem.result.dtype,
        exact=_EXACT.format(limit=min(exact_up_to, 2**24)) if exact_up_to else "",
    )


def as_passed(tensor: Tensor, emulate: Callable[[Array], Array]) -> Tensor:
    """The shape and strides that the library sees after an adapter has applied `emulate`."""
    stand_in = np.ndarray(tensor.shape, np.int8, np.zeros(tensor.span, np.int8), 0, tensor.strides)
    array = emulate(stand_in)
    return Tensor(array.shape, tensor.dtype, array.strides, "strided")


def vector(bias: Tensor) -> Tensor:
    """A bias as torch takes it."""
    return Tensor((bias.size,), bias.dtype, (1,), "strided")
