"""An ONNX model whose shapes come from inference, or from a run."""

import contextlib
import copy
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import helper, shape_inference

from nvlibs_test.core.arrays import Shape
from nvlibs_test.core.errors import BadInput, near_miss
from nvlibs_test.core.tensor import shape_text
from nvlibs_test.importers.onnx_functions import inlined
from nvlibs_test.importers.onnx_graph import (
    ELEMENT_TYPES,
    Graph,
    Node,
    all_graphs,
    is_layer,
    real_inputs,
    subgraphs,
)
from nvlibs_test.importers.onnx_run import Probe
from nvlibs_test.schema.textproto import printable

_MAX_FILE_BYTES = 2**31  # Protobuf's limit. A larger model keeps its weights in other files.
_MAX_KEPT_ELEMENTS = 1 << 16  # Anything larger is a weight, not a shape or a scale.
# Some exporters give every unknown size the same symbol.
_PLACEHOLDER = re.compile(r"\W*|-1|none|unk(nown)?", re.IGNORECASE)
# What onnx raises, from C++ too, for a model that it cannot make sense of.
_ONNX_ERRORS = (
    *(shape_inference.InferenceError, onnx.checker.ValidationError),
    *(DecodeError, RuntimeError, ValueError, IndexError, MemoryError),
)


class Model:
    """A model whose shapes are inferred. Raises BadInput if they cannot be."""

    def __init__(self, path: Path, batch: int | None, shapes: Mapping[str, Shape]) -> None:
        self._path, self._batch, model = path, batch, _parse(path)
        self.weight_files = {
            path.parent / str(entry.value)
            for tensor in model.graph.initializer
            for entry in tensor.external_data
            if entry.key == "location"
        }
        with self._explained():
            model = inlined(model)
            symbolic = _fix_inputs(model.graph, shapes, batch_given=bool(batch))
            if _declares_stale_shapes(model, batch):
                _forget_declared_shapes(model.graph)
        self._observed: set[str] = set()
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

    def input_shapes(self) -> dict[str, Shape]:
        """The shape of each input that has a rank. A size that is still open is the batch."""
        types = {value.name: value.type.tensor_type for value in real_inputs(self._model.graph)}
        return {
            name: tuple(
                dim.dim_value if dim.HasField("dim_value") else self._batch or 1
                for dim in tensor.shape.dim
            )
            for name, tensor in types.items()
            if tensor.HasField("shape") and isinstance(name, str)  # Else it is not UTF-8.
        }

    def probes(self) -> list[Probe]:
        """The values to observe in a run: all that can be a layer's operand or come near one."""
        probes = []
        for number, proto in enumerate(all_graphs(self._model.graph)):
            graph = Graph(proto)
            # Any other value whose type is unknown may be no tensor, and then has no shape.
            tensors = {
                name
                for node in graph.nodes
                if is_layer(node) or node.op_type in ("QuantizeLinear", "DequantizeLinear")
                for name in (*node.input, *node.output)
            }
            for name in (name for node in graph.nodes for name in node.output if name):
                element_type = graph.element_type(name)
                if element_type in ELEMENT_TYPES or (not element_type and name in tensors):
                    probes.append(Probe(number, name, wants_type=not element_type))
        return [probe for probe in probes if isinstance(probe.name, str)]  # Else it is not UTF-8.

    def adopt(self, observed: Mapping[Probe, tuple[Shape, int]]) -> None:
        """Replaces inferred shapes by those of a run, and infers the rest again from them."""
        for number, graph in enumerate(all_graphs(self._model.graph)):
            seen = {probe.name: found for probe, found in observed.items() if probe.graph == number}
            declared = {value.name for value in (*graph.value_info, *graph.output)}
            for name in seen.keys() - declared:
                graph.value_info.add(name=name)
            for value in (*graph.value_info, *graph.output):
                if value.name in seen:
                    shape, element_type = seen[value.name]
                    element_type = element_type or value.type.tensor_type.elem_type
                    value.type.CopyFrom(helper.make_tensor_type_proto(element_type, shape))
            self._observed.update(seen)
        self._infer(self._model)

    def was_observed(self, node: Node) -> bool:
        return not self._observed.isdisjoint(node.output[:1])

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


def _declares_stale_shapes(model: Any, batch: int | None) -> bool:
    """Whether inference contradicts a declared shape. Left alone, onnx would keep that shape.

    Editing an input's sizes leaves such shapes, and so does one symbol for sizes that differ.
    """
    declared = copy.deepcopy(model)
    for dim in _open_batches(declared.graph) if batch else ():
        _fix(declared.graph, dim, batch or 1)
    bare = copy.deepcopy(declared)
    _forget_declared_shapes(bare.graph)
    inferred = Graph(shape_inference.infer_shapes(bare, data_prop=True).graph)
    for (theirs, node), (ours, _) in zip(Graph(declared.graph).walk(), inferred.walk()):
        pairs = (pair for name in node.output for pair in zip(theirs.sizes(name), ours.sizes(name)))
        if any(None not in pair and pair[0] != pair[1] for pair in pairs):
            # In ceil mode it may be inference that errs. The definition settles that later.
            return not any(a.name == "ceil_mode" and a.i for a in node.attribute)
    return False


def _forget_declared_shapes(graph: Any) -> None:
    _forget_shapes(graph, {name for g in all_graphs(graph) for n in g.node for name in n.output})


def _forget_shapes(graph: Any, stale: set[str]) -> None:
    """Adds to `stale` all that depends on it, and clears those shapes: inference keeps old ones."""
    for node in graph.node:
        used = set(node.input)
        for inner in subgraphs(node):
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


def _open_batches(graph: Any) -> list[Any]:
    inputs = (value.type.tensor_type.shape.dim for value in real_inputs(graph))
    return [dims[0] for dims in inputs if dims and not dims[0].HasField("dim_value")]


def _fix_inputs(graph: Any, shapes: Mapping[str, Shape], batch_given: bool) -> list[Any]:
    """Applies `shapes`, and returns the dimensions that are left for the batch to fill."""
    inputs = {value.name: value.type.tensor_type.shape.dim for value in real_inputs(graph)}
    for dim in _dims(graph):
        if dim.dim_value < 0:  # Some exporters write -1 for an unknown size.
            dim.ClearField("dim_value")
        if _PLACEHOLDER.fullmatch(str(dim.dim_param)):
            dim.ClearField("dim_param")
    sizes: dict[str, set[int]] = {}  # Of each symbol.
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
            sizes.setdefault(dim.dim_param, set()).add(size)
            dim.dim_value = size
    for dim in _dims(graph):
        if dim.dim_param and len(sizes.get(dim.dim_param, ())) == 1:
            (dim.dim_value,) = sizes[dim.dim_param]
    symbolic = _open_batches(graph)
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
