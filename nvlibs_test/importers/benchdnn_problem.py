"""The problem that a benchdnn descriptor stands for, under one value of each option."""

import copy
import re
from collections.abc import Mapping
from typing import Any, TypeVar

from nvlibs_test.core.arrays import Shape
from nvlibs_test.core.element_types import (
    BFLOAT16,
    DOUBLE,
    E4M3,
    E5M2,
    FLOAT,
    HALF,
    INT8,
    INT32,
    UINT8,
    DType,
    is_integer,
)
from nvlibs_test.core.errors import near_miss
from nvlibs_test.core.tensor import Layout, Tensor
from nvlibs_test.importers import geometry, pointwise
from nvlibs_test.importers.benchdnn_descriptor import Descriptor, Malformed
from nvlibs_test.importers.epilogue import Addend, Epilogue, Step, residual, with_epilogue
from nvlibs_test.importers.findings import Entry, Inexpressible
from nvlibs_test.ops.conv.problem import ConvProblem, Direction
from nvlibs_test.ops.pool.problem import PoolDirection, PoolMode, PoolProblem
from nvlibs_test.ops.quantized_conv.problem import Quantization

_ATTRIBUTES = ("attr-scales", "attr-zero-points", "attr-post-ops")
# In the order in which benchdnn prints them, and nests its loops over their lists.
OPTIONS = (
    *("dir", "dt", "cfg", "bia-dt", "stag", "wtag", "dtag", "tag", "strides", "alg"),
    *_ATTRIBUTES,
    "mb",
)

_TYPES = {
    "f64": DOUBLE, "f32": FLOAT, "f16": HALF, "bf16": BFLOAT16,
    "f8_e4m3": E4M3, "f8_e5m2": E5M2, "s8": INT8, "u8": UINT8, "s32": INT32,
}  # fmt: skip
_DIRECTIONS: dict[str, Direction] = {
    "FWD_B": "fwd", "FWD_D": "fwd", "FWD_I": "fwd",
    "BWD_D": "bwd_data", "BWD_W": "bwd_filter", "BWD_WB": "bwd_filter",
}  # fmt: skip
_POOL_DIRECTIONS: dict[str, PoolDirection] = {"FWD_D": "fwd", "FWD_I": "fwd", "BWD_D": "bwd"}
_POOL_MODES: dict[str, PoolMode] = {
    "MAX": "max", "POOLING_MAX": "max",
    "AVG_NP": "avg_exclude_pad", "POOLING_AVG_EXCLUDE_PADDING": "avg_exclude_pad",
    "AVG_P": "avg_include_pad", "POOLING_AVG_INCLUDE_PADDING": "avg_include_pad",
}  # fmt: skip
_TAGS: dict[Layout, str] = {
    "NCHW": r"abx|abcd?e?|ncd?h?w|g?oid?h?w",
    "NHWC": r"axb|acd?e?b|nd?h?wc|g?od?h?wi",
}
_NUMBER = r"-?[0-9]{1,9}(?:\.[0-9]*)?"
_SUM = re.compile(rf"sum(?::({_NUMBER}))?")
_ELTWISE = re.compile(rf"(?:eltwise_)?([a-z_0-9]+?)(?::({_NUMBER}))?(?::({_NUMBER}))?")
_BINARY_ADD = re.compile(r"(?:binary_)?add:(\w+):(\w+)(?::(\w+))?")
_ROLES = {"src": "input", "wei": "filter", "dst": "output"}
_MAX_CHANNEL_SCALES = 1 << 16

Options = Mapping[str, str]
_T = TypeVar("_T")


def add_problem(entry: Entry, driver: str, descriptor: Descriptor, options: Options) -> None:
    """Raises Malformed, or the reason that no case can state it."""
    batch = batch_size(descriptor, options)
    if driver == "pool":
        _add_pooling(entry, descriptor, batch, options)
    else:
        _add_convolution(entry, descriptor, batch, options, transposed=driver == "deconv")


def batch_size(descriptor: Descriptor, options: Options) -> int:
    if not re.fullmatch("[0-9]{1,18}", mb := options.get("mb", "0")):
        raise Malformed(f"--mb={mb} is not a number")
    return int(mb) or descriptor.values.get("mb", 2)


