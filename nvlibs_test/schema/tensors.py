"""Between tensor descriptors and tensors."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar

from nvlibs_test.core.element_types import (
    ELEMENT_TYPES,
    INT8,
    DType,
)
from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.core.problem import Problem
from nvlibs_test.core.tensor import Layout, Tensor
from nvlibs_test.schema import nvlibs_test_pb2 as pb

_DTYPES = {pb.DataType.Value(row.schema_name): dtype for dtype, row in ELEMENT_TYPES.items()}
_DTYPES[pb.DATA_INT8x4] = INT8
_LAYOUTS: dict[int, Layout] = {
    pb.TENSOR_NCHW: "NCHW",
    pb.TENSOR_NHWC: "NHWC",
    pb.TENSOR_NCHW_VECT_C: "NCHW_VECT_C",
}
TYPE_NAMES = {dtype: row.schema_name for dtype, row in ELEMENT_TYPES.items()}

AnyProblem = TypeVar("AnyProblem", bound=Problem)


def stated_dtype(message: Any, path: str) -> DType | None:
    """The type in the field that ends the dotted `path`, if it is stated."""
    name = path.rpartition(".")[2]
    return _DTYPES[getattr(message, name)] if message.HasField(name) else None


def stated_layout(
    descriptor: Any, role: str, inherited: Layout | None = None
) -> Layout | Sequence[int] | None:
    """A stated type counts too, since DATA_INT8x4 and TENSOR_NCHW_VECT_C go only together."""
    strides = tuple(descriptor.stride)
    if strides and descriptor.HasField("format"):
        raise InvalidProblem(
            f"the {role} has both a format and strides; keep one or the other", f"{role}.stride"
        )
    layout = _LAYOUTS[descriptor.format] if descriptor.HasField("format") else strides or None
    if not descriptor.HasField("data_type"):
        return layout or inherited
    vectors = descriptor.data_type == pb.DATA_INT8x4
    if not layout:
        return "NCHW_VECT_C" if vectors else "NCHW" if inherited == "NCHW_VECT_C" else inherited
    if vectors != (layout == "NCHW_VECT_C"):
        raise InvalidProblem(
            f"DATA_INT8x4 and TENSOR_NCHW_VECT_C go only together, but the {role} is"
            f" {pb.DataType.Name(descriptor.data_type)}"
            f" {'with strides' if strides else f'in TENSOR_{layout}'}",
            f"{role}.format",
            f"{role}.data_type",
        )
    return layout


def read_tensor(descriptor: Any, role: str, dtype: DType, layout: Layout) -> Tensor:
    """`dtype` and `layout` apply where the descriptor states none."""
    stated = stated_dtype(descriptor, f"{role}.data_type")
    tensor = Tensor.build(
        descriptor.dimension,
        dtype if stated is None else stated,
        stated_layout(descriptor, role, layout) or layout,
        role,
    )
    return tensor.at_offset(descriptor.offset, role)


def with_output_offset(problem: AnyProblem, config: Any) -> AnyProblem:
    """`problem`, whose field `y` is the output, with the offset that `config` states for that."""
    y = problem.y.at_offset(config.output.offset, "output")  # type: ignore[attr-defined]
    return dataclasses.replace(problem, y=y)  # type: ignore[type-var]


def tensor_fields(tensor: Tensor, dtype: DType, layout: Layout) -> dict[str, object]:
    """The fields besides `dimension` that `read_tensor` needs, given the same defaults."""
    fields: dict[str, object] = {"offset": tensor.offset} if tensor.offset else {}
    if tensor.layout == "NCHW_VECT_C":
        return {"data_type": "DATA_INT8x4", "format": "TENSOR_NCHW_VECT_C", **fields}
    if tensor.dtype != dtype:
        fields["data_type"] = TYPE_NAMES[tensor.dtype]
    if tensor.layout == "strided":
        fields["stride"] = tensor.strides
    elif tensor.layout != layout:
        fields["format"] = f"TENSOR_{tensor.layout}"
    return fields
