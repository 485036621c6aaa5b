"""Between a PoolingConfig and its problems."""

import dataclasses
from collections.abc import Iterator
from typing import Any, TypeVar

from nvlibs_test.core.element_types import FLOAT
from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.core.tensor import inherited_layout, shape_text
from nvlibs_test.ops.operation import Config, ConfigKind, Fields
from nvlibs_test.ops.pool.problem import POOL_DIRECTIONS, Pooling, PoolMode, PoolProblem
from nvlibs_test.schema import nvlibs_test_pb2 as pb
from nvlibs_test.schema.tensors import (
    read_tensor,
    stated_dtype,
    stated_layout,
    tensor_fields,
    with_output_offset,
)
from nvlibs_test.schema.windows import PADDING_DISPLACES, read_padding, short_lists, window_fields

_MODES: dict[int, PoolMode] = {
    pb.POOLING_MAX: "max",
    pb.POOLING_AVERAGE_COUNT_INCLUDE_PADDING: "avg_include_pad",
    pb.POOLING_AVERAGE_COUNT_EXCLUDE_PADDING: "avg_exclude_pad",
}
_MODE_NAMES = {mode: pb.PoolingMode.Name(number) for number, mode in _MODES.items()}
SLIDING_FIELDS = ("window", "stride", "dilation", "pad", "pad_after", "padding", "ceil_mode")

AnyPooling = TypeVar("AnyPooling", bound=Pooling)


def read(config: Config) -> list[PoolProblem]:
    pool, shared = config.pooling, read_shared(config)
    if pool.HasField("adaptive_rule"):
        raise InvalidProblem("adaptive_rule needs an output_size", "pooling.adaptive_rule")
    forward = PoolProblem.build(
        window=pool.window,
        stride=pool.stride,
        ceil_mode=pool.ceil_mode,
        # Without a stride or a stated output, a window that does not fit is most likely a slip.
        may_be_empty=bool(config.output.dimension) or max(pool.stride, default=1) > 1,
        **read_padding(pool),
        **shared,
    )
    return in_each_direction(forward, config)


def read_shared(config: Config) -> dict[str, Any]:
    """All but the windows, as arguments of a problem's `build`."""
    x = read_tensor(config.input, "input", FLOAT, "NCHW")
    if (dtype := stated_dtype(config.output, "output.data_type")) is not None and dtype != x.dtype:
        raise InvalidProblem(
            f"pooling keeps its type, but the input is {x.dtype} and the output {dtype}",
            "output.data_type",
            "input.data_type",
        )
    return {
        "x": x,
        "mode": _MODES[config.pooling.mode],
        "y_layout": stated_layout(config.output, "output"),
        "y_shape": config.output.dimension,
        "non_finite": pb.NonFinite.Name(config.pooling.non_finite),
    }


def in_each_direction(forward: AnyPooling, config: Config) -> list[AnyPooling]:
    directions = (POOL_DIRECTIONS[config.direction - 1],) if config.direction else POOL_DIRECTIONS
    forward = with_output_offset(forward, config)
    return [dataclasses.replace(forward, direction=direction) for direction in directions]


def write(p: PoolProblem) -> Fields:
    geometry = window_fields(p.axes, p.padding, "stride")
    return write_around(p, {"window": p.window, **geometry, "ceil_mode": p.ceil_mode or None})


def write_around(p: Pooling, windows: Fields) -> Fields:
    """A whole config, given the fields that say where its windows lie."""
    return {
        "input": {"dimension": p.x.shape, **tensor_fields(p.x, FLOAT, "NCHW")},
        "output": {
            "dimension": p.y.shape if 0 in p.y.shape[2:] else None,
            **tensor_fields(p.y, p.x.dtype, inherited_layout(p.x)),
        },
        "pooling": {
            "mode": _MODE_NAMES[p.mode],
            **windows,
            "non_finite": None if p.non_finite == "FINITE_ONLY" else p.non_finite,
        },
    }


def _default_label(config: Config) -> str:
    pool = config.pooling
    size = f"to_{shape_text(pool.output_size)}" if pool.output_size else shape_text(pool.window)
    parts = (_MODES.get(pool.mode), shape_text(config.input.dimension), size)
    return "_".join(filter(None, parts))


def _warnings(config: Config) -> Iterator[tuple[str, str]]:
    pool = config.pooling
    yield from short_lists(config, "pooling", ("window", "stride"))
    if pool.indices and config.direction == pb.POOLING_BWD:
        yield "pooling.indices", "indices are not checked, since only POOLING_FWD returns them"
    # Most cases are ruled out here, without being built a second time.
    all_fit = all(taps <= size for taps, size in zip(pool.window, config.input.dimension[2:]))
    cropped = min((0, *pool.pad, *pool.pad_after)) < 0
    if config.output.dimension or not pool.window or (all_fit and not (cropped or pool.dilation)):
        return
    shape = read(config)[0].y.shape
    if 0 in shape[2:]:
        yield (
            "pooling.window",
            f"the output is empty: on spatial axis {shape[2:].index(0)} the window is larger than"
            f" the padded input. If that is meant, state output {{ dimension: {list(shape)} }}",
        )


POOLING_CONFIG = ConfigKind(
    test_field="pooling_test",
    benchmark_field=None,
    default_label=_default_label,
    warnings=_warnings,
    write_selection=lambda item: {"direction": f"POOLING_{item.problem.direction.upper()}"},
    displaces={
        **PADDING_DISPLACES,
        "window": ("output_size", "adaptive_rule"),
        "output_size": SLIDING_FIELDS,
    },
)