def _add_pooling(entry: Entry, descriptor: Descriptor, batch: int, options: Options) -> None:
    if descriptor.values.keys() & {"g", "oc"}:
        raise Malformed("pooling has no g or oc; for convolutions, give --driver")
    channels = descriptor.positive("ic")
    axes, outputs = descriptor.geometry("pool")
    dtype, other = _types(options, 2)
    if other != dtype:
        raise Inexpressible("pooling keeps its type in a case")
    shape = (batch, channels, *(axis.size for axis in axes))
    x = Tensor.build(shape, dtype, _layout(entry, options, "tag", "NCHW"))
    direction = _chosen(options, "dir", "FWD_D", _POOL_DIRECTIONS)
    window: dict[str, Any] = geometry.fitted(axes, outputs)
    mode = _chosen(options, "alg", "max", _POOL_MODES)
    taps = [axis.taps for axis in axes]
    entry.problems.append(PoolProblem.build(x, taps, direction, mode=mode, **window))
    _ignore(entry, options, *_ATTRIBUTES)


def _add_convolution(
    entry: Entry, descriptor: Descriptor, batch: int, options: Options, transposed: bool
) -> None:
    ic, oc, groups = (
        descriptor.positive("ic"),
        descriptor.positive("oc"),
        descriptor.positive("g", 1),
    )
    axes, outputs = descriptor.geometry("deconv" if transposed else "conv")
    direction = _chosen(options, "dir", "FWD_B", _DIRECTIONS)
    bias = options.get("dir", "FWD_B").upper().endswith("B")
    bias = direction != "bwd_data" and (bias or options.get("bia-dt", "undef") != "undef")
    if ic % groups or oc % groups:
        raise Inexpressible(f"ic{ic} and oc{oc} do not divide into {groups} groups")

    x_type, w_type, y_type = _types(options, 3)
    x_strides, w_strides, y_strides = _strides(options)
    layout = _layout(entry, options, "stag", "NCHW")
    shape = (batch, ic, *(axis.size for axis in axes))
    x = _tensor(entry, shape, x_type, x_strides, layout, "input")
    y_layout = _layout(entry, options, "dtag", layout)
    y = _tensor(entry, (batch, oc, *outputs), y_type, y_strides, y_layout, "output")
    channels = (ic, oc // groups) if transposed else (oc, ic // groups)
    w_shape = (*channels, *(axis.taps for axis in axes))
    if len(w_strides) == len(w_shape) + 1:  # The first is the step between groups.
        w_strides = _without_group_stride(entry, w_strides, oc // groups, groups)
    if transposed and w_strides and groups > 1:
        entry.changes.append("no case has the strides of a grouped deconvolution's filter")
        w_strides = ()
    elif transposed and len(w_strides) > 1:  # oneDNN lists the output channel first here too.
        w_strides = (w_strides[1], w_strides[0], *w_strides[2:])
    w = _tensor(
        entry, w_shape, w_type, w_strides, _layout(entry, options, "wtag", layout), "filter"
    )

    window = geometry.transposed(axes, outputs) if transposed else geometry.fitted(axes, outputs)
    arguments = {"groups": groups, **window, **geometry.like_output(y)}
    if direction == "fwd":
        beta, epilogue = _post_ops(entry, options, y, Epilogue(is_integer(x_type), bias))
        conv = ConvProblem.build(x, w, beta=beta, **arguments)
        quantization = _quantization(entry, options, conv)
        entry.problems.append(epilogue.after(conv, quantization))
        return
    entry.problems.append(with_epilogue(ConvProblem.build(x, w, direction, **arguments)))
    _ignore(entry, options, *_ATTRIBUTES)
    if bias:
        entry.changes.append(geometry.NO_BIAS_GRADIENT)


def _chosen(options: Options, name: str, default: str, choices: Mapping[str, _T]) -> _T:
    if (value := options.get(name, default)).upper() not in choices:
        raise Malformed(f"unknown --{name}={value}; {near_miss(value, choices)}")
    return choices[value.upper()]


def _types(options: Options, count: int) -> list[DType]:
    # In older releases, --cfg=u8s8f32 stood for --dt=u8:s8:f32.
    older = re.findall(r"[a-z]+[0-9]*", options.get("cfg", "f32"))
    names = options["dt"].split(":") if "dt" in options else older
    if len(names) not in (1, count):
        raise Malformed(f"--dt takes 1 or {count} types, not {len(names)}")
    for name in names:
        if name not in _TYPES:
            raise Inexpressible(f"no case has the type {name}")
    return [_TYPES[name] for name in names] * (count // len(names))


def _layout(entry: Entry, options: Options, name: str, default: Layout) -> Layout:
    tag = options.get(name, "any")
    for layout, pattern in _TAGS.items():
        if re.fullmatch(pattern, tag):
            return layout
    if tag not in ("any", "undef"):
        entry.changes.append(f"no case has the layout --{name}={tag}, so it is {default}")
    return default


def _strides(options: Options) -> list[Shape]:
    parts = options.get("strides", "::").split(":")
    if len(parts) != 3 or not all(re.fullmatch("([0-9]{1,18}(x[0-9]{1,18})*)?", p) for p in parts):
        raise Malformed("--strides takes src:wei:dst, each empty or like 48x1x12x3")
    return [tuple(map(int, part.split("x"))) if part else () for part in parts]


def _without_group_stride(entry: Entry, strides: Shape, filters: int, groups: int) -> Shape:
    """A case has one axis for the groups and the `filters` of each, so one stride must do."""
    between_groups, between_filters, *rest = strides
    if filters == 1:
        return (between_groups, *rest)
    if groups == 1 or between_groups == filters * between_filters:
        return (between_filters, *rest)
    entry.changes.append("the filter's groups are not evenly spaced with its rows, so it is packed")
    return ()


def _tensor(
    entry: Entry, shape: Shape, dtype: DType, strides: Shape, layout: Layout, role: str
) -> Tensor:
    if strides:
        return geometry.strided_tensor(entry, shape, dtype, strides, role)
    return Tensor.build(shape, dtype, layout, role)


def _post_ops(
    entry: Entry, options: Options, y: Tensor, epilogue: Epilogue
) -> tuple[float, Epilogue]:
    """Beta, and `epilogue` with the steps after it. Unless a case can state all, it gets none."""
    posts = list(filter(None, options.get("attr-post-ops", "").lower().split("+")))
    beta, extended = 0.0, copy.deepcopy(epilogue)
    if posts and (match := _SUM.fullmatch(posts[0])):
        beta, posts = float(match[1] or 1), posts[1:]
    steps = (_post_op(post, y) for post in posts)
    if all(step and extended.take(step) for step in steps) and not extended.lost:
        return beta, extended
    _ignore(entry, options, "attr-post-ops")
    return 0, epilogue


def _post_op(text: str, y: Tensor) -> Step | None:
    if match := _SUM.fullmatch(text):  # After the activation, the old output is a residual.
        return residual(Addend()) if float(match[1] or 1) == 1 else None
    if match := _BINARY_ADD.fullmatch(text):
        dtype, policy, tag = match.groups()
        layouts = [layout for layout, pattern in _TAGS.items() if re.fullmatch(pattern, tag or "")]
        is_whole = policy in ("per_tensor", str(2 ** len(y.shape) - 1))
        is_known = (
            dtype in _TYPES and _TYPES[dtype] == y.dtype and (layouts or tag in (None, "any"))
        )
        return residual(Addend(layout=next(iter(layouts), None))) if is_whole and is_known else None
    if not (match := _ELTWISE.fullmatch(text)):
        return None
    name, alpha, beta = match[1], float(match[2] or 0), float(match[3] or 0)
    functions: dict[str, pointwise.Function] = {
        **dict.fromkeys(("clip", "clip_v2"), pointwise.clip(alpha, beta)),
        "gelu_erf": pointwise.gelu(by_tanh=False),
        "gelu_tanh": pointwise.gelu(by_tanh=True),
        "hardswish": lambda z: z * pointwise.hard_sigmoid(alpha, beta)(z),
        "logistic": pointwise.SIGMOID,
        "relu": pointwise.leaky_relu(alpha),
        "swish": pointwise.swish(alpha),
        "tanh": pointwise.TANH,
    }
    return pointwise.step_of(name, functions[name]) if name in functions else None


def _quantization(entry: Entry, options: Options, conv: ConvProblem) -> Quantization | None:
    fields: dict[str, Any] = {}
    integers = conv.x.dtype in (INT8, UINT8) and conv.y.dtype != FLOAT and not conv.beta
    scaled = integers and conv.y.dtype != INT32
    for name, field, number, possible in (
        ("attr-scales", "scale", _NUMBER, scaled),
        ("attr-zero-points", "zero_point", "-?[0-9]{1,9}", integers),
    ):
        for part in filter(None, options.get(name, "").split("+")):
            # A trailing * meant that the value is passed at run time.
            common = re.fullmatch(rf"(src|wei|dst):(?:common|host_scalar):({number})\*?", part)
            channels = conv.y.shape[1]
            if common and possible and (scaled or common[1] != "dst"):
                value = float(common[2]) if field == "scale" else int(common[2])
                key = f"{_ROLES[common[1]]}_{field}"
                fields[key] = (value,) if key == "filter_scale" else value
            elif scaled and (field, part) == ("scale", "wei:per_oc"):
                if channels > _MAX_CHANNEL_SCALES:
                    raise Inexpressible(f"{channels} scales are too many to write out")
                # The file gives no values.
                fields["filter_scale"] = tuple(0.5 ** (1 + k % 3) for k in range(channels))
            else:
                entry.changes.append(f"--{name}={part} is ignored")
    return Quantization(**fields) if fields else None


def _ignore(entry: Entry, options: Options, *names: str) -> None:
    entry.changes += [f"--{name}={options[name]} is ignored" for name in names if name in options]
