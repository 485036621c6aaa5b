"""`@nvlibs_test.kernel`: a function with torch's conventions, and what it takes."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar, overload

from nvlibs_test.backends.own.signature import Signature
from nvlibs_test.core.arrays import ALIGNMENT
from nvlibs_test.core.backend import Numerics, check_memory_needs
from nvlibs_test.core.element_types import FORMATS
from nvlibs_test.core.errors import near_miss
from nvlibs_test.ops.accepts import MATH_TYPES, Accepts
from nvlibs_test.ops.conv.problem import DIRECTIONS, ConvProblem

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")
Function = Callable[..., Any]

_ARRAYS = ("numpy", "torch", "cupy")
_DECLARATION = "nvlibs_test_declaration"  # The attribute of a decorated function.


@dataclass(frozen=True)
class Declaration:
    """All that the decorator knows about a function."""

    function: Function
    signature: Signature
    accepts: Accepts
    arrays: str
    device: str
    numerics: Numerics
    gradients: Function | None  # None if there are none, or if autograd gives them.
    alignment: int
    reads_past_end: int


def declaration_of(candidate: Function) -> Declaration | None:
    """A decorator above ours, such as torch.compile, copies the declaration onto a new function.

    That is the one that the user calls, so it is the one to check.
    """
    declaration: Declaration | None = getattr(candidate, _DECLARATION, None)
    return declaration and dataclasses.replace(declaration, function=candidate)


@overload
def kernel(function: Callable[Parameters, Returned], /) -> Callable[Parameters, Returned]: ...


@overload
def kernel(
    *,
    dtypes: Iterable[Any] = ...,
    layouts: Iterable[str] = ...,
    ranks: Iterable[int] = ...,
    arrays: str = ...,
    device: str = ...,
    where: Callable[[ConvProblem], object] | None = ...,
    numerics: Numerics = ...,
    gradients: bool | Function = ...,
    alignment: int = ...,
    reads_past_end: int = ...,
) -> Callable[[Callable[Parameters, Returned]], Callable[Parameters, Returned]]: ...


def kernel(
    function: Function | None = None,
    /,
    *,
    dtypes: Iterable[Any] = ("float32",),
    layouts: Iterable[str] = ("NCHW",),
    ranks: Iterable[int] = (2,),
    arrays: str = "numpy",
    device: str = "cpu",
    where: Callable[[ConvProblem], object] | None = None,
    numerics: Numerics = Numerics(),  # noqa: B008 (it is frozen)
    gradients: bool | Function = False,
    alignment: int = ALIGNMENT,
    reads_past_end: int = 0,
) -> Function:
    """Declares what a convolution kernel takes. The function can still be called as before.

    It gets `x` and `w`, and by name those of `stride`, `padding`, `dilation`, `groups`, `bias` and
    `out` that it has. Raises ValueError for a bad argument. docs/own-kernel.md is the guide.
    """
    _check_arguments(arrays, device, numerics, gradients)
    check_memory_needs(alignment, reads_past_end)

    def decorate(function: Function) -> Function:
        signature = Signature.of(function)
        if callable(gradients):
            signature.require_same_geometry(gradients)
        plain = Accepts(dtypes=dtypes, layouts=layouts, ranks=ranks)
        accepts = Accepts(
            dtypes=plain.dtypes,
            layouts=plain.layouts,
            ranks=plain.ranks,
            features=signature.features,
            directions=DIRECTIONS if gradients else ("fwd",),
            math_types=_math_types_that_permit(numerics, plain),
            where=where,
        )

        @functools.wraps(function)
        def decorated(*arguments: Any, **keywords: Any) -> Any:
            return function(*arguments, **keywords)

        backward = gradients if callable(gradients) else None
        declaration = Declaration(
            function,
            signature,
            accepts,
            arrays,
            device,
            numerics,
            backward,
            alignment,
            reads_past_end,
        )
        setattr(decorated, _DECLARATION, declaration)
        return decorated

    return decorate if function is None else decorate(function)


def _check_arguments(arrays: str, device: str, numerics: object, gradients: object) -> None:
    if arrays not in _ARRAYS:
        raise ValueError(f"arrays is {arrays!r}; {near_miss(str(arrays), _ARRAYS)}")
    if not re.fullmatch(r"cpu|cuda(:\d+)?", str(device)):
        raise ValueError(f"device is {device!r}; choose from cpu, cuda")
    if arrays == "numpy" and device != "cpu":
        raise ValueError('NumPy arrays are on the host; state arrays="torch" or arrays="cupy"')
    if not isinstance(numerics, Numerics):
        raise ValueError("numerics must be an nvlibs_test.Numerics")
    if not (isinstance(gradients, bool) or callable(gradients)):
        raise ValueError("gradients must be True, False or a function")
    if gradients is True and arrays != "torch":
        raise ValueError(
            'gradients=True uses autograd, and so needs arrays="torch". For other arrays, give a'
            " function of x, w and dy that returns the gradients of x and w"
        )


def _math_types_that_permit(numerics: Numerics, accepts: Accepts) -> tuple[str, ...]:
    """The function cannot see a case's math type, so it gets only those that allow what it does."""
    sixteen_bit = {numerics.inputs, numerics.partial_sums} & {"float16", "bfloat16"}
    narrows = any(
        not FORMATS[str(name)].holds(FORMATS[dtype])
        for name in sixteen_bit
        for dtype in accepts.dtypes
    )
    if narrows or numerics.partial_sums in ("tf32", "float22"):
        return ("TENSOR_OP_MATH_ALLOW_CONVERSION",)
    if numerics.inputs in ("tf32", "float22") or numerics.truncates:
        return tuple(name for name in MATH_TYPES if name != "FMA_MATH")
    return MATH_TYPES
