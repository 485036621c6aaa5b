"""A problem as an ONNX model, for the engines that read one."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nvlibs_test.backends.ceil_mode import dropped_windows
from nvlibs_test.backends.lowering.dialect import Dialect
from nvlibs_test.backends.onnx_forms import DYNAMIC, PAD_NODE, POOL_FILLS
from nvlibs_test.backends.programs import (
    WEIGHTS,
    memory_order,
    memory_shape,
    packed,
)
from nvlibs_test.backends.refusals import NO_SLIDING_WINDOW, require_known, require_one_type
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import Unsupported
from nvlibs_test.core.element_types import BFLOAT16, FLOAT, INT32
from nvlibs_test.core.problem import Problem
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.core.window import Padding
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.activations import ACTIVATION_RANGES
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.pool_indices.problem import PoolIndicesProblem
from nvlibs_test.ops.quantized_conv.problem import Quantization, QuantizedConvProblem

_AUTO_PAD: dict[Padding, str] = {"VALID": "VALID", "SAME": "SAME_UPPER", "SAME_LOWER": "SAME_LOWER"}
_BASE_OPSET = 18
# Each mode's operator under a sliding window, its attributes, and its operator for a whole image.
_POOLS: dict[str, tuple[str, dict[str, int], str]] = {
    "max": ("MaxPool", {}, "GlobalMaxPool"),
    "avg_include_pad": ("AveragePool", {"count_include_pad": 1}, "GlobalAveragePool"),
    "avg_exclude_pad": ("AveragePool", {"count_include_pad": 0}, "GlobalAveragePool"),
}
_CLAMPS = ("NO_ACTIVATION", "RELU", "RELU6")  # The activations that an integer model knows.


def conv_dialect(problem: ConvProblem) -> Dialect:
    return dataclasses.replace(_dialect(problem.x, _conv_rules(problem)), wide_output_padding=True)


def pool_dialect(problem: PoolProblem) -> Dialect:
    return _dialect(problem.x, _pool_rules(problem))


def adaptive_pool_dialect(problem: AdaptivePoolProblem) -> Dialect:
    return dataclasses.replace(_dialect(problem.x, ()), adaptive=_is_global(problem))


def pool_indices_dialect(problem: PoolIndicesProblem) -> Dialect:
    if isinstance(problem.pool, PoolProblem):
        return pool_dialect(problem.pool)
    return dataclasses.replace(_dialect(problem.x, ()), adaptive=False)


def _dialect(x: Tensor, rules: tuple[Padding, ...]) -> Dialect:
    return Dialect("non_negative", rules, {"x": packed(x), "w": "NCHW", "y": packed(x)})


def has_qdq_form(problem: QuantizedConvProblem) -> bool:
    return problem.y.dtype != INT32


def has_integer_operator(problem: QuantizedConvProblem) -> bool:
    return not problem.conv.transposed


def to_model(
    problem: Problem,
    constants: Mapping[str, Array] | None = None,
    opset: int = 0,
    *,
    qdq: bool = False,
    column_major: bool = False,
    form: str = "",
) -> onnx.ModelProto:
    """One Conv, ConvTranspose, QLinearConv, ConvInteger or pooling node, or raises Unsupported.

    An epilogue adds nodes, and an NHWC tensor passes through a Transpose, as exporters
    write them. Operands keep their names, and those in `constants` become initializers.
    The opset is the lowest that defines the problem, from 18, unless `opset` is higher.
    With `qdq`, a Conv between DequantizeLinear and QuantizeLinear takes QLinearConv's place.
    `form` may be one of `other_forms(problem)`. Any other gives the usual model.
    `column_major` is the order of MaxPool's indices. The model's first output is the result.
    """
    require_known(problem.operation, _NODES)
    graph = _Graph(constants or {}, max(opset, _BASE_OPSET), qdq, form)
    graph.column_major = column_major
    names = {name: graph.operand(name, tensor) for name, tensor in problem.operands.items()}
    return graph.model(_NODES[problem.operation](graph, problem, names), problem.result)


class _Graph:
    def __init__(self, constants: Mapping[str, Array], opset: int, qdq: bool, form: str) -> None:
        self.form = form
        self._constants, self._opset, self.qdq = constants, opset, qdq
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._initializers: list[onnx.TensorProto] = []
        self._later_outputs: list[onnx.ValueInfoProto] = []
        self.column_major = False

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
            is_dynamic = self.form == DYNAMIC and name not in WEIGHTS
            sizes = _dynamic_shape(name, tensor) if is_dynamic else shape
            self._inputs.append(helper.make_tensor_value_info(name, _element(tensor), sizes))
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

    def add_indices(self) -> str:
        """Gives the last node, a MaxPool, its second output. Returns that, cast to int32."""
        pool = self._nodes[-1]
        pool.output.append("indices")
        if self.column_major:
            pool.attribute.append(helper.make_attribute("storage_order", 1))
        return self.node("Cast", "indices", to=onnx.TensorProto.INT32)

    def keep(self, value: str, tensor: Tensor) -> None:
        """Makes `value` a further output, so that no optimiser drops it."""
        sizes = [None] * len(tensor.shape)
        self._later_outputs.append(helper.make_tensor_value_info(value, _element(tensor), sizes))

    def clip(self, value: str, ends: Sequence[float], tensor: Tensor) -> str:
        return self.node("Clip", value, *(self.constant(end, tensor.dtype) for end in ends))

    def pad(self, value: str, problem: ConvProblem | PoolProblem, fill: float) -> str:
        pads = self.constant((0, 0, *problem.pad_before, 0, 0, *problem.pad_after), np.int64)
        return self.node("Pad", value, pads, self.constant(fill, problem.x.dtype))

    def model(self, value: str, result: Tensor) -> onnx.ModelProto:
        if result.layout == "NHWC":
            value = self.node("Transpose", value, perm=memory_order(result))
        # The sizes are left for the engine to work out, since that is part of what is checked.
        output = helper.make_tensor_value_info(value, _element(result), [None] * len(result.shape))
        outputs = [output, *self._later_outputs]
        graph = helper.make_graph(self._nodes, "case", self._inputs, outputs, self._initializers)
        opsets = [helper.make_opsetid("", self._opset)]
        # Older engines refuse a newer IR version, whatever the model holds.
        ir_version = helper.find_min_ir_version_for(opsets)
        return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)


def _element(tensor: Tensor) -> int:
    return helper.np_dtype_to_tensor_dtype(tensor.dtype)


def _dynamic_shape(name: str, tensor: Tensor) -> Sequence[int | str]:
    """Only the channels are known, as in an exported model."""
    return [tensor.shape[1] if axis == 1 else f"{name}_{axis}" for axis in memory_order(tensor)]


def _conv_rules(problem: ConvProblem) -> tuple[Padding, ...]:
    """The rules for which ONNX's `auto_pad` means what ours do."""
    whole = all(a.size % a.stride == 0 and a.reach >= a.stride for a in problem.axes)
    if problem.ordinary.direction == "bwd_data" and not whole:
        return ("VALID",)  # Under SAME, ConvTranspose multiplies each size by its stride.
    return tuple(_AUTO_PAD)


