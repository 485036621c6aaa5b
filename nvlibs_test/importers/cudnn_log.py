"""Reads a cuDNN API log: the legacy calls here, and the graph API's through `cudnn_graph`."""

from pathlib import Path

from nvlibs_test.importers import cudnn_descriptors as descriptors
from nvlibs_test.importers import cudnn_graph, geometry
from nvlibs_test.importers.cudnn_records import Field, records
from nvlibs_test.importers.epilogue import with_epilogue
from nvlibs_test.importers.findings import Entry, Findings, Inexpressible
from nvlibs_test.ops.conv.problem import Direction
from nvlibs_test.ops.fused_conv.activations import Activation

_FUSED = "cudnnConvolutionBiasActivationForward"
_CONVOLUTIONS: dict[str, Direction] = {
    "cudnnConvolutionForward": "fwd",
    "cudnnConvolutionBackwardData": "bwd_data",
    "cudnnConvolutionBackwardFilter": "bwd_filter",
    _FUSED: "fwd",
}
_REFUSED = {
    "cudnnConvolutionBackwardBias": geometry.NO_BIAS_GRADIENT,
    "cudnnFusedOpsExecute": "no case stands for cudnnFusedOpsExecute",
}
_LEGACY = {*_CONVOLUTIONS, *_REFUSED, "cudnnPoolingForward", "cudnnPoolingBackward"}
_GRAPH = {"cudnnBackendFinalize", "cudnnBackendExecute"}


def read(path: Path, found: Findings) -> None:
    seen: set[object] = set()  # A training run logs the same calls at every step.
    loose: dict[tuple[Field, ...], tuple[str, Field]] = {}
    in_graphs = set()
    for record in records(path, (_LEGACY | _GRAPH).__contains__):
        place = f"{path.name}:{record.line}"
        if not record.complete:
            found.leave_out(place, f"the record of {record.function} is cut short")
            continue
        # Engines and plans repeat their graph, many times over.
        if record.function == "cudnnBackendFinalize" and "OPERATION" not in "".join(
            record.lines[:1]
        ):
            continue
        if (key := (record.function, *record.lines)) in seen:
            continue
        seen.add(key)
        call = record.tree()
        if record.function in _LEGACY:
            with found.entry(place) as entry:
                _add_call(entry, call)
            continue
        for field in call.children:
            if field.kind in cudnn_graph.LAYERS:
                loose.setdefault(field.children, (place, field))
        for graph in call.descendants():
            if graph.kind == cudnn_graph.GRAPH and graph.children not in seen:
                seen.add(graph.children)
                for operation in graph.children:
                    if operation.kind in cudnn_graph.LAYERS:
                        in_graphs.add(operation.children)
                        with found.entry(place) as entry:
                            cudnn_graph.add_operation(entry, operation, graph.children)
    # Early releases log a graph without its operations.
    for fields, (place, operation) in loose.items():
        if fields not in in_graphs:
            with found.entry(place) as entry:
                cudnn_graph.add_operation(entry, operation, [operation])


def _add_call(entry: Entry, call: Field) -> None:
    if call.name in _REFUSED:
        raise Inexpressible(_REFUSED[call.name])
    if call.name == "cudnnPoolingForward":
        descriptors.pooling(entry, call, "fwd", "srcDesc", "destDesc")
    elif call.name == "cudnnPoolingBackward":
        descriptors.pooling(entry, call, "bwd", "destDiffDesc", "srcDiffDesc")
    else:
        y = call.child("yDesc", "dyDesc")
        scales = call.real("alpha", "alpha1"), call.real("beta", "alpha2")
        conv = descriptors.convolution(entry, call, _CONVOLUTIONS[call.name], y, *scales)
        fused = call.name == _FUSED
        activation = _activation(entry, call.child("activationDesc")) if fused else "NO_ACTIVATION"
        entry.problems.append(with_epilogue(conv, bias=fused, activation=activation))


def _activation(entry: Entry, descriptor: Field) -> Activation:
    mode = descriptor.word("mode")
    if mode == "CUDNN_ACTIVATION_RELU":
        return "RELU"
    if mode == "CUDNN_ACTIVATION_CLIPPED_RELU" and descriptor.real("coef") == 6:
        return "RELU6"
    if mode != "CUDNN_ACTIVATION_IDENTITY":
        entry.changes.append(f"the fused {mode} is dropped")
    return "NO_ACTIVATION"
