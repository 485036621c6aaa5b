"""The problems that calls of PyTorch's operators stand for."""

import itertools
import re
from collections.abc import Iterable, Mapping
from typing import Any

from nvlibs_test.core.arrays import ALIGNMENT, Shape
from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, E4M3, E5M2, FLOAT, HALF, INT8, UINT8
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.importers import geometry
from nvlibs_test.importers.epilogue import BIAS, Epilogue, Step, with_epilogue
from nvlibs_test.importers.findings import Entry, Inexpressible
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.conv.problem import ConvProblem, Direction
from nvlibs_test.ops.pool.problem import PoolMode, PoolProblem
from nvlibs_test.ops.quantized_conv.problem import Quantization

Arguments = Mapping[str, Any]  # By their names in the operator's schema.

CONVOLUTIONS = ("aten::convolution", "aten::_convolution")
_TYPES = {
    "float64": DOUBLE, "float32": FLOAT, "float16": HALF, "bfloat16": BFLOAT16,
    "float8_e4m3fn": E4M3, "float8_e5m2": E5M2, "qint8": INT8, "quint8": UINT8,
}  # fmt: skip
_POOLING = re.compile(
    r"aten::_?(?P<adaptive>adaptive_)?(?P<mode>max|avg)_pool(?P<rank>[23])d"
    r"(_with_indices)?(?P<backward>_backward)?"
)


def add_call(entry: Entry, kind: str, arguments: Arguments, result: Any) -> None:
    if kind in CONVOLUTIONS:
        _add_convolution(entry, arguments, "fwd", arguments["input"], arguments["weight"], result)
    elif kind == "aten::convolution_backward":
        x, w, dy = arguments["input"], arguments["weight"], arguments["grad_output"]
        for_x, for_w, for_bias = arguments["output_mask"]
        if for_x:
            _add_convolution(entry, arguments, "bwd_data", result[0], w, dy)
        if for_w:
            _add_convolution(entry, arguments, "bwd_filter", x, result[1], dy)
        if for_bias:
            entry.changes.append(geometry.NO_BIAS_GRADIENT)
    elif (
        re.fullmatch(r"quantized::conv([23]d(_relu)?|_transpose[23]d)", kind)
        and "packed_weight" in arguments
    ):
        _add_quantized(entry, arguments, result, relu=kind.endswith("relu"))
    elif kind == "aten::mean":
        x = _tensor(entry, arguments["self"], "input", len(arguments["dim"]) + 2)
        entry.problems.append(AdaptivePoolProblem.build(x, [1], mode="avg_exclude_pad"))
    elif match := _POOLING.fullmatch(kind):
        _add_pooling(entry, match, arguments, result[0] if isinstance(result, tuple) else result)
    else:
        raise Inexpressible(f"no case stands for {kind}")


def add_steps(entry: Entry, steps: Iterable[Step], has_bias: bool) -> None:
    """Extends the entry of a forward convolution by its bias and the steps that followed it."""
    epilogue = Epilogue()
    for step in itertools.chain([BIAS] if has_bias else [], steps):
        if not epilogue.take(step):
            break
    (conv,) = entry.problems
    assert isinstance(conv, ConvProblem)
    # Where the bias comes from a later step, eager PyTorch runs the kernel that has none.
    entry.problems = [conv] if epilogue.bias and not has_bias else []
    entry.problems.append(epilogue.after(conv))
    entry.changes += epilogue.lost


def is_global_average(arguments: Arguments) -> bool:
    """Whether a mean is the one that PyTorch runs for adaptive average pooling to one element."""
    axes = arguments.get("dim")
    if axes not in ([-1, -2], [-1, -2, -3]) or not arguments.get("keepdim"):
        return False
    return arguments["self"].dim() - len(axes) in (1, 2)  # The channels, and perhaps a batch.