def _pool_rules(problem: PoolProblem) -> tuple[Padding, ...]:
    """Under VALID, ONNX's output size ignores ceil mode."""
    return ("SAME", "SAME_LOWER") if problem.ceil_mode else tuple(_AUTO_PAD)


def _window(problem: ConvProblem | PoolProblem, rules: tuple[Padding, ...]) -> dict[str, Any]:
    attributes: dict[str, Any] = {
        "kernel_shape": [axis.taps for axis in problem.axes],
        "strides": problem.stride,
    }
    if max(problem.dilation) > 1:
        attributes["dilations"] = problem.dilation
    if problem.padding in rules:
        return {**attributes, "auto_pad": _AUTO_PAD[problem.padding]}
    pads = problem.pad_before + problem.pad_after
    if min(pads) < 0:
        raise Unsupported("ONNX has no negative pads")
    return {**attributes, "pads": pads}


def _conv_attributes(problem: ConvProblem) -> dict[str, Any]:
    flips = problem.flip and max(problem.w.shape[2:]) > 1
    if flips or (problem.alpha, problem.beta) != (1, 0):
        raise Unsupported("ONNX has no flipped filter, and no alpha and beta")
    return {**_window(problem, _conv_rules(problem)), "group": problem.groups}


def _forward_node(graph: _Graph, problem: ConvProblem, *inputs: str) -> str:
    attributes = _conv_attributes(problem)
    if graph.form == PAD_NODE:
        inputs = (graph.pad(inputs[0], problem, 0), *inputs[1:])
        attributes["pads"] = [0] * len(attributes["pads"])
    if not problem.transposed:
        return graph.node("Conv", *inputs, **attributes)
    if any(problem.output_padding):
        attributes["output_padding"] = problem.output_padding
    return graph.node("ConvTranspose", *inputs, **attributes)


