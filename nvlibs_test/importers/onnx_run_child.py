"""The child process of `onnx_run`. It reads a request as JSON, and prints the shapes as JSON."""

import contextlib
import json
import os
import re
import resource
import signal
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from nvlibs_test.core.arrays import Array
from nvlibs_test.importers.onnx_functions import inlined
from nvlibs_test.importers.onnx_graph import all_graphs, real_inputs, subgraphs
from nvlibs_test.importers.onnx_inputs import made_up
from nvlibs_test.importers.onnx_run import OUT_OF_MEMORY, Probe

_NOT_RUN = [-1]  # The shape that an If gives for a value of the branch that it did not take.
_MAX_THREADS = 4


def main() -> None:
    request = json.load(sys.stdin)
    signal.alarm(request["seconds"] + 1)  # Ends this process even if its parent was killed.
    for kind, limit in ((resource.RLIMIT_DATA, request["nbytes"]), (resource.RLIMIT_CORE, 0)):
        with contextlib.suppress(ValueError):  # The user's own limit is lower.
            resource.setrlimit(kind, (limit, limit))
    try:
        print(json.dumps(_observe(request)))
    except Exception as error:
        if isinstance(error, MemoryError) or re.search("bad_alloc|to allocate", str(error)):
            sys.exit(OUT_OF_MEMORY)
        sys.exit(" ".join(str(error).split()))


def _observe(request: dict[str, Any]) -> list[tuple[list[int] | None, int]]:
    path, probes = Path(request["model"]), [Probe(**fields) for fields in request["probes"]]
    model = inlined(onnx.load_model_from_string(path.read_bytes()))
    feed = _feed(model.graph, request["input_shapes"], request["inputs_file"])
    shape_names = _add_shape_outputs(model.graph, probes)
    outputs = {value.name for value in model.graph.output}
    for probe in probes:  # onnxruntime tells the type of an output only.
        if probe.wants_type and probe.graph == 0 and probe.name not in outputs:
            model.graph.output.add(name=probe.name)
    session = _session(model, path.absolute().parent)
    shapes = dict(zip(shape_names, session.run(list(shape_names.values()), feed)))
    types = {value.name: value.type for value in session.get_outputs()}
    answers = []
    for probe in probes:
        shape = shapes[probe].tolist() if probe in shapes else _NOT_RUN
        match = re.fullmatch(r"tensor\((\w+)\)", types.get(probe.name, ""))
        element_type = TensorProto.DataType.Value(match[1].upper()) if match else 0
        answers.append((None if shape == _NOT_RUN else shape, element_type))
    return answers


def _feed(graph: Any, shapes: dict[str, list[int]], file: str | None) -> dict[str, Array]:
    given = np.load(file, allow_pickle=False) if file else {}
    inputs = real_inputs(graph)
    free_sizes = [
        size
        for value in inputs
        for dim, size in zip(value.type.tensor_type.shape.dim[1:], shapes.get(value.name, [])[1:])
        if dim.dim_value <= 0
    ]
    fixed_sizes = [shape[-1] for shape in shapes.values() if len(shape) > 1]
    length = next(iter(free_sizes + fixed_sizes), 1)
    feed = {}
    for value in inputs:
        if value.name not in shapes:
            raise ValueError(f"input {value.name} is no tensor, or needs --shape")
        dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        if value.name in given:
            # NumPy's defaults are float64 and int64, whatever the model takes.
            feed[value.name] = given[value.name].astype(dtype, casting="same_kind")
        else:
            feed[value.name] = made_up(value.name, shapes[value.name], dtype, length)
    return feed


def _add_shape_outputs(main_graph: Any, probes: list[Probe]) -> dict[Probe, str]:
    """Adds an output with each probe's shape, except for those in loops, and names the outputs."""
    graphs = list(all_graphs(main_graph))
    by_graph: dict[int, list[Probe]] = {id(graph): [] for graph in graphs}
    for probe in probes:
        by_graph[id(graphs[probe.graph])].append(probe)
    numbers = {probe: number for number, probe in enumerate(probes)}
    places = {id(graph): place for place, graph in enumerate(graphs)}

    def name_in(graph: Any, probe: Probe) -> str:
        return f"nvlibs_test_shape_{numbers[probe]}_in_{places[id(graph)]}"

    def add_outputs(graph: Any, wanted: list[Probe]) -> None:
        for probe in wanted:
            name = name_in(graph, probe)
            graph.output.append(helper.make_tensor_value_info(name, TensorProto.INT64, None))

    def measure(graph: Any) -> list[Probe]:
        """Makes `graph` compute the shapes of its own probes, and of those of its branches."""
        del graph.value_info[:]  # A wrong declared shape would stop the run.
        measured = list(by_graph[id(graph)])
        for node in [node for node in graph.node if node.op_type == "If"]:
            branches = [(branch, measure(branch)) for branch in subgraphs(node)]
            inner = [probe for _, own in branches for probe in own]
            for branch, own in branches:
                for probe in sorted(set(inner) - set(own), key=numbers.__getitem__):
                    marker = helper.make_tensor("", TensorProto.INT64, [1], _NOT_RUN)
                    names = [name_in(branch, probe)]
                    branch.node.append(helper.make_node("Constant", [], names, value=marker))
                add_outputs(branch, inner)
            node.output.extend(name_in(graph, probe) for probe in inner)
            measured += inner
        for probe in by_graph[id(graph)]:
            graph.node.append(helper.make_node("Shape", [probe.name], [name_in(graph, probe)]))
        return measured

    measured = measure(graphs[0])
    add_outputs(graphs[0], measured)
    return {probe: name_in(graphs[0], probe) for probe in measured}


def _session(model: Any, folder: Path) -> Any:
    import onnxruntime

    onnxruntime.set_seed(0)  # Some sizes, such as the length of synthetic speech, are random.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # This order takes each shape as soon as it can, so that the tensor is freed.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.enable_cpu_mem_arena = False
    options.intra_op_num_threads = min(_MAX_THREADS, os.cpu_count() or 1)
    options.log_severity_level = 4
    # Weights in other files are looked for in this folder, or by older releases in the current one.
    key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(key, str(folder))
    os.chdir(folder)
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
