"""Inlines an ONNX model's local functions, unless they would grow past a limit."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import onnx.defs
import onnx.inliner
from onnx import AttributeProto

from nvlibs_test.core.errors import BadInput
from nvlibs_test.importers.onnx_graph import Node, all_graphs, is_layer, subgraphs

MAX_NODES = 500_000
MAX_BYTES = 1 << 30
MAX_DEPTH = 100


def inlined(model: Any) -> Any:
    """Raises BadInput if the result would hide a layer, or at once if it would be too large."""
    if not model.functions:
        return model
    _Measurer(model).size(model.graph.node, 0)
    keys = {(f.domain, f.name, f.overload) for f in model.functions}
    versions = {opset.domain: opset.version for opset in model.opset_import}
    for function in model.functions:  # The inliner passes over a function of another opset.
        for opset in function.opset_import:
            version = versions.setdefault(opset.domain, opset.version)
            if _means_the_same(function, opset.domain, (opset.version, version)):
                opset.version = version
    model = onnx.inliner.inline_local_functions(model)
    for function in model.functions:
        if any(is_layer(node) or _key(node) in keys for node in _all_nodes(function)):
            raise BadInput(
                f"its function {function.name} cannot be inlined, since its operators mean"
                " something else in the model's opset"
            )
    return model


def _all_nodes(function: Any) -> list[Node]:
    return [node for graph in all_graphs(function) for node in graph.node]


def _key(node: Node) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload


def _means_the_same(function: Any, domain: str, versions: tuple[int, int]) -> bool:
    """Whether each of the function's operators of a domain has one definition in both versions."""

    def defined_in(kind: str, version: int) -> int | None:
        try:
            return onnx.defs.get_schema(kind, version, domain).since_version
        except (onnx.defs.SchemaError, TypeError):  # The latter for a name that is not UTF-8.
            return None

    kinds = {node.op_type for node in _all_nodes(function) if node.domain == domain}
    return all(len({defined_in(kind, version) for version in versions}) == 1 for kind in kinds)


@dataclass
class _Size:
    """Of some nodes, once their calls are inlined."""

    nodes: int = 0
    nbytes: int = 0
    graph_uses: int = 0  # How often they copy a graph that is passed to their function.

    def add(self, other: "_Size", times: int = 1) -> None:
        self.nodes += other.nodes * times
        self.nbytes += other.nbytes * times
        self.graph_uses += other.graph_uses * times


class _Measurer:
    def __init__(self, model: Any) -> None:
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._sizes: dict[tuple[str, str, str], _Size] = {}
        self._max_bytes = MAX_BYTES + model.graph.ByteSize()

    def size(self, nodes: Iterable[Node], depth: int) -> _Size:
        if depth > MAX_DEPTH:
            raise BadInput(f"its functions call themselves, or nest over {MAX_DEPTH} deep")
        total = _Size()
        for node in nodes:
            passed = [a for a in node.attribute if a.ref_attr_name]
            own = _Size(1, node.ByteSize(), sum(a.type == AttributeProto.GRAPH for a in passed))
            for graph in subgraphs(node):
                own.add(self.size(graph.node, depth + 1))
            body = self._body(node, depth)
            total.add(own, times=max(1, body.graph_uses))
            total.add(_Size(body.nodes, body.nbytes))
            if total.nodes > MAX_NODES or total.nbytes > self._max_bytes:
                raise BadInput(
                    f"its functions expand past the limit of {MAX_NODES:,} nodes"
                    f" or {MAX_BYTES >> 30} GiB"
                )
        return total

    def _body(self, node: Node, depth: int) -> _Size:
        """The size of the function that a node calls, which is nothing for a plain operator."""
        key = _key(node)
        if key not in self._functions:
            return _Size()
        if key not in self._sizes:
            function = self._functions[key]
            size = self.size(function.node, depth + 1)
            for default in function.attribute_proto:
                size.add(self.size(default.g.node, depth + 1), times=size.graph_uses)
            self._sizes[key] = size
        return self._sizes[key]