def _conv(graph: _Graph, problem: ConvProblem, names: Mapping[str, str]) -> str:
    require_one_type(problem)
    if problem.direction == "bwd_filter":
        raise Unsupported("ONNX has no filter gradient")
    if problem.direction == "fwd":
        return _forward_node(graph, problem, *names.values())
    if problem.transposed:
        raise Unsupported("ONNX has no gradient of ConvTranspose")
    attributes = _conv_attributes(problem)
    unread = [(a.size + a.before + a.after - a.reach) % a.stride for a in problem.axes]
    return graph.node("ConvTranspose", names["y"], names["w"], output_padding=unread, **attributes)


def _fused(graph: _Graph, problem: FusedConvProblem, names: Mapping[str, str]) -> str:
    require_known(problem.activation, _ACTIVATIONS)
    activation = _ACTIVATIONS[problem.activation]
    value = _conv(graph, problem.conv, {k: v for k, v in names.items() if k != "residual"})
    if not problem.residual:
        return activation(graph, value, problem)
    residual = names[problem.residual_name]
    if problem.residual_last:
        return graph.node("Add", activation(graph, value, problem), residual)
    return activation(graph, graph.node("Add", value, residual), problem)


def _gelu(graph: _Graph, value: str, problem: FusedConvProblem) -> str:
    graph.require_opset(20)
    return graph.node("Gelu", value, approximate="tanh" if problem.gelu_tanh else "none")


def _quantized(graph: _Graph, problem: QuantizedConvProblem, names: Mapping[str, str]) -> str:
    require_known(problem.activation, _CLAMPS)
    if problem.y.dtype == FLOAT or (problem.bias and problem.bias.dtype != INT32):
        raise Unsupported("ONNX's integer convolutions have no float bias or output")
    attributes, q = _conv_attributes(problem.conv), problem.quantization or Quantization()
    # Both have one value, or both have one for each output channel.
    filter_scale, filter_zero = np.broadcast_arrays(
        q.filter_scale if q.per_channel else q.filter_scale[0], q.filter_zero_point
    )
    if problem.conv.transposed and (
        problem.y.dtype == INT32 or (filter_scale.ndim and problem.groups > 1)
    ):
        raise Unsupported("ConvTranspose has no int32 output, and in groups only one filter scale")
    x_zero = graph.constant(q.input_zero_point, problem.x.dtype)
    w_zero = graph.constant(filter_zero, problem.w.dtype)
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
        if graph.qdq or not has_integer_operator(problem):
            scaled = [(name, graph.constant(q.input_scale * filter_scale, FLOAT)) for name in bias]
            reals = [
                graph.node("DequantizeLinear", *x, axis=0),
                graph.node("DequantizeLinear", *w, axis=int(problem.conv.transposed)),
                *(graph.node("DequantizeLinear", *inputs, axis=0) for inputs in scaled),
            ]
            value = graph.node("QuantizeLinear", _forward_node(graph, problem.conv, *reals), *y)
        else:
            value = graph.node("QLinearConv", *x, *w, *y, *bias, **attributes)
    if problem.activation == "NO_ACTIVATION":
        return value
    return graph.clip(value, [end + q.output_zero_point for end in problem.steps], problem.y)