def _tensor(entry: Entry, tensor: Any, role: str, rank: int = 0) -> Tensor:
    """A tensor that is one axis short of `rank` is unbatched, and gets a batch of 1."""
    if (name := str(tensor.dtype).removeprefix("torch.")) not in _TYPES:
        raise Inexpressible(f"no case has the type {name}")
    if str(tensor.layout) != "torch.strided" or tensor.is_nested:
        raise Inexpressible(f"its {role} has no strides")
    shape, strides = tuple(map(int, tensor.shape)), tuple(map(int, tensor.stride()))
    if len(shape) == rank - 1:
        shape, strides = (1, *shape), (max(n * step for n, step in zip(shape, strides)), *strides)
    view = geometry.strided_tensor(entry, shape, _TYPES[name], strides, role)
    # Whole multiples of the alignment are dropped, so that the slices of a batch make one case.
    return view.at_offset(int(tensor.storage_offset()) % (ALIGNMENT // view.dtype.itemsize), role)


def _each(values: Any, rank: int) -> Shape:
    """One value serves every axis."""
    values = (values,) if isinstance(values, int) else tuple(map(int, values))
    return values * rank if len(values) == 1 else values


def _add_convolution(
    entry: Entry, arguments: Arguments, direction: Direction, *tensors: Any
) -> None:
    x, w, y = (_tensor(entry, *pair) for pair in zip(tensors, ("input", "filter", "output")))
    rank, groups = len(x.shape) - 2, int(arguments["groups"])
    stride, pad, dilation = (_each(arguments[n], rank) for n in ("stride", "padding", "dilation"))
    window: dict[str, Any] = {"pad": pad, "stride": stride, "dilation": dilation}
    if arguments["transposed"]:
        window |= {"transposed": True, "output_padding": _each(arguments["output_padding"], rank)}
    conv = ConvProblem.build(x, w, direction, groups=groups, **window, **geometry.like_output(y))
    entry.problems.append(conv)


def _add_quantized(entry: Entry, arguments: Arguments, result: Any, relu: bool) -> None:
    source, packed = arguments["qx"], arguments["packed_weight"]
    weight, bias = packed.unpack()
    if "per_channel" in str(weight.qscheme()):
        scales = weight.q_per_channel_scales().tolist()
        points = weight.q_per_channel_zero_points().tolist()
    else:
        scales, points = [weight.q_scale()], [weight.q_zero_point()]
    conv = ConvProblem.build(
        _tensor(entry, source, "input"),
        _tensor(entry, weight, "filter"),
        pad=packed.padding(),
        stride=packed.stride(),
        dilation=packed.dilation(),
        groups=packed.groups(),
        transposed=packed.transpose(),
        output_padding=packed.output_padding(),
        **geometry.like_output(_tensor(entry, result, "output")),
    )
    quantization = Quantization(
        source.q_scale(), source.q_zero_point(), tuple(scales), tuple(points),
        result.q_scale(), result.q_zero_point(),
    )  # fmt: skip
    entry.problems.append(
        with_epilogue(
            conv,
            bias=bias is not None,
            activation="RELU" if relu else "NO_ACTIVATION",
            quantization=quantization,
        )
    )


def _add_pooling(entry: Entry, kind: re.Match[str], arguments: Arguments, result: Any) -> None:
    if arguments.get("divisor_override") is not None:
        raise Inexpressible("no case has a divisor_override")
    rank = int(kind["rank"])
    x = _tensor(entry, arguments["self"], "input", rank + 2)
    y = _tensor(entry, arguments["grad_output"] if kind["backward"] else result, "output", rank + 2)
    mode: PoolMode = "avg_include_pad" if arguments.get("count_include_pad") else "avg_exclude_pad"
    shared: dict[str, Any] = {
        "direction": "bwd" if kind["backward"] else "fwd",
        "mode": "max" if kind["mode"] == "max" else mode,
        "y_layout": geometry.layout_of(y),
        "y_shape": y.shape,
    }
    if kind["adaptive"]:
        entry.problems.append(AdaptivePoolProblem.build(x, y.shape[2:], **shared))
        return
    taps = _each(arguments["kernel_size"], rank)
    entry.problems.append(
        PoolProblem.build(
            x,
            taps,
            stride=_each(arguments["stride"], rank) or taps,
            pad=_each(arguments["padding"], rank),
            dilation=_each(arguments.get("dilation", 1), rank),
            ceil_mode=bool(arguments["ceil_mode"]),
            **shared,
        )
    )
