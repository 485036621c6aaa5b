"""A problem as an ONNX model, for the engines that read one."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nvlibs_test.backends import emulation, pool_emulation
from nvlibs_test.backends.lowering import (
    Dialect,
    Problem,
    Sliding,
    as_sliding,
    core_of,
    dropped_windows,
    memory_order,
    memory_shape,
    packed,
)
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import Unsupported
from nvlibs_test.core.element_types import BFLOAT16, FLOAT, INT32
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.core.window import Padding
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.problem import ACTIVATION_RANGES, FusedConvProblem
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.quantized_conv.problem import Quantization, QuantizedConvProblem

WEIGHTS = ("w", "bias")
_AUTO_PAD: dict[Padding, str] = {"VALID": "VALID", "SAME": "SAME_UPPER", "SAME_LOWER": "SAME_LOWER"}
_BASE_OPSET = 18


def dialect(problem: Problem) -> Dialect:
    layout = packed(problem.x)
    rules = list(_AUTO_PAD) if _rule_applies(core_of(problem)) else []
    return Dialect("non_negative", rules, {"x": layout, "w": "NCHW", "y": layout})


def emulated(problem: Problem) -> tuple[str, ...]:
    """What `to_model` works out in the engine's place."""
    slides = isinstance(problem, AdaptivePoolProblem) and not _is_global(problem)
    return (pool_emulation.ADAPTIVE,) if slides else ()


def has_qdq_form(problem: Problem) -> bool:
    return isinstance(problem, QuantizedConvProblem) and problem.y.dtype != INT32


def to_model(
    problem: Problem,
    constants: Mapping[str, Array] | None = None,
    opset: int = 0,
    *,
    qdq: bool = False,
) -> onnx.ModelProto:
    """One Conv, ConvTranspose, QLinearConv, ConvInteger or pooling node, or raises Unsupported.

    An activation is a second node, and an NHWC tensor passes through a Transpose, as exporters
    write them. Operands keep their names, and those in `constants` become initializers.
    The opset is the lowest that defines the problem, from 18, unless `opset` is higher.
    With `qdq`, a Conv between DequantizeLinear and QuantizeLinear takes QLinearConv's place.
    """
    graph = _Graph(constants or {}, max(opset, _BASE_OPSET))
    names = {name: graph.operand(name, tensor) for name, tensor in problem.operands.items()}
    if isinstance(problem, AdaptivePoolProblem):
        value = _adaptive_pool(graph, problem, names)
    elif isinstance(problem, PoolProblem):
        value = _pool(graph, problem, names)
    elif isinstance(problem, QuantizedConvProblem):
        value = _quantized(graph, problem, names, qdq)
    elif isinstance(problem, FusedConvProblem):
        value = _conv(graph, problem.conv, names)
        if problem.activation == "RELU":
            value = graph.node("Relu", value)
        elif problem.activation == "RELU6":
            value = graph.clip(value, ACTIVATION_RANGES["RELU6"], problem.y)
    else:
        value = _conv(graph, problem, names)
    return graph.model(value, problem.result)


class _Graph:
    def __init__(self, constants: Mapping[str, Array], opset: int) -> None:
        self._constants, self._opset = constants, opset
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._initializers: list[onnx.TensorProto] = []

    def require_opset(self, opset: int) -> None:
        self._opset = max(self._opset, opset)

    def operand(self, name: str, tensor: Tensor) -> str:
        if tensor.dtype == BFLOAT16:
            self.require_opset(22)
        shape = (tensor.size,) if name == "bias" else memory_shape(tensor)
        if name in self._constants:
            array = self._constants[name].reshape(shape)
            self._initializers.append(numpy_helper.from_array(array, name))
        else:
            self._inputs.append(helper.make_tensor_value_info(name, _element(tensor), shape))
        if tensor.layout != "NHWC":
            return name
        return self.node("Transpose", name, perm=np.argsort(memory_order(tensor)).tolist())

    def constant(self, value: Any, dtype: Any) -> str:
        name = f"constant_{len(self._initializers)}"
        self._initializers.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def clip(self, value: str, ends: Sequence[float], tensor: Tensor) -> str:
        return self.node("Clip", value, *(self.constant(end, tensor.dtype) for end in ends))

    def model(self, value: str, result: Tensor) -> onnx.ModelProto:
        if result.layout == "NHWC":
            value = self.node("Transpose", value, perm=memory_order(result))
        # The sizes are left for the engine to work out, since that is part of what is checked.
        output = helper.make_tensor_value_info(value, _element(result), [None] * len(result.shape))
        graph = helper.make_graph(self._nodes, "case", self._inputs, [output], self._initializers)
        opsets = [helper.make_opsetid("", self._opset)]
        # Older engines refuse a newer IR version, whatever the model holds.
        ir_version = helper.find_min_ir_version_for(opsets)
        return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)


def _element(tensor: Tensor) -> int:
    return helper.np_dtype_to_tensor_dtype(tensor.dtype)