def _pool(graph: _Graph, problem: PoolProblem, names: Mapping[str, str]) -> str:
    require_known(problem.mode, _POOLS)
    if problem.direction != "fwd":
        raise Unsupported("ONNX has no pooling gradient")
    attributes = {**_window(problem, _pool_rules(problem)), "ceil_mode": int(problem.ceil_mode)}
    if "pads" in attributes and (dropped := dropped_windows(problem)):
        if dropped > 1:
            raise Unsupported("ONNX's ceil mode drops only the last window in the trailing padding")
        graph.require_opset(22)  # The first to drop a window that starts in the trailing padding.
    operator, counting, _ = _POOLS[problem.mode]
    if operator == "AveragePool" and "dilations" in attributes:
        graph.require_opset(19)
    if graph.form == PAD_NODE:
        # With no pads of its own, it leaves count_include_pad at the default, as exporters do.
        padded = graph.pad(names["x"], problem, POOL_FILLS[problem.mode])
        return graph.node(operator, padded, **attributes | {"pads": [0] * len(attributes["pads"])})
    return graph.node(operator, names["x"], **counting, **attributes)


def _is_global(problem: AdaptivePoolProblem) -> bool:
    return problem.direction == "fwd" and max(problem.output_size) == 1


def _adaptive_pool(graph: _Graph, problem: AdaptivePoolProblem, names: Mapping[str, str]) -> str:
    require_known(problem.mode, _POOLS)
    if _is_global(problem):
        *_, operator = _POOLS[problem.mode]
        return graph.node(operator, names["x"])
    if problem.sliding is None:
        raise Unsupported(NO_SLIDING_WINDOW)
    return _pool(graph, problem.sliding, names)


def _pool_indices(graph: _Graph, problem: PoolIndicesProblem, names: Mapping[str, str]) -> str:
    """The indices are ONNX's own, which count through the whole input."""
    if not isinstance(problem.pool, PoolProblem):
        raise Unsupported(NO_SLIDING_WINDOW)
    if problem.x.size > np.iinfo(INT32).max:
        raise Unsupported("ONNX's indices into this input would not fit in int32")
    y, indices = _pool(graph, problem.pool, names), graph.add_indices()
    if problem.judged == "y":
        graph.keep(indices, problem.indices)
        return y
    graph.keep(y, problem.y)
    return indices


_ACTIVATIONS: dict[str, Callable[[_Graph, str, FusedConvProblem], str]] = {
    "NO_ACTIVATION": lambda graph, value, p: value,
    "RELU": lambda graph, value, p: graph.node("Relu", value),
    "RELU6": lambda graph, value, p: graph.clip(value, ACTIVATION_RANGES["RELU6"], p.y),
    "LEAKY_RELU": lambda graph, value, p: graph.node("LeakyRelu", value, alpha=p.activation_slope),
    "SIGMOID": lambda graph, value, p: graph.node("Sigmoid", value),
    "TANH": lambda graph, value, p: graph.node("Tanh", value),
    "GELU": _gelu,
    "SILU": lambda graph, value, p: graph.node("Mul", value, graph.node("Sigmoid", value)),
    "HARD_SWISH": lambda graph, value, p: graph.node("HardSwish", value),
}
# For each operation, what adds its nodes to a graph and returns the name of its result.
_NODES: dict[str, Callable[[_Graph, Any, Mapping[str, str]], str]] = {
    ConvProblem.operation: _conv,
    FusedConvProblem.operation: _fused,
    QuantizedConvProblem.operation: _quantized,
    PoolProblem.operation: _pool,
    AdaptivePoolProblem.operation: _adaptive_pool,
    PoolIndicesProblem.operation: _pool_indices,
}
