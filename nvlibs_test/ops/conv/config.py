"""Between a ConvolutionConfig and its problems."""

import dataclasses
from collections.abc import Iterator
from typing import Any, cast

from nvlibs_test.core.case_data import NonFinite, SpecialData
from nvlibs_test.core.element_types import FLOAT
from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.core.item import Item
from nvlibs_test.core.tensor import inherited_layout, shape_text
from nvlibs_test.ops.conv.problem import (
    DIRECTIONS,
    ConvProblem,
    Direction,
    MathType,
    default_compute_dtype,
)
from nvlibs_test.ops.operation import Config, ConfigKind, Fields
from nvlibs_test.schema import nvlibs_test_pb2 as pb
from nvlibs_test.schema.tensors import (
    TYPE_NAMES,
    read_tensor,
    stated_dtype,
    stated_layout,
    tensor_fields,
    with_output_offset,
)
from nvlibs_test.schema.windows import PADDING_DISPLACES, read_padding, short_lists, window_fields


def read(config: Config) -> list[ConvProblem]:
    forward = read_forward(config)
    return [dataclasses.replace(forward, direction=d) for d in _directions(config) or DIRECTIONS]


def read_one(config: Config) -> ConvProblem:
    """Reads one problem, in the stated direction or else forward, for forward-only operations."""
    (direction,) = _directions(config) or ("fwd",)
    return dataclasses.replace(read_forward(config), direction=direction)


def read_forward(config: Config) -> ConvProblem:
    conv = config.convolution
    x = read_tensor(config.input, "input", FLOAT, "NCHW")
    problem = ConvProblem.build(
        x,
        read_tensor(config.filter, "filter", x.dtype, inherited_layout(x)),
        y_dtype=stated_dtype(config.output, "output.data_type"),
        y_layout=stated_layout(config.output, "output", inherited_layout(x)),
        y_shape=config.output.dimension,
        stride=conv.filter_stride,
        groups=conv.group_count or 1,
        flip=conv.mode == pb.CONVOLUTION,
        alpha=1 - config.one_minus_alpha,
        beta=config.beta,
        compute_dtype=stated_dtype(conv, "convolution.compute_mode"),
        math_type=cast(MathType, pb.MathType.Name(conv.math_type)),
        transposed=conv.transposed,
        output_padding=conv.output_padding,
        **read_padding(conv),
    ).with_special(
        cast(NonFinite, pb.NonFinite.Name(config.non_finite)),
        cast(SpecialData, pb.SpecialData.Name(config.special_data)),
        config.may_saturate,
    )
    return with_output_offset(problem, config)


def _default_label(config: Config) -> str:
    shapes = (config.input.dimension, config.filter.dimension)
    return "_".join(shape_text(shape) for shape in shapes if shape)


def _warnings(config: Config) -> Iterator[tuple[str, str]]:
    return short_lists(config, "convolution", ("filter_stride", "output_padding"))


def write(p: ConvProblem) -> Fields:
    inherited = (p.x.dtype, inherited_layout(p.x))
    default_compute = default_compute_dtype(p.x)
    return {
        "input": {"dimension": p.x.shape, **tensor_fields(p.x, FLOAT, "NCHW")},
        "filter": {"dimension": p.w.shape, **tensor_fields(p.w, *inherited)},
        "output": tensor_fields(p.y, *inherited),
        "convolution": {
            "transposed": p.transposed or None,
            **window_fields(p.stated_axes, p.padding, "filter_stride"),
            "output_padding": p.output_padding if _states_output_padding(p) else None,
            "group_count": p.groups if p.groups > 1 else None,
            "mode": None if p.flip else "CROSS_CORRELATION",
            "compute_mode": (
                None if p.compute_dtype == default_compute else TYPE_NAMES[p.compute_dtype]
            ),
            "math_type": None if p.math_type == "DEFAULT_MATH" else p.math_type,
        },
        "one_minus_alpha": 1 - p.alpha or None,
        "beta": p.beta or None,
        **p.stated_special,
        "may_saturate": p.may_saturate or None,
    }


def _states_output_padding(p: ConvProblem) -> bool:
    """SAME and SAME_LOWER work out their own."""
    return any(p.output_padding) and p.padding in ("EXPLICIT", "VALID")


def _directions(config: Config) -> tuple[Direction, ...]:
    """The direction that a config states, if it states one."""
    field = config.WhichOneof("algo_oneof")
    if field == "find_algo":
        raise InvalidProblem("find_algo is for benchmarks only; use all_algos", field)
    if field in ("fwd_algo", "bwd_data_algo") and config.convolution.transposed:
        raise InvalidProblem(
            f"{field} names an algorithm of another call, since cuDNN runs a transposed convolution"
            " as a data gradient; use all_algos, and choose with --nv_algo",
            field,
        )
    if field in (None, "all_algos"):
        return (DIRECTIONS[config.all_algos - 1],) if config.all_algos else ()
    return (field.removesuffix("_algo"),)


def _read_options(config: Config) -> dict[str, Any]:
    options = {}
    if config.HasField("workspace_limit"):
        options["workspace_limit"] = config.workspace_limit
    field = config.WhichOneof("algo_oneof")
    if field not in (None, "all_algos", "find_algo"):
        names = config.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
        options["algo"] = names[getattr(config, field)].name
    return options


def _write_selection(item: Item) -> Fields:
    direction = item.problem.direction
    if item.algo:
        return {f"{direction}_algo": item.algo}
    return {"all_algos": f"CONVOLUTION_{direction.upper()}"}


CONVOLUTION_CONFIG = ConfigKind(
    test_field="convolution_test",
    benchmark_field="convolution_benchmark",
    default_label=_default_label,
    warnings=_warnings,
    read_options=_read_options,
    write_selection=_write_selection,
    displaces={**PADDING_DISPLACES, "activation": ("activation_slope", "gelu_tanh")},
)
