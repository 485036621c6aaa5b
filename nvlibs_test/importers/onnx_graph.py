"""An ONNX model's nodes, with the shape, the type and the neighbours of each value."""

import re
from collections import ChainMap
from collections.abc import Iterator
from typing import Any

from onnx import AttributeProto, TensorProto, helper, numpy_helper

from nvlibs_test.core.arrays import Array, Shape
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
)
from nvlibs_test.core.tensor import Layout, Tensor
from nvlibs_test.importers.findings import Inexpressible

Node = Any  # onnx.NodeProto
DOMAINS = ("", "ai.onnx")

ELEMENT_TYPES: dict[int, Any] = {
    helper.np_dtype_to_tensor_dtype(dtype): dtype
    for dtype in (DOUBLE, FLOAT, HALF, BFLOAT16, E4M3, E5M2, INT8, UINT8, INT32)
}
_ATTRIBUTE_FIELDS = {
    int: (AttributeProto.INT, "i"),
    float: (AttributeProto.FLOAT, "f"),
    bytes: (AttributeProto.STRING, "s"),
    tuple: (AttributeProto.INTS, "ints"),
}


class UnknownShape(Inexpressible):
    """Inference did not find a value's shape or type. A run of the model may."""


class Graph:
    """One graph of a model. A branch's or a loop's also sees the values of those around it."""

    def __init__(self, graph: Any, outer: "Graph | None" = None) -> None:
        self._proto = graph
        self.nodes: list[Node] = list(graph.node)
        values = (*graph.output, *graph.value_info, *graph.input)
        types = {value.name: value.type.tensor_type for value in values}
        constants = {tensor.name: tensor for tensor in graph.initializer}
        for name, tensor in constants.items():
            types[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims).tensor_type
        producers = {name: node for node in self.nodes for name in node.output if name}
        self._types: Any = ChainMap(types, outer._types if outer else {})
        self._constants: Any = ChainMap(constants, outer._constants if outer else {})
        self._producers: Any = ChainMap(producers, outer._producers if outer else {})
        self._places = {name: n for n, node in enumerate(self.nodes) for name in node.output}
        self._users: dict[str, list[Node]] = {value.name: [None] for value in graph.output}
        for node in self.nodes:
            if node.op_type not in ("Shape", "Size"):  # Engines replace these by constants.
                for name in _names_used(node):
                    self._users.setdefault(name, []).append(node)

    def walk(self) -> Iterator[tuple["Graph", Node]]:
        for node in self.nodes:
            yield self, node
            for inner in subgraphs(node):
                yield from Graph(inner, self).walk()

    def shape(self, name: str) -> Shape | None:
        if name not in self._types or not self._types[name].HasField("shape"):
            return None
        dims = self._types[name].shape.dim
        known = all(dim.HasField("dim_value") for dim in dims)
        return tuple(dim.dim_value for dim in dims) if known else None

    def sizes(self, name: str) -> list[int | None]:
        """As much of a shape as is known."""
        dims = self._types[name].shape.dim if name in self._types else []
        return [dim.dim_value if dim.HasField("dim_value") else None for dim in dims]

    def has_fixed_batch(self, name: str) -> bool:
        return next(iter(self.sizes(name)), None) is not None

    def pin(self, node: Node, shape: Shape) -> None:
        """Replaces a node by one for each of its outputs, which inference must give `shape`."""
        index, sources = self.nodes.index(node), []
        for name in filter(None, node.output):
            dtype = self.element_type(name)
            sources.append(helper.make_node("RandomUniform", [], [name], dtype=dtype, shape=shape))
        del self._proto.node[index]
        for source in sources:
            self._proto.node.insert(index, source)

    def element_type(self, name: str) -> int:
        """ONNX's number for a value's type, or 0 if that is unknown."""
        return self._types[name].elem_type if name in self._types else 0

    def dtype(self, name: str) -> Any:
        number = self.element_type(name)
        if not number or number not in TensorProto.DataType.values():
            raise UnknownShape("onnx cannot infer the type of an operand or of the result")
        if number not in ELEMENT_TYPES:
            raise Inexpressible(f"no case has the type {TensorProto.DataType.Name(number)}")
        return ELEMENT_TYPES[number]

    def tensor(self, name: str, role: str, layout: Layout = "NCHW") -> Tensor:
        if (shape := self.shape(name)) is None:
            raise UnknownShape(f"onnx cannot infer the shape of its {role}")
        return Tensor.build(shape, self.dtype(name), layout, role)

    def constant(self, name: str) -> Array | None:
        """A small tensor's values, if the model's own file holds them. No other file is opened."""
        tensor = self._constants.get(name)
        if node := self.producer(name, "Constant"):
            tensor = next((a.t for a in node.attribute if a.HasField("t")), None)
        if tensor is None or tensor.data_location == TensorProto.EXTERNAL:
            return None
        try:
            values = numpy_helper.to_array(tensor).astype(DOUBLE).ravel()
        except (ValueError, TypeError, KeyError):
            return None
        return values if values.size else None

    def producer(self, name: str, kind: str) -> Node:
        """The node that makes a value, if it is of this kind."""
        node = self._producers.get(name)
        return node if is_kind(node, kind) else None

    def place(self, name: str) -> int:
        """The number of the node that makes a value. It rises along any path, but for a cycle."""
        return self._places.get(name, -1)

    def users(self, name: str) -> list[Node]:
        """The nodes that use a value. None stands for the graph's outputs."""
        return self._users.get(name, [])

    def follower(self, name: str, kind: str) -> Node:
        """The node that alone uses a value, if it is of this kind."""
        users = self.users(name)
        return users[0] if len(users) == 1 and is_kind(users[0], kind) else None


def is_kind(node: Node, *kinds: str) -> bool:
    # Microsoft's domain has the same quantizing operators for more types, and some activations.
    is_known = node and node.domain in (*DOMAINS, "com.microsoft") and node.output
    return bool(is_known) and node.op_type in kinds


def is_layer(node: Node) -> bool:
    """Whether a node is some convolution or pooling, even one that no case stands for."""
    return bool(re.search("Conv(?!ert)|Pool|pool", str(node.op_type)))


def subgraphs(node: Node) -> list[Any]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def all_graphs(graph: Any) -> Iterator[Any]:
    """A graph, and then those of its branches and loops at any depth."""
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from all_graphs(inner)


def real_inputs(graph: Any) -> list[Any]:
    """Older models list their weights as inputs too."""
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def _names_used(node: Node) -> Iterator[str]:
    """A node's inputs, and whatever its branches or its loop's body use."""
    yield from node.input
    for graph in subgraphs(node):
        for inner in graph.node:
            yield from _names_used(inner)


def name_at(names: Any, index: int) -> str:
    """The name of an input or output, or "" for an optional one that is absent."""
    return names[index] if index < len(names) else ""


def attribute(node: Node, name: str, default: Any) -> Any:
    """The attribute's value, which must have the type of `default`."""
    number, field = _ATTRIBUTE_FIELDS[type(default)]
    for stated in node.attribute:
        if stated.name == name:
            if stated.type not in (number, AttributeProto.UNDEFINED):
                raise Inexpressible(f"its attribute {name} has the wrong type")
            return type(default)(getattr(stated, field))
    return default
