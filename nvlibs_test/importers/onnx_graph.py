"""An ONNX model's nodes, with the shape, the type and the neighbours of each value."""

import contextlib
import math
from collections import ChainMap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper, shape_inference

from nvlibs_test.core.arrays import Array, Shape
from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, FLOAT, HALF, INT8, INT32, UINT8
from nvlibs_test.core.errors import BadInput, near_miss
from nvlibs_test.core.tensor import Layout, Tensor, shape_text
from nvlibs_test.importers.findings import Inexpressible
from nvlibs_test.schema.textproto import printable

Node = Any  # onnx.NodeProto
DOMAINS = ("", "ai.onnx")

_TYPES: dict[int, Any] = {
    helper.np_dtype_to_tensor_dtype(dtype): dtype
    for dtype in (DOUBLE, FLOAT, HALF, BFLOAT16, INT8, UINT8, INT32)
}
_MAX_FILE_BYTES = 2**31  # Protobuf's limit. A larger model keeps its weights in other files.
_MAX_KEPT_ELEMENTS = 1 << 16  # Anything larger is a weight, not a shape or a scale.
# What onnx raises, from C++ too, for a model that it cannot make sense of.
_ONNX_ERRORS = (
    *(shape_inference.InferenceError, onnx.checker.ValidationError),
    *(DecodeError, RuntimeError, ValueError, IndexError, MemoryError),
)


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
        self._users: dict[str, list[Node]] = {value.name: [None] for value in graph.output}
        for node in self.nodes:
            for name in node.input:
                self._users.setdefault(name, []).append(node)

    def walk(self) -> Iterator[tuple["Graph", Node]]:
        for node in self.nodes:
            yield self, node
            for inner in _subgraphs(node):
                yield from Graph(inner, self).walk()

    def shape(self, name: str) -> Shape | None:
        if name not in self._types or not self._types[name].HasField("shape"):
            return None
        dims = self._types[name].shape.dim
        known = all(dim.HasField("dim_value") for dim in dims)
        return tuple(dim.dim_value for dim in dims) if known else None

    def has_fixed_batch(self, name: str) -> bool:
        dims = self._types[name].shape.dim if name in self._types else []
        return bool(dims) and dims[0].HasField("dim_value")

    def pin(self, node: Node, shape: Shape) -> None:
        """Replaces a node by one for each of its outputs, which inference must give `shape`."""
        index, sources = self.nodes.index(node), []
        for name in filter(None, node.output):
            dtype = self._types[name].elem_type if name in self._types else 0
            sources.append(helper.make_node("RandomUniform", [], [name], dtype=dtype, shape=shape))
        del self._proto.node[index]
        for source in sources:
            self._proto.node.insert(index, source)

    def dtype(self, name: str) -> Any:
        number = self._types[name].elem_type if name in self._types else 0
        if number not in _TYPES:
            known = number and number in TensorProto.DataType.values()
            raise Inexpressible(
                f"no case has the type {TensorProto.DataType.Name(number)}"
                if known
                else "onnx cannot infer the type of an operand or of the result"
            )
        return _TYPES[number]

    def tensor(self, name: str, role: str, layout: Layout = "NCHW") -> Tensor:
        if (shape := self.shape(name)) is None:
            raise Inexpressible(f"onnx cannot infer the shape of its {role}")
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
        return _if_kind(self._producers.get(name), kind)

    def follower(self, name: str, kind: str) -> Node:
        """The node that alone uses a value, if it is of this kind."""
        users = self._users.get(name, [])
        return _if_kind(users[0], kind) if len(users) == 1 else None


class Model:
    """A model whose shapes are inferred. Raises BadInput if they cannot be."""

    def __init__(self, path: Path, batch: int | None, shapes: Mapping[str, Shape]) -> None:
        self._path, model = path, _parse(path)
        self.weight_files = {
            path.parent / str(entry.value)
            for tensor in model.graph.initializer
            for entry in tensor.external_data
            if entry.key == "location"
        }
        with self._explained():
            if model.functions:
                model = onnx.inliner.inline_local_functions(model)
            symbolic = _fix_inputs(model.graph, shapes, batch_given=bool(batch))
        # The outputs of the nodes whose batch comes from `batch`. Only inference with the symbols
        # still in place tells them from those of a fixed input.
        self._batched: set[str] = set()
        if batch and symbolic:
            self._infer(model)
            for graph, node in self._nodes:
                if node.input and not graph.has_fixed_batch(node.input[0]):
                    self._batched.update(node.output[:1])
            for dim in symbolic:
                _fix(model.graph, dim, batch)
        self._infer(model)

    def walk(self) -> Iterator[tuple[Graph, Node]]:
        """Each node in order, with the shapes that the corrections so far have led to."""
        index = 0
        while index < len(self._nodes):
            yield self._nodes[index]
            index += 1

    def follows_batch(self, node: Node) -> bool:
        return not self._batched.isdisjoint(node.output[:1])

    def correct(self, graph: Graph, node: Node, shape: Shape) -> None:
        """Gives the outputs of the walk's current node `shape`, and infers what follows again."""
        stale = set(filter(None, node.output))
        with self._explained():
            graph.pin(node, shape)
        _forget_shapes(self._model.graph, stale)
        self._infer(self._model)

    def _infer(self, model: Any) -> None:
        with self._explained():
            self._model = shape_inference.infer_shapes(model, data_prop=True)
        self._nodes: list[tuple[Graph, Node]] = list(Graph(self._model.graph).walk())

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except BadInput as error:
            raise BadInput(printable(f"{self._path}: {error}")) from None
        except _ONNX_ERRORS as error:
            message = f"{self._path}: onnx cannot infer its shapes: {error}"
            raise BadInput(printable(message)) from None


