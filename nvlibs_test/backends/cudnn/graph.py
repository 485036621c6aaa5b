"""The `cudnn-graph` back end: every engine of the graph API, on a GPU or planned without one."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, cast

from nvlibs_test.backends.cudnn.attributes import Descriptor
from nvlibs_test.backends.cudnn.datatypes import refuse_quantization
from nvlibs_test.backends.cudnn.device import Device
from nvlibs_test.backends.cudnn.graph_convolution import FusedGraphConvolution, GraphConvolution
from nvlibs_test.backends.cudnn.graph_operation import TENSOR_IDS, GraphOperation, Launch
from nvlibs_test.backends.cudnn.graph_pooling import GraphPooling
from nvlibs_test.backends.cudnn.library import Library
from nvlibs_test.backends.cudnn.planning import CONFIG_NAME, HEURISTICS, Config, Graph, Planner
from nvlibs_test.backends.cudnn.status import CudnnError, bad_param_refuses
from nvlibs_test.backends.cudnn.targets import TARGETS
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import Algorithm, Backend, Kernel, Unavailable, Unsupported
from nvlibs_test.core.errors import near_miss
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.problem import ConvWithEpilogue
from nvlibs_test.ops.pool.problem import PoolProblem

_Problem: TypeAlias = ConvProblem | ConvWithEpilogue | PoolProblem | AdaptivePoolProblem
_ANY_KNOBS = "an engine need not take every mix of its knobs"


class CudnnGraphBackend(Backend):
    """Its options:

    library: the path of a libcudnn.so.9 to test in place of the installed one.
    target: plan for this device, such as h100, with no GPU. Nothing can run then.
    heuristics: whether to add the configs that the heuristics suggest.
    knob_samples, knob_seed: how many random knob settings to try for each engine, and their seed.
    """

    array_module = "cupy"
    operations = ("conv", "fused_conv", "quantized_conv", "pool", "adaptive_pool")

    def __init__(
        self,
        cuda_device: int = 0,
        library: str = "",
        target: str = "",
        heuristics: bool = True,
        knob_samples: int = 0,
        knob_seed: int = 0,
    ) -> None:
        if target and target not in TARGETS:
            raise Unavailable(f"there is no target {target}; {near_miss(target, TARGETS)}")
        if knob_samples < 0:
            raise Unavailable(f"option knob_samples must not be negative, but is {knob_samples}")
        self._target = target
        self._heuristics = tuple(HEURISTICS) if heuristics else ()
        self._knob_samples, self._knob_seed = knob_samples, knob_seed
        # Of the problem listed last, and of the variants of it that its passes run.
        self._graphs: dict[_Problem, tuple[GraphOperation, Graph]] = {}
        self._unsuggested: set[Config] = set()  # Those whose knobs we or the user chose.
        self._device: Device | None = None
        loaded = Library(library)
        # Before cuDNN 9.2 only a plan knows the size of its workspace.
        self._sizes_without_a_plan = loaded.cudnn.release >= (9, 2)
        if target:
            if loaded.cudnn.release < (9, 8):
                raise Unavailable(f"option target needs cuDNN 9.8 or later, not {loaded.version}")
            self.array_module = "numpy"
            text = json.dumps(TARGETS[target]).encode() + b"\0"
            description = Planner(loaded).finalize("DEVICEPROP", JSON_REPRESENTATION=text)
            self._planner = Planner(loaded, description=description)
        else:
            self._device = Device(loaded, cuda_device)
            self._planner = Planner(loaded, self._device.handle)

    def environment(self) -> dict[str, Any]:
        if self._device:
            return self._device.environment()
        device = f"none (planning for {self._target})"
        return {**self._planner.library.environment(), "device": device}

    def algorithms(self, problem: _Problem) -> list[Algorithm]:
        """The heuristics' configs, best first; then each engine with no knobs; then the samples."""
        self._graphs.clear()
        self._unsuggested.clear()
        operation, graph = self._graph(problem)
        found: dict[Config, Algorithm] = {}

        for config in dict.fromkeys(_configs(operation, graph, self._heuristics)):
            found[config] = self._algorithm(operation, graph, config)
        if self._knob_samples:
            for index in sorted({config.engine for config in found if not found[config].refusal}):
                for config in graph.sample(index, self._knob_samples, self._knob_seed):
                    if config not in found:
                        self._unsuggested.add(config)
                        found[config] = self._algorithm(operation, graph, config)
        listed = [a for a in found.values() if a.contradiction or not a.refusal]
        if not listed:
            math_type = getattr(getattr(problem, "conv", problem), "math_type", None)
            engine = f"engine that {math_type} admits" if math_type else "engine"
            raise Unsupported(operation.excuse or f"no {engine} plans for it")
        return listed

    def unlisted(self, problem: _Problem, name: str) -> Algorithm | None:
        """Any engine with any knobs. One that does not plan comes with the reason."""
        if not CONFIG_NAME.fullmatch(name):
            return None
        config = Config.parse(name)
        operation, graph = self._graph(problem)
        if config.engine >= (count := graph.engine_count()):
            return Algorithm(name, refusal=f"cuDNN has engines 0 to {count - 1} for this problem")
        if len(dict(config.knobs)) < len(config.knobs):
            return Algorithm(name, refusal="its name sets a knob twice")
        if config.knobs:
            self._unsuggested.add(config)
        return dataclasses.replace(self._algorithm(operation, graph, config), name=name)

    def nearest(self, cudnn_name: str, usable: Sequence[Algorithm]) -> Algorithm:
        """The first config of the same family, FFT, Winograd or neither, if there is one."""

        def families(text: str) -> set[str]:
            return {family for family in ("FFT", "WINOGRAD") if family in text}

        alike = (a for a in usable if families(" ".join(a.notes)) == families(cudnn_name))
        return next(alike, usable[0])

    def prepare(self, problem: _Problem, algorithm: Algorithm) -> Kernel:
        if not (device := self._device):
            raise Unsupported(f"option target={self._target} only plans; drop it to run on a GPU")
        operation, graph = self._graph(problem)
        config = Config.parse(algorithm.name)
        with bad_param_refuses(self._excuse(operation, config)):
            plan = graph.plan(config)
        # Alpha and beta are part of the graph, and the exact pass changes them.
        if (needed := _workspace_bytes(plan)) > algorithm.workspace_bytes:
            raise Unsupported(
                f"this pass's plan wants {needed} bytes of workspace,"
                f" not the {algorithm.workspace_bytes} that it was listed with"
            )
        return operation.kernel(self._launcher(plan), device)

    def _graph(self, problem: _Problem) -> tuple[GraphOperation, Graph]:
        if problem not in self._graphs:
            operation = self._operation(problem)
            with bad_param_refuses(operation.excuse):
                graph = Graph(self._planner, operation.nodes(self._planner))
            self._graphs[problem] = operation, graph
        return self._graphs[problem]

    def _operation(self, problem: _Problem) -> GraphOperation:
        if isinstance(problem, ConvProblem):
            return GraphConvolution(problem)
        if not isinstance(problem, ConvWithEpilogue):
            return GraphPooling(problem, self._on_any_engine)
        refuse_quantization(problem)
        if problem.bias or problem.activation != "NO_ACTIVATION":
            return FusedGraphConvolution(problem)
        return GraphConvolution(problem.conv)

    def _excuse(self, operation: GraphOperation, config: Config) -> str | None:
        return _ANY_KNOBS if config in self._unsuggested else operation.excuse

    def _algorithm(self, operation: GraphOperation, graph: Graph, config: Config) -> Algorithm:
        try:
            with bad_param_refuses(self._excuse(operation, config)):
                notes = graph.notes(config.engine)
                numerics = operation.numerics(notes)
                if "RUNTIME_COMPILATION" in notes and self._sizes_without_a_plan:
                    workspace = graph.workspace_bytes(config)  # `prepare` compiles it.
                else:
                    workspace = _workspace_bytes(graph.plan(config))
        except Unsupported as refusal:
            return Algorithm(config.name, refusal=str(refusal))
        except CudnnError as error:  # It costs this config's row and no other.
            reason = f"planning failed: {error}"
            return Algorithm(config.name, refusal=reason, contradiction=reason)
        return operation.label(Algorithm(config.name, numerics, workspace, notes=notes))

    def _launcher(self, plan: Descriptor) -> Launch:
        device = cast(Device, self._device)

        @functools.lru_cache(maxsize=1)  # Keeps it out of a benchmark's time.
        def pack(names: tuple[str, ...], workspace: int | None, *pointers: int) -> Descriptor:
            return self._planner.finalize(
                "VARIANT_PACK",
                UNIQUE_IDS=[TENSOR_IDS[name] for name in names],
                DATA_POINTERS=pointers,
                WORKSPACE=workspace,
            )

        def launch(arrays: Mapping[str, Array], workspace: Array) -> None:
            pointers = (array.data.ptr for array in arrays.values())
            buffers = pack(tuple(arrays), workspace.data.ptr if workspace.size else None, *pointers)
            device.call("cudnnBackendExecute", plan.handle, buffers.handle)

        return launch

    def _on_any_engine(self, operation: GraphOperation) -> Callable[[Mapping[str, Array]], None]:
        """Runs a graph that the one under test depends on, with the first config that plans."""
        with bad_param_refuses(operation.excuse):
            graph = Graph(self._planner, operation.nodes(self._planner))
        for config in _configs(operation, graph, HEURISTICS):
            with contextlib.suppress(Unsupported), bad_param_refuses(operation.excuse):
                plan = graph.plan(config)
                workspace = cast(Device, self._device).xp.empty(_workspace_bytes(plan), "uint8")
                launch = self._launcher(plan)
                return lambda arrays: launch(arrays, workspace)
        raise Unsupported("no engine plans the forward pass that this gradient needs")


def _configs(
    operation: GraphOperation, graph: Graph, heuristics: Iterable[str]
) -> Iterator[Config]:
    """What the heuristics suggest, and then each engine with no knobs."""
    for heuristic in heuristics:
        suggested = []
        with contextlib.suppress(Unsupported), bad_param_refuses(operation.excuse):
            suggested = list(graph.suggestions(heuristic))
        yield from suggested
    yield from map(Config, range(graph.engine_count()))


def _workspace_bytes(plan: Descriptor) -> int:
    return plan.value("EXECUTION_PLAN_WORKSPACE_SIZE")
