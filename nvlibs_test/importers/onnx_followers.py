"""Finds the bias, residual addition and activation that follow a convolution in an ONNX graph."""

import math
from dataclasses import dataclass

from nvlibs_test.importers.epilogue import BIAS, RELU, RELU6, RESIDUAL, Epilogue, Step
from nvlibs_test.importers.onnx_graph import Graph, Node, attribute, is_kind, name_at

_ACTIVATIONS = (
    *("Celu", "Clip", "Elu", "Erf", "FastGelu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu"),
    *("Mish", "PRelu", "QuickGelu", "Relu", "Selu", "Sigmoid", "Softplus", "Softsign", "Swish"),
    *("Tanh", "ThresholdedRelu"),
)
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Pow")
_MAX_ACTIVATION_NODES = 12  # GELU's approximation by tanh is written with up to 9.


@dataclass(frozen=True)
class Storage:
    """How a convolution's result stands for real numbers. The default is floating point."""

    scale: float = 1
    zero: int = 0
    greatest: float = 3e38


def follow(graph: Graph, value: str, epilogue: Epilogue, storage: Storage) -> str:
    """Gives `epilogue` the steps after `value`, and returns the value that the last one makes."""
    while found := (
        _addition(graph, value, storage)
        or _batch_normalization(graph, value)
        or _rectifier(graph, value, storage)
        or _other_activation(graph, value)
    ):
        step, result = found
        if result == value or not epilogue.take(step):
            break
        value = result
    return value


def _addition(graph: Graph, value: str, storage: Storage) -> tuple[Step, str] | None:
    node = graph.follower(value, "Add") or graph.follower(value, "Sum")
    if not node or len(node.input) != 2 or storage.greatest < 256:  # No bias has 8 bits.
        return None
    (other,) = (name for name in node.input if name != value)
    shape, added = graph.shape(value) or (), graph.shape(other)
    per_channel = tuple(size if axis == 1 else 1 for axis, size in enumerate(shape))
    if added in (per_channel, per_channel[1:]):
        return BIAS, node.output[0]
    return (RESIDUAL, node.output[0]) if added in (shape, None) else None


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
    # Up to opset 10 the ends are attributes.
    ends = [attribute(node, "min", -math.inf), attribute(node, "max", math.inf)]
    for index in (0, 1):
        if name := name_at(node.input, index + 1):
            values = graph.constant(name)
            ends[index] = math.nan if values is None else values[0]
    if ends[0] != storage.zero:
        return None
    if ends[1] >= storage.greatest:
        return RELU, node.output[0]
    rounding = storage.scale / 2 if storage.greatest < 2**31 else 0
    is_six = abs((ends[1] - storage.zero) * storage.scale - 6) <= rounding
    return (RELU6, node.output[0]) if is_six else None


def _other_activation(graph: Graph, value: str) -> tuple[Step, str] | None:
    """One node, or a group such as Sigmoid and Mul that makes one value from `value` alone."""
    values, nodes = [value], list[Node]()

    def is_outside(node: Node) -> bool:
        return all(node is not member for member in nodes)

    while len(nodes) < _MAX_ACTIVATION_NODES:
        users = (user for name in values for user in graph.users(name) if is_outside(user))
        node = next((user for user in users if _is_pointwise(graph, user, values)), None)
        if node is None:
            return None
        nodes.append(node)
        values.append(node.output[0])
        kinds = [str(member.op_type) for member in nodes]
        is_closed = not any(is_outside(user) for name in values[:-1] for user in graph.users(name))
        if is_closed and any(kind in _ACTIVATIONS for kind in kinds):
            name = kinds[0] if len(kinds) == 1 else f"activation ({', '.join(kinds)})"
            return Step("activation", name), values[-1]
    return None


def _is_pointwise(graph: Graph, node: Node, values: list[str]) -> bool:
    """Whether a node computes from `values` and single numbers only."""
    if is_kind(node, *_ACTIVATIONS):
        return node.input[0] in values
    if not is_kind(node, *_ARITHMETIC):
        return False
    shapes = [graph.shape(name) for name in node.input if name not in values]
    return all(shape is not None and math.prod(shape) == 1 for shape in shapes)