def _subgraphs(node: Node) -> list[Any]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _forget_shapes(graph: Any, stale: set[str]) -> None:
    """Adds to `stale` all that depends on it, and clears those shapes: inference keeps old ones."""
    for node in graph.node:
        used = set(node.input)
        for inner in _subgraphs(node):
            if not stale.isdisjoint(node.input):
                stale.update(value.name for value in inner.input)
            _forget_shapes(inner, stale)
            used.update(value.name for value in inner.output)
        if not stale.isdisjoint(used):
            stale.update(filter(None, node.output))
    for value in (*graph.input, *graph.value_info, *graph.output):
        if value.name in stale and value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
        elif value.name in stale:  # A sequence or an optional, with a shape inside it.
            value.ClearField("type")


def _if_kind(node: Node, kind: str) -> Node:
    # Microsoft's domain has the same pair of quantizing operators, for more types.
    known = node and node.domain in (*DOMAINS, "com.microsoft") and node.output
    return node if known and node.op_type == kind else None


def _parse(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            model = onnx.load_model_from_string(file.read(_MAX_FILE_BYTES))
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except (DecodeError, UnicodeError):
        raise BadInput(f"{path}: not an ONNX model, or one that is cut short") from None
    if not model.HasField("graph"):
        raise BadInput(f"{path}: not an ONNX model: it has no graph")
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) > _MAX_KEPT_ELEMENTS:  # Inference copies the model twice.
            for field in ("raw_data", "float_data", "int32_data", "double_data"):
                tensor.ClearField(field)
    return model


def _dims(graph: Any) -> list[Any]:
    values = (*graph.input, *graph.value_info, *graph.output)
    return [dim for value in values for dim in value.type.tensor_type.shape.dim]


def _fix(graph: Any, dim: Any, size: int) -> None:
    """Sets a dimension, and all others with its symbol."""
    same = [d for d in _dims(graph) if d.dim_param == dim.dim_param] if dim.dim_param else []
    for each in (dim, *same):
        each.dim_value = size


def _fix_inputs(graph: Any, shapes: Mapping[str, Shape], batch_given: bool) -> list[Any]:
    """Applies `shapes`, and returns the dimensions that are left for the batch to fill."""
    weights = {tensor.name for tensor in graph.initializer}
    inputs = {v.name: v.type.tensor_type.shape.dim for v in graph.input if v.name not in weights}
    for dim in _dims(graph):
        if dim.dim_value < 0:  # Some exporters write -1 for an unknown size.
            dim.ClearField("dim_value")
    for name, shape in shapes.items():
        if name not in inputs:
            raise BadInput(f"there is no input {name}; {near_miss(name, map(str, inputs))}")
        dims = inputs[name]
        if not dims:
            for _ in shape:
                dims.add()
        if len(dims) != len(shape) or any(d.dim_value not in (0, n) for d, n in zip(dims, shape)):
            raise BadInput(f"input {name} is {_text(dims)}, so it cannot be {shape_text(shape)}")
        for dim, size in zip(dims, shape):
            _fix(graph, dim, size)
    symbolic = [dims[0] for dims in inputs.values() if dims and not dims[0].HasField("dim_value")]
    symbols = {dim.dim_param for dim in symbolic if dim.dim_param}
    for name, dims in inputs.items():
        unknown = [axis for axis, dim in enumerate(dims) if not dim.HasField("dim_value")]
        if batch_given:
            unknown = [axis for axis in unknown if axis and dims[axis].dim_param not in symbols]
        if unknown and len(dims) > 1:
            flag = "--batch=N" if unknown == [0] else f"--shape={name}=SIZES, such as 1x3x224x224"
            raise BadInput(f"input {name} has the symbolic shape {_text(dims)}; give {flag}")
    return symbolic


def _text(dims: Any) -> str:
    return "[" + ", ".join(str(dim.dim_value or dim.dim_param or "?") for dim in dims) + "]"
