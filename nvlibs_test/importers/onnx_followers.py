"""Finds the bias, residual addition and activation that follow a convolution in an ONNX graph."""

import functools
import math
from dataclasses import dataclass

from nvlibs_test.importers import pointwise
from nvlibs_test.importers.epilogue import (
    BIAS,
    RELU,
    RELU6,
    Addend,
    Epilogue,
    Step,
    arithmetic_step,
    residual,
)
from nvlibs_test.importers.onnx_graph import Graph, Node, attribute, is_kind, name_at

_ACTIVATIONS = (
    *("Celu", "Clip", "Elu", "Erf", "FastGelu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu"),
    *("Mish", "PRelu", "QuickGelu", "Relu", "Selu", "Sigmoid", "Softplus", "Softsign", "Swish"),
    *("Tanh", "ThresholdedRelu"),
)
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Pow", "Neg", "Reciprocal")
_COMBINING = {"Add": "add", "Sum": "add", "Sub": "sub", "Mul": "mul", "Div": "div"}


@dataclass(frozen=True)
class Storage:
    """How a convolution's result stands for real numbers. The default is floating point."""

    scale: float = 1
    zero: int = 0
    greatest: float = 3e38


def follow(
    graph: Graph, source: str, value: str, epilogue: Epilogue, storage: Storage, channel_axis: int
) -> str:
    """Gives `epilogue` the steps after `value`, and returns the value that the last one makes.

    `source` is the convolution's input.
    """
    value = _past_copies(graph, value)
    while found := (
        _arithmetic(graph, source, value, storage, channel_axis)
        or (_batch_normalization(graph, value) if channel_axis == 1 else None)
        or _rectifier(graph, value, storage)
        or _other_activation(graph, value, storage)
    ):
        step, result = found
        if graph.place(result) <= graph.place(value) or not epilogue.take(step):
            break
        value = _past_copies(graph, result)
    return value


def _past_copies(graph: Graph, value: str) -> str:
    """Engines remove these nodes before they fuse."""
    while node := graph.follower(value, "Identity") or graph.follower(value, "Dropout"):
        is_training = bool(name_at(node.input, 2)) and _number(graph, node.input[2]) != 0
        if is_training or graph.place(node.output[0]) <= graph.place(value):
            break
        value = node.output[0]
    return value


def _arithmetic(
    graph: Graph, source: str, value: str, storage: Storage, channel_axis: int
) -> tuple[Step, str] | None:
    node = next(filter(None, (graph.follower(value, kind) for kind in _COMBINING)), None)
    if not node or storage.greatest < 256:  # No bias has 8 bits.
        return None
    name, others = _COMBINING[node.op_type], [one for one in node.input if one != value]
    if not others or (name == "div" and node.input[0] != value):
        return None
    shape, other = graph.shape(value), graph.shape(others[0])
    if shape and other is not None and len(others) == 1:
        addend = Addend(is_input=others[0] == source)
        step = arithmetic_step(name, shape, other, channel_axis, addend)
    else:
        step = residual(None) if name == "add" else None
    return (step, node.output[0]) if step else None


def _batch_normalization(graph: Graph, value: str) -> tuple[Step, str] | None:
    node = graph.follower(value, "BatchNormalization")
    # In training it also returns statistics, and cannot be folded.
    if node and node.input[0] == value and not any(node.output[1:]):
        return BIAS, node.output[0]
    return None


def _rectifier(graph: Graph, value: str, storage: Storage) -> tuple[Step, str] | None:
    """A Relu, or a Clip that is a ReLU or a ReLU6."""
    if (node := graph.follower(value, "Relu")) and not storage.zero:
        return RELU, node.output[0]
    if not (node := graph.follower(value, "Clip")) or node.input[0] != value:
        return None
    ends = _clip_ends(graph, node)
    if ends[0] != storage.zero:
        return None
    if ends[1] >= storage.greatest:
        return RELU, node.output[0]
    rounding = storage.scale / 2 if storage.greatest < 2**31 else 0
    is_six = abs((ends[1] - storage.zero) * storage.scale - 6) <= rounding
    return (RELU6, node.output[0]) if is_six else None


def _clip_ends(graph: Graph, node: Node) -> list[float]:
    # Up to opset 10 the ends are attributes.
    ends = [attribute(node, "min", -math.inf), attribute(node, "max", math.inf)]
    for index in (0, 1):
        if name := name_at(node.input, index + 1):
            ends[index] = _number(graph, name)
    return ends


def _number(graph: Graph, name: str) -> float:
    """A constant's one value, or NaN."""
    values = graph.constant(name)
    return math.nan if values is None or len(set(values)) > 1 else float(values[0])


def _other_activation(graph: Graph, value: str, storage: Storage) -> tuple[Step, str] | None:
    """One node, or a group such as Sigmoid and Mul that makes one value from `value` alone."""
    found = pointwise.activation_after(value, graph.users, functools.partial(_pointwise, graph))
    if found and storage != Storage():  # Then the nodes work on stored integers.
        return Step("activation", found[0].name), found[1]
    return found


def _pointwise(graph: Graph, node: Node) -> pointwise.Pointwise | None:
    if is_kind(node, *_ACTIVATIONS) and node.input:
        function = _function(graph, node)
        return pointwise.Pointwise(node.op_type, function, node.input[:1], node.output[0])
    if not is_kind(node, *_ARITHMETIC):
        return None
    function = pointwise.ARITHMETIC[node.op_type.lower()]
    is_single = [
        (shape := graph.shape(n)) is not None and math.prod(shape) == 1 for n in node.input
    ]
    inputs = [_number(graph, n) if one else n for n, one in zip(node.input, is_single)]
    return pointwise.Pointwise(node.op_type, function, inputs, node.output[0], is_arithmetic=True)


def _function(graph: Graph, node: Node) -> pointwise.Function | None:
    def alpha(default: float) -> float:
        return attribute(node, "alpha", default)

    if node.op_type == "Clip":
        return pointwise.clip(*_clip_ends(graph, node))
    if node.op_type == "PRelu":
        return pointwise.leaky_relu(_number(graph, name_at(node.input, 1)))
    if node.op_type == "FastGelu" and name_at(node.input, 1):  # It adds a bias of its own.
        return None
    functions: dict[str, pointwise.Function] = {
        "Erf": pointwise.ERF,
        "FastGelu": pointwise.gelu(by_tanh=True),
        "Gelu": pointwise.gelu(by_tanh=attribute(node, "approximate", b"none") == b"tanh"),
        "HardSigmoid": pointwise.hard_sigmoid(alpha(0.2), attribute(node, "beta", 0.5)),
        "HardSwish": pointwise.HARD_SWISH,
        "LeakyRelu": pointwise.leaky_relu(alpha(0.01)),
        "QuickGelu": pointwise.swish(alpha(1.702)),
        "Relu": pointwise.leaky_relu(0),
        "Sigmoid": pointwise.SIGMOID,
        "Swish": pointwise.swish(alpha(1.0)),
        "Tanh": pointwise.TANH,
    }
    return functions.get(node.op_type)
