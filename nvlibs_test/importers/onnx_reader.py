"""Reads an ONNX model at each of its sizes, and runs it if inference leaves shapes unknown."""

import contextlib
from pathlib import Path

from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.core.tensor import shape_text
from nvlibs_test.importers import onnx_run
from nvlibs_test.importers.findings import Entry, Findings, Inexpressible
from nvlibs_test.importers.onnx_graph import DOMAINS, UnknownShape, is_layer, name_at
from nvlibs_test.importers.onnx_inputs import InputSet, input_sets
from nvlibs_test.importers.onnx_nodes import Layer
from nvlibs_test.importers.onnx_shapes import Model
from nvlibs_test.importers.options import ReadOptions


def read(path: Path, found: Findings, options: ReadOptions) -> None:
    found.other_files += options.inputs
    for given in input_sets(options):
        model = Model(path, found.batch, given.shapes)
        found.other_files += model.weight_files
        entries = _entries(path, model)
        if any(isinstance(entry.refusal, UnknownShape) for entry in entries):
            try:
                entries = _entries(path, _model_after_run(path, found, given, options))
                cause = "it is in a loop, or in a branch that the run did not take"
            except onnx_run.RunFailed as error:
                cause = str(error)
            for entry in entries:
                if isinstance(entry.refusal, UnknownShape):
                    entry.refusal = Inexpressible(f"{entry.refusal}; {cause}")
        for entry in entries:
            found.add(entry)


def _model_after_run(path: Path, found: Findings, given: InputSet, options: ReadOptions) -> Model:
    if not path.is_file():
        raise onnx_run.RunFailed("a model in a pipe cannot be run to find out; save it to a file")
    model = Model(path, found.batch, given.shapes)  # Reading the layers changed the first one.
    file = str(given.file) if given.file else None
    request = onnx_run.Request(str(path), file, model.input_shapes(), model.probes())
    model.adopt(onnx_run.observe(request, options))
    source = given.file.name if given.file else "made-up inputs"
    note = f"{path.name}: its shapes come from a run under onnxruntime, on {source}"
    if note not in found.notes:
        found.notes.append(note)
    return model


def _entries(path: Path, model: Model) -> list[Entry]:
    entries = []
    for graph, node in model.walk():
        if not is_layer(node):
            continue
        kind, name = str(node.op_type), str(node.name or name_at(node.output, 0))
        # A model may fold other axes into its batch, and inference has followed that.
        entry = Entry(f"{path.name}: {kind} {name}", name, keep_batch=model.follows_batch(node))
        entries.append(entry)
        layer = Layer(entry, graph, node)
        inferred = defined = graph.shape(name_at(node.output, 0))
        if node.domain in DOMAINS and kind in ("MaxPool", "AveragePool", "LpPool"):
            # Later layers need its size, even if its kind or its type has no case.
            with contextlib.suppress(Inexpressible, InvalidProblem):
                defined = layer.pooled_shape()
        with entry.reading():
            entry.problems.append(problem := layer.problem())
            defined = problem.result.shape
        if inferred is not None and defined and inferred != defined:
            entry.changes.append(
                f"the model's output is {shape_text(inferred)}, but the operator's"
                f" definition gives {shape_text(defined)}"
            )
            if not model.was_observed(node):
                model.correct(graph, node, defined)
    return entries