def _rule_applies(problem: Sliding | AdaptivePoolProblem) -> bool:
    """Whether ONNX's `auto_pad` means what the problem's `padding` does."""
    if isinstance(problem, PoolProblem):  # Under VALID, ONNX's output size ignores ceil mode.
        return not (problem.ceil_mode and problem.padding == "VALID")
    if isinstance(problem, ConvProblem) and problem.direction == "bwd_data":
        # Under SAME, ConvTranspose multiplies each size by its stride.
        whole = all(a.size % a.stride == 0 and a.reach >= a.stride for a in problem.axes)
        return whole or problem.padding == "VALID"
    return True


def _window(problem: Sliding) -> dict[str, Any]:
    attributes: dict[str, Any] = {
        "kernel_shape": [axis.taps for axis in problem.axes],
        "strides": problem.stride,
    }
    if max(problem.dilation) > 1:
        attributes["dilations"] = problem.dilation
    if problem.padding in _AUTO_PAD and _rule_applies(problem):
        return {**attributes, "auto_pad": _AUTO_PAD[problem.padding]}
    pads = problem.pad_before + problem.pad_after
    if min(pads) < 0:
        raise Unsupported("ONNX has no negative pads")
    return {**attributes, "pads": pads}


def _conv_attributes(problem: ConvProblem) -> dict[str, Any]:
    if emulation.emulated(problem, pads=False):
        raise Unsupported("ONNX has no flipped filter, and no alpha and beta")
    return {**_window(problem), "group": problem.groups}


def _conv(graph: _Graph, problem: ConvProblem, names: Mapping[str, str]) -> str:
    emulation.require_one_type(problem)
    if problem.direction == "bwd_filter":
        raise Unsupported("ONNX has no filter gradient")
    attributes = _conv_attributes(problem)
    if problem.direction == "fwd":
        return graph.node("Conv", *names.values(), **attributes)
    unread = [(a.size + a.before + a.after - a.reach) % a.stride for a in problem.axes]
    return graph.node("ConvTranspose", names["y"], names["w"], output_padding=unread, **attributes)


def _quantized(
    graph: _Graph, problem: QuantizedConvProblem, names: Mapping[str, str], qdq: bool
) -> str:
    if problem.y.dtype == FLOAT or (problem.bias and problem.bias.dtype != INT32):
        raise Unsupported("ONNX's integer convolutions have no float bias or output")
    attributes, q = _conv_attributes(problem.conv), problem.quantization or Quantization()
    filter_scale = np.array(q.filter_scale if q.per_channel else q.filter_scale[0])
    x_zero = graph.constant(q.input_zero_point, problem.x.dtype)
    w_zero = graph.constant(np.full(filter_scale.shape, q.filter_zero_point), problem.w.dtype)
    if problem.y.dtype == INT32:
        value = graph.node("ConvInteger", names["x"], names["w"], x_zero, w_zero, **attributes)
        if problem.bias:
            shape = graph.constant(problem.bias.shape, np.int64)
            value = graph.node("Add", value, graph.node("Reshape", names["bias"], shape))
    else:
        x = names["x"], graph.constant(q.input_scale, FLOAT), x_zero
        w = names["w"], graph.constant(filter_scale, FLOAT), w_zero
        y_zero = graph.constant(q.output_zero_point, problem.y.dtype)
        y = graph.constant(q.output_scale, FLOAT), y_zero
        bias = [names["bias"]] if problem.bias else []
        if qdq:
            scaled = [(name, graph.constant(q.input_scale * filter_scale, FLOAT)) for name in bias]
            reals = [graph.node("DequantizeLinear", *inputs, axis=0) for inputs in (x, w, *scaled)]
            value = graph.node("QuantizeLinear", graph.node("Conv", *reals, **attributes), *y)
        else:
            value = graph.node("QLinearConv", *x, *w, *y, *bias, **attributes)
    if problem.activation == "NO_ACTIVATION":
        return value
    return graph.clip(value, [end + q.output_zero_point for end in problem.steps], problem.y)


def _pool(graph: _Graph, problem: PoolProblem, names: Mapping[str, str]) -> str:
    if problem.direction != "fwd":
        raise Unsupported("ONNX has no pooling gradient")
    attributes = {**_window(problem), "ceil_mode": int(problem.ceil_mode)}
    if "pads" in attributes and (dropped := dropped_windows(problem)):
        if dropped > 1:
            raise Unsupported("ONNX's ceil mode drops only the last window in the trailing padding")
        graph.require_opset(22)  # The first to drop a window that starts in the trailing padding.
    if problem.mode == "max":
        return graph.node("MaxPool", names["x"], **attributes)
    if "dilations" in attributes:
        graph.require_opset(19)
    counted = int(problem.mode == "avg_include_pad")
    return graph.node("AveragePool", names["x"], count_include_pad=counted, **attributes)


def _is_global(problem: AdaptivePoolProblem) -> bool:
    return problem.direction == "fwd" and max(problem.output_size) == 1


def _adaptive_pool(graph: _Graph, problem: AdaptivePoolProblem, names: Mapping[str, str]) -> str:
    if not _is_global(problem):
        return _pool(graph, as_sliding(problem), names)
    return graph.node("GlobalMaxPool" if problem.mode == "max" else "GlobalAveragePool", names["x"])
