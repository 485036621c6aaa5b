"""Runs an ONNX model in a child process with limits, to learn the shapes of its values."""

import dataclasses
import importlib.util
import json
import os
import subprocess
import sys
from dataclasses import dataclass

from nvlibs_test.core.arrays import Shape
from nvlibs_test.importers.options import ReadOptions

OUT_OF_MEMORY = 3  # The child's exit status.
_MAX_MESSAGE = 400
# The child searches the parent's path, and so finds the same packages.
_MAIN = (
    "import sys; sys.path[:] = sys.argv[1:];"
    " from nvlibs_test.importers.onnx_run_child import main; main()"
)


class RunFailed(Exception):
    """The model was not run to its end. The message says why, and what to do."""


@dataclass(frozen=True)
class Probe:
    """A value whose shape is wanted."""

    graph: int  # Its place in `onnx_graph.all_graphs`.
    name: str
    wants_type: bool


@dataclass(frozen=True)
class Request:
    model: str
    inputs_file: str | None
    input_shapes: dict[str, Shape]
    probes: list[Probe]


def observe(request: Request, options: ReadOptions) -> dict[Probe, tuple[Shape, int]]:
    """The shape and ONNX's type number (or 0) of each value that the run made. Raises RunFailed."""
    if not options.run:
        raise RunFailed("--no_run forbids running the model to find out")
    if not importlib.util.find_spec("onnxruntime"):
        raise RunFailed("a run would show it: pip install 'nvlibs-test[onnxruntime]'")
    limits = {"seconds": options.run_seconds, "nbytes": options.run_gibibytes << 30}
    try:
        child = subprocess.run(
            [sys.executable, "-c", _MAIN, *sys.path],
            input=json.dumps(dataclasses.asdict(request) | limits),
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},  # Each thread reserves memory.
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=options.run_seconds,
        )
    except subprocess.TimeoutExpired:
        raise RunFailed(
            f"a run took over {options.run_seconds} s; give smaller sizes, or raise --run_timeout"
        ) from None
    if child.returncode == OUT_OF_MEMORY:
        raise RunFailed(
            f"a run needed over {options.run_gibibytes} GiB; give smaller sizes,"
            " or raise --run_memory"
        )
    if child.returncode < 0:
        raise RunFailed(f"a run under onnxruntime died of signal {-child.returncode}")
    if child.returncode:
        cause = child.stderr.strip().rpartition("\n")[2][:_MAX_MESSAGE]
        advice = "" if request.inputs_file else "; if made-up inputs are at fault, give --inputs"
        raise RunFailed(f"a run under onnxruntime failed ({cause}){advice}")
    answers = json.loads(child.stdout.strip().rpartition("\n")[2])
    return {
        probe: (tuple(shape), element_type)
        for probe, (shape, element_type) in zip(request.probes, answers)
        if shape is not None
    }
