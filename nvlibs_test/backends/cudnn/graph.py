"""The `cudnn-graph` back end: every engine of the graph API, on a GPU or planned without one."""

import abc
import dataclasses
import json
from collections.abc import Sequence
from typing import Any

from nvlibs_test.backends.adapter import Adapter, AdapterBackend, AdaptiveAsSliding, P
from nvlibs_test.backends.cudnn.datatypes import refuse_quantization
from nvlibs_test.backends.cudnn.device import Device
from nvlibs_test.backends.cudnn.dialects import GRAPH, NO_FIXED_WINDOW, require_no_dilation
from nvlibs_test.backends.cudnn.fusion import has_epilogue
from nvlibs_test.backends.cudnn.graph_convolution import (
    DIRECTIONS,
    FusedGraphConvolution,
    GraphConvolution,
)
from nvlibs_test.backends.cudnn.graph_engines import Engines
from nvlibs_test.backends.cudnn.graph_operation import GraphOperation
from nvlibs_test.backends.cudnn.graph_pool_indices import GraphPoolIndices
from nvlibs_test.backends.cudnn.graph_pooling import GraphPooling
from nvlibs_test.backends.cudnn.library import Library
from nvlibs_test.backends.cudnn.planning import CONFIG_NAME, Planner
from nvlibs_test.backends.cudnn.targets import TARGETS
from nvlibs_test.backends.lowering.dialect import Dialect
from nvlibs_test.core.backend import Algorithm, Kernel, Unavailable, Unsupported
from nvlibs_test.core.errors import near_miss
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.conv.transposed import TRANSPOSED
from nvlibs_test.ops.fused_conv.problem import MORE_ACTIVATIONS, RESIDUAL, FusedConvProblem
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.pool_indices.problem import PoolIndicesProblem
from nvlibs_test.ops.quantized_conv.problem import QuantizedConvProblem


class CudnnGraphBackend(AdapterBackend):
    """Its options:

    library: the path of a libcudnn.so.9 to test in place of the installed one.
    target: plan for this device, such as h100, with no GPU. Nothing can run then.
    heuristics: whether to add the configs that the heuristics suggest.
    knob_samples, knob_seed: how many random knob settings to try for each engine, and their seed.
    """

    alignment = 1  # Each tensor of a graph states its own.

    array_module = "cupy"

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
        self._device: Device | None = None
        loaded = Library(library)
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
        engines = Engines(self._planner, self._device, target, heuristics, knob_samples, knob_seed)
        self.adapters = (
            Conv(engines),
            FusedConv(engines),
            QuantizedConv(engines),
            Pool(engines),
            AdaptiveAsSliding(Pool(engines), NO_FIXED_WINDOW),
            PoolIndices(engines),
        )

    def environment(self) -> dict[str, Any]:
        if self._device:
            return self._device.environment()
        device = f"none (planning for {self._target})"
        return {**self._planner.library.environment(), "device": device}

    def nearest(self, cudnn_name: str, usable: Sequence[Algorithm]) -> Algorithm:
        """The first config of the same family, FFT, Winograd or neither, if there is one."""

        def families(text: str) -> set[str]:
            return {family for family in ("FFT", "WINOGRAD") if family in text}

        alike = (a for a in usable if families(" ".join(a.notes)) == families(cudnn_name))
        return next(alike, usable[0])


class _GraphAdapter(Adapter[P]):
    """A subclass describes a problem as a graph, and `Engines` does the rest."""

    def __init__(self, engines: Engines) -> None:
        self._engines = engines

    @abc.abstractmethod
    def _operation(self, problem: P) -> GraphOperation:
        """May raise Unsupported."""

    def dialect(self, problem: P) -> Dialect:
        return GRAPH

    def algorithms(self, problem: P) -> list[Algorithm]:
        self._engines.forget()
        return self._engines.algorithms(*self._engines.graph(problem, self._operation))

    def unlisted(self, problem: P, name: str) -> Algorithm | None:
        if not CONFIG_NAME.fullmatch(name):
            return None
        return self._engines.named(*self._engines.graph(problem, self._operation), name)

    def prepare(self, problem: P, algorithm: Algorithm) -> Kernel:
        return self._engines.prepare(*self._engines.graph(problem, self._operation), algorithm)


class Conv(_GraphAdapter[ConvProblem]):
    problem_type = ConvProblem
    extensions = (TRANSPOSED, "fp8")
    directions = DIRECTIONS

    def _operation(self, problem: ConvProblem) -> GraphOperation:
        return GraphConvolution(problem)


class FusedConv(_GraphAdapter[FusedConvProblem]):
    problem_type = FusedConvProblem
    extensions = (TRANSPOSED, "fp8", MORE_ACTIVATIONS, RESIDUAL)

    def _operation(self, problem: FusedConvProblem) -> GraphOperation:
        return FusedGraphConvolution(problem)


class QuantizedConv(_GraphAdapter[QuantizedConvProblem]):
    problem_type = QuantizedConvProblem
    extensions = (TRANSPOSED,)

    def _operation(self, problem: QuantizedConvProblem) -> GraphOperation:
        refuse_quantization(problem)
        if has_epilogue(problem):
            return FusedGraphConvolution(problem)
        return GraphConvolution(problem.conv)


class Pool(_GraphAdapter[PoolProblem]):
    problem_type = PoolProblem
    directions = ("fwd", "bwd")

    def dialect(self, problem: PoolProblem) -> Dialect:
        require_no_dilation(problem)
        return GRAPH

    def _operation(self, problem: PoolProblem) -> GraphOperation:
        return GraphPooling(problem, self._engines.on_any_engine)


class PoolIndices(_GraphAdapter[PoolIndicesProblem]):
    problem_type = PoolIndicesProblem

    def dialect(self, problem: PoolIndicesProblem) -> Dialect:
        if isinstance(problem.pool, PoolProblem):
            require_no_dilation(problem.pool)
        return dataclasses.replace(GRAPH, adaptive=False)

    def _operation(self, problem: PoolIndicesProblem) -> GraphOperation:
        if not isinstance(problem.pool, PoolProblem):
            raise Unsupported(NO_FIXED_WINDOW)
        return GraphPoolIndices(problem.pool, self._engines.on_any_engine)
