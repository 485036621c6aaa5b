"""Python source text for an ONNX model: its graph in ONNX's own syntax, and its constants."""

from collections.abc import Callable

import onnx
from onnx import numpy_helper

from nvlibs_test.core.arrays import Array
from nvlibs_test.search.scripts.tracing import Trace

_FEW_NODES = 4


def model_text(data: bytes, trace: Trace, array_text: Callable[[Array], str]) -> str | None:
    """Adds the statements that build the model. None if its text would be another model."""
    model = onnx.load_from_string(data)
    constants = ", ".join(
        f"{tensor.name}={array_text(numpy_helper.to_array(tensor))}"
        for tensor in model.graph.initializer
    )
    del model.graph.initializer[:]
    for node in model.graph.node:
        node.ClearField("name")
    text = onnx.printer.to_text(model)
    versions, _, graph = text.partition(">")
    graph = graph.strip().removesuffix("}").rstrip()
    text = f"{' '.join(versions.split())} >\n{_compact(graph)} }}"
    if _essence(onnx.parser.parse_model(text)) != _essence(model) or '"""' in text or "\\" in text:
        return None
    built = trace.add(f'onnx.parser.parse_model("""{text}""")', "model").variable
    if constants:
        named = trace.add(f"dict({constants})", "constants").variable
        tensors = f"onnx.numpy_helper.from_array(v, k) for k, v in {named}.items()"
        trace.add(f"{built}.graph.initializer.extend({tensors})", "", has_value=False)
    return f"{built}.SerializeToString()"


def _compact(graph: str) -> str:
    """The nodes of a long graph share lines, so that the script stays short."""
    signature, *nodes = graph.split("\n")
    if len(nodes) <= _FEW_NODES:
        return graph
    pairs = (nodes[start : start + 2] for start in range(0, len(nodes), 2))
    return "\n".join([signature, *map("".join, pairs)])


def _essence(model: onnx.ModelProto) -> list[object]:
    """The parser states some defaults that the helper leaves out, so whole models differ."""
    graph = model.graph
    nodes = [(n.op_type, n.domain, n.input, n.output, n.attribute) for n in graph.node]
    values = [(value.name, value.type) for value in (*graph.input, *graph.output)]
    opsets = [(opset.domain, opset.version) for opset in model.opset_import]
    return [model.ir_version, opsets, nodes, values]
