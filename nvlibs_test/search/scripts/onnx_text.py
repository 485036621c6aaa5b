"""Python source text for an ONNX model, for a script that does not need the onnx package."""

import base64
import itertools
from collections.abc import Callable

import onnx
from onnx import numpy_helper

from nvlibs_test.core.arrays import Array
from nvlibs_test.schema.textproto import printable
from nvlibs_test.search.scripts.tracing import Trace, literal

_FEW_NODES = 4


def model_text(
    data: bytes, trace: Trace, array_text: Callable[[Array], str], is_operand: Callable[[str], bool]
) -> str:
    """Adds the statement that builds the model's bytes, under a comment that spells it out.

    Weights stay the script's own arrays. Each is appended as a further part of the graph, since
    protobuf merges the parts of a message.
    """
    model = onnx.load_from_string(data)
    weights = [tensor for tensor in model.graph.initializer if is_operand(tensor.name)]
    for tensor in weights:
        model.graph.initializer.remove(tensor)
    encoded, parts = model.SerializeToString(), []
    for tensor in weights:
        array = numpy_helper.to_array(tensor)
        # The bytes are the same without the type, which NumPy may lack.
        values = array_text(array).replace(f".view({literal(array.dtype)})", "")
        parts += [_decoding(encoded + _head_of(tensor)), f"{values}.tobytes()"]
        encoded = b""
    text = " + ".join(parts or [_decoding(encoded)]).replace(".copy().tobytes()", ".tobytes()")
    return trace.add(text, "model", comment=_spelled_out(model)).variable


def _decoding(data: bytes) -> str:
    return f"base64.b64decode({base64.b64encode(data).decode()!r})"


def _head_of(tensor: onnx.TensorProto) -> bytes:
    """All but the values of a model that holds only this initializer. The values come last."""
    alone = onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
    alone.raw_data = numpy_helper.to_array(tensor).tobytes()
    whole = onnx.ModelProto(graph=onnx.GraphProto(initializer=[alone])).SerializeToString()
    return whole[: len(whole) - len(alone.raw_data)]


def _spelled_out(model: onnx.ModelProto) -> list[str]:
    """In ONNX's text syntax. The nodes of a long graph share lines, to keep the script short."""
    constants = ", ".join(
        f"{tensor.name} = {numpy_helper.to_array(tensor).tolist()}"
        for tensor in model.graph.initializer
    )
    del model.graph.initializer[:]
    for node in model.graph.node:
        node.ClearField("name")
    signature, *nodes, _ = onnx.printer.to_text(model.graph).strip().split("\n")
    if len(nodes) > _FEW_NODES:
        nodes = list(map("".join, itertools.zip_longest(nodes[::2], nodes[1::2], fillvalue="")))
    lines = [f"The model, in opset {model.opset_import[0].version}: {signature}", *nodes]
    lines[-1] += " }"
    return list(map(printable, [*lines, *([f"where {constants}"] if constants else [])]))
