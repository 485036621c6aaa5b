"""A back end's declaration of the convolutions that it takes. docs/own-kernel.md is the guide."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from nvlibs_test.core.element_types import ELEMENT_TYPES, DType, is_fp8
from nvlibs_test.core.errors import near_miss
from nvlibs_test.core.problem import Problem
from nvlibs_test.core.tensor import MAX_SPATIAL_AXES
from nvlibs_test.ops.conv.problem import DIRECTIONS, ConvProblem, MathType, default_compute_dtype
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem

MATH_TYPES: tuple[MathType, ...] = get_args(MathType)
DECLARED_OPERATIONS = ("conv", "fused_conv")  # Those that a declaration limits.
LAYOUTS = ("NCHW", "NHWC", "strided")
# What a convolution can have beyond the plainest one, and how to tell that it has it.
_CONV_FEATURES: dict[str, Callable[[ConvProblem], bool]] = {
    "stride": lambda p: max(p.stride) > 1,
    "padding": lambda p: any(p.pad_before + p.pad_after),
    "dilation": lambda p: max(p.dilation) > 1,
    "groups": lambda p: p.groups > 1,
    "uneven_padding": lambda p: p.pad_before != p.pad_after or min(p.pad_before) < 0,
    "flip": lambda p: p.flip,
    "alpha_beta": lambda p: (p.alpha, p.beta) != (1, 0),
}
FEATURES = (*_CONV_FEATURES, "bias")
_FLOAT_TYPES = {
    dtype.name: dtype for dtype, row in ELEMENT_TYPES.items() if row.format and not is_fp8(dtype)
}


@dataclass(frozen=True, init=False)
class Accepts:
    """The convolutions that a kernel takes. Raises ValueError for a name that it does not know.

    All of a convolution's tensors have one type, and one layout unless "strided" is declared.
    """

    dtypes: tuple[DType, ...]
    layouts: tuple[str, ...]
    ranks: tuple[int, ...]  # Numbers of spatial axes.
    features: tuple[str, ...]
    directions: tuple[str, ...]
    math_types: tuple[MathType, ...]  # Cases that are drawn to fit have the first.
    where: Callable[[ConvProblem], object] | None  # Any other limit.

    def __init__(
        self,
        *,
        dtypes: Iterable[Any] = ("float32",),
        layouts: Iterable[str] = ("NCHW",),
        ranks: Iterable[int] = (2,),
        features: Iterable[str] = (),
        directions: Iterable[str] = ("fwd",),
        math_types: Iterable[str] = MATH_TYPES,
        where: Callable[[ConvProblem], object] | None = None,
    ) -> None:
        if where is not None and not callable(where):
            raise ValueError("where must be a function of a ConvProblem")
        stated = list(map(_type_name, _listed(dtypes)))
        if any(name.startswith("float8") for name in stated):
            raise ValueError(
                "dtypes cannot have FP8, since a declaration gives all tensors one type."
                ' Subclass nvlibs_test.Backend, with extensions = ("fp8",)'
            )
        names = _chosen("dtypes", stated, list(_FLOAT_TYPES))
        values = {
            "dtypes": tuple(_FLOAT_TYPES[name] for name in names),
            "layouts": _chosen("layouts", layouts, LAYOUTS),
            "ranks": _chosen("ranks", ranks, range(1, MAX_SPATIAL_AXES + 1)),
            "features": _chosen("features", features, FEATURES, may_be_empty=True),
            "directions": _chosen("directions", directions, DIRECTIONS),
            "math_types": _chosen("math_types", math_types, MATH_TYPES),
            "where": where,
        }
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def why_not(
        self, problem: Problem, operations: Collection[str] = (), extensions: Collection[str] = ()
    ) -> str | None:
        """What puts a problem outside the declaration, or None if it is inside.

        Of `operations`, the declaration limits only the floating-point convolution in them.
        """
        if unknown := problem.extensions.difference(extensions):
            return f"it needs {min(unknown)}"
        is_listed = problem.operation in operations
        if isinstance(problem, FusedConvProblem):
            if not is_listed and not problem.is_bias_only:
                return "it has more than a bias after the convolution"
            if not is_listed and "bias" not in self.features:
                return "it needs bias"
            problem = problem.conv
        if not isinstance(problem, ConvProblem):
            return None if is_listed else f"its operation is {problem.operation}"
        if reason := self.wrong_tensors(problem):
            return reason
        for name, is_needed in _CONV_FEATURES.items():
            if name not in self.features and is_needed(problem):
                return f"it needs {name}"
        if self.where and not self.where(problem):
            return "`where` rejects it"
        return None

    def wrong_tensors(self, p: ConvProblem) -> str | None:
        """The part of `why_not` that no emulation around a kernel could change."""
        tensors = (p.x, p.w, p.y)
        if p.direction not in self.directions:
            return f"its direction is {p.direction}"
        if len(p.axes) not in self.ranks:
            return f"it has {len(p.axes)} spatial axes"
        if len({tensor.dtype for tensor in tensors}) > 1:
            return "it mixes types"
        if p.x.dtype not in self.dtypes:
            return f"its type is {p.x.dtype}"
        if p.compute_dtype != default_compute_dtype(p.x):
            return f"it sums in {p.compute_dtype}"
        if p.math_type not in self.math_types:
            return f"its math type is {p.math_type}"
        if "strided" not in self.layouts:
            if len({tensor.layout for tensor in tensors}) > 1:
                return "it mixes layouts"
            if p.x.layout not in self.layouts:
                return f"its layout is {p.x.layout}"
        return None


def _listed(values: Any) -> list[Any]:
    """A lone value counts as a list of one."""
    is_list = isinstance(values, Iterable) and not isinstance(values, str | type)
    return list(values) if is_list else [values]


def _type_name(dtype: Any) -> str:
    """Takes a name, a NumPy type or a torch type."""
    if isinstance(dtype, type):
        return np.dtype(dtype).name
    return str(dtype).removeprefix("torch.")


def _chosen(
    argument: str, values: Any, known: Sequence[Any], may_be_empty: bool = False
) -> tuple[Any, ...]:
    """The values in the order of `known`, so that their order changes no generated case."""
    stated = _listed(values)
    if not stated and not may_be_empty:
        raise ValueError(f"{argument} is empty")
    for value in stated:
        if value not in known:
            raise ValueError(f"{argument} has {value!r}; {near_miss(str(value), map(str, known))}")
    return tuple(value for value in known if value in stated)
