"""Lists, plans and launches the engines of an operation graph."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar, cast

from nvlibs_test.backends.cudnn.attributes import Descriptor
from nvlibs_test.backends.cudnn.device import Device
from nvlibs_test.backends.cudnn.graph_operation import TENSOR_IDS, GraphOperation, Launch
from nvlibs_test.backends.cudnn.planning import HEURISTICS, Config, Graph, Planner
from nvlibs_test.backends.cudnn.status import CudnnError, bad_param_refuses
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import Algorithm, Kernel, Unsupported
from nvlibs_test.core.problem import Problem

P = TypeVar("P", bound=Problem)
_ANY_KNOBS = "an engine need not take every mix of its knobs"


class Engines:
    """With no `device` it can only plan, for `target`. The rest are the back end's options."""

    def __init__(
        self,
        planner: Planner,
        device: Device | None,
        target: str,
        heuristics: bool,
        knob_samples: int,
        knob_seed: int,
    ) -> None:
        self._planner, self._device, self._target = planner, device, target
        self._heuristics = tuple(HEURISTICS) if heuristics else ()
        self._knob_samples, self._knob_seed = knob_samples, knob_seed
        # Of the problem listed last, and of the variants of it that its passes run.
        self._graphs: dict[Problem, tuple[GraphOperation, Graph]] = {}
        self._unsuggested: set[Config] = set()  # Those whose knobs we or the user chose.
        # Before cuDNN 9.2 only a plan knows the size of its workspace.
        self._sizes_without_a_plan = planner.library.cudnn.release >= (9, 2)

    def forget(self) -> None:
        """Drops the graphs and plans of earlier problems."""
        self._graphs.clear()
        self._unsuggested.clear()

    def algorithms(self, operation: GraphOperation, graph: Graph) -> list[Algorithm]:
        """The heuristics' configs, best first; then each engine with no knobs; then the samples."""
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
            raise Unsupported(operation.excuse or f"no {operation.wanted_engine} plans for it")
        return listed

    def named(self, operation: GraphOperation, graph: Graph, name: str) -> Algorithm:
        """Any engine with any knobs. One that does not plan comes with the reason."""
        config = Config.parse(name)
        if config.engine >= (count := graph.engine_count()):
            return Algorithm(name, refusal=f"cuDNN has engines 0 to {count - 1} for this problem")
        if len(dict(config.knobs)) < len(config.knobs):
            return Algorithm(name, refusal="its name sets a knob twice")
        if config.knobs:
            self._unsuggested.add(config)
        return dataclasses.replace(self._algorithm(operation, graph, config), name=name)

    def prepare(self, operation: GraphOperation, graph: Graph, algorithm: Algorithm) -> Kernel:
        if not (device := self._device):
            raise Unsupported(f"option target={self._target} only plans; drop it to run on a GPU")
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

    def graph(
        self, problem: P, describe: Callable[[P], GraphOperation]
    ) -> tuple[GraphOperation, Graph]:
        if problem not in self._graphs:
            operation = describe(problem)
            with bad_param_refuses(operation.excuse):
                graph = Graph(self._planner, operation.nodes(self._planner))
            self._graphs[problem] = operation, graph
        return self._graphs[problem]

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
        return Algorithm(config.name, numerics, workspace, emulated=operation.emulated, notes=notes)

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

    def on_any_engine(self, operation: GraphOperation) -> Callable[[Mapping[str, Array]], None]:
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
