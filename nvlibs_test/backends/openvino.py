"""OpenVINO, through its ONNX reader."""

import os

# Importing the library otherwise sends a usage event.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import openvino as ov
from openvino import opset8

from nvlibs_test.backends import onnx_model
from nvlibs_test.backends.adapter import Adapter, AdapterBackend, P
from nvlibs_test.backends.lowering.dialect import Dialect
from nvlibs_test.backends.onnx_forms import DYNAMIC, other_forms
from nvlibs_test.backends.onnx_indices import COLUMN_MAJOR, with_plane_indices
from nvlibs_test.backends.programs import (
    WEIGHTS,
    Program,
    as_kernel,
    memory_order,
    memory_shape,
    with_constant_weights,
    with_packed_residual,
)
from nvlibs_test.backends.refusals import require_known
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import (
    Algorithm,
    Kernel,
    KernelError,
    Numerics,
    Unavailable,
    Unsupported,
)
from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, FLOAT, HALF, DType
from nvlibs_test.core.problem import EMPTY, Problem
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.conv.transposed import TRANSPOSED
from nvlibs_test.ops.fused_conv.problem import MORE_ACTIVATIONS, RESIDUAL, FusedConvProblem
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.pool_indices.problem import PoolIndicesProblem
from nvlibs_test.ops.quantized_conv.problem import FILTER_ZERO_POINTS, QuantizedConvProblem

_TYPES = {FLOAT: ov.Type.f32, HALF: ov.Type.f16, BFLOAT16: ov.Type.bf16}
# A limit that the library states: an average that leaves padding out takes no pad as wide as its
# window. Any other error on a valid model is a failure.
_REFUSAL = "entirely in the padding area"
_EMPTY_REFUSALS = ("Batch size is zero", "larger than the data shape after padding")
_ADAPTIVE_POOLS = {
    # The CPU plugin has no int64 for the indices, which are made even if nothing reads them.
    "max": functools.partial(opset8.adaptive_max_pool, index_element_type="i32"),
    "avg_include_pad": opset8.adaptive_avg_pool,
    "avg_exclude_pad": opset8.adaptive_avg_pool,
}
_DEFAULT = Algorithm("default", Numerics(deterministic=True))


class OpenVinoBackend(AdapterBackend):
    """The kernel that the plugin picks for a model with constant weights."""

    alignment = 1

    def __init__(self, threads: int = 1, device: str = "CPU") -> None:
        self._plugin = plugin = _Plugin(threads, device)
        self.adapters = (
            Conv(plugin),
            FusedConv(plugin),
            QuantizedConv(plugin),
            Pool(plugin),
            AdaptivePool(plugin),
            PoolIndices(plugin),
        )

    def copied_operands(self, problem: Problem, algorithm: Algorithm) -> Collection[str]:
        return WEIGHTS if self._plugin.device == "CPU" else problem.operands

    def environment(self) -> dict[str, Any]:
        return self._plugin.environment()


class _Plugin:
    """One of OpenVINO's devices."""

    def __init__(self, threads: int, device: str) -> None:
        self._core, self.device, self._threads = ov.Core(), device.upper(), threads
        try:
            self._name = self._core.get_property(self.device, "FULL_DEVICE_NAME").strip()
        except RuntimeError as error:
            found = ", ".join(self._core.available_devices)
            raise Unavailable(f"openvino has no device {device}; it finds {found}") from error
        limit = os.getenv("ONEDNN_MAX_CPU_ISA", "").upper() if self.device == "CPU" else ""
        if limit:  # So that a known failure's `device` can tell which kernels run.
            self._name += f", limited to {limit}"
        # The plugin still lists BF16 when oneDNN is limited to AVX2, and then fails every model.
        capabilities = self._core.get_property(self.device, "OPTIMIZATION_CAPABILITIES")
        self._has_bfloat16 = "BF16" in capabilities and limit != "AVX2"

    def environment(self) -> dict[str, Any]:
        version = ov.get_version().partition("-")[0]
        device = f"{self.device.lower()} ({self._name})"
        return {"version": version, "device": device, "threads": self._threads}

    def require_type(self, dtype: DType) -> None:
        if dtype == DOUBLE:
            raise Unsupported("openvino computes float64 models in float32")
        if dtype == BFLOAT16 and not self._has_bfloat16:
            raise Unsupported("the device has no bfloat16 kernels")

    def program(self, problem: Problem, make_model: Callable[[Any], Any]) -> Program:
        """`make_model` takes OpenVINO's Core, and returns a model with one input per operand."""
        # Left alone, the plugin runs float32 in bfloat16 wherever the processor has it.
        data = problem.x if isinstance(problem, PoolIndicesProblem) else problem.result
        precision = ov.Type.bf16 if data.dtype == BFLOAT16 else ov.Type.f32
        settings = {"INFERENCE_PRECISION_HINT": precision}
        if self.device == "CPU":
            settings |= {"INFERENCE_NUM_THREADS": self._threads, "ENABLE_CPU_PINNING": False}
        try:
            model = make_model(self._core)
            request = self._core.compile_model(model, self.device, settings).create_infer_request()
        except Exception as error:
            # The cause comes last, after the places in the source that passed it on.
            lines = [line for line in str(error).splitlines() if not line.startswith("Exception ")]
            cause = " ".join(filter(None, lines))
            refusals = (_REFUSAL, *_EMPTY_REFUSALS) if problem.is_empty else (_REFUSAL,)
            refused = any(refusal in cause for refusal in refusals)
            raise (Unsupported if refused else KernelError)(cause) from error

        def run(operands: Mapping[str, Array]) -> Array:
            for number, source in enumerate(operands.values()):
                request.set_input_tensor(number, _tensor(source))
            request.infer(share_outputs=True)
            values = request.get_output_tensor(0).data.view(problem.result.dtype)
            if not values.size:
                # After an empty result, this Core's next dynamic model would crash, blaming it.
                self._core = ov.Core()
            return values

        return run


class _ModelAdapter(Adapter[P]):
    """Runs the model that `onnx_model` makes of a problem."""

    def __init__(self, plugin: _Plugin) -> None:
        self._plugin = plugin

    def algorithms(self, problem: P) -> list[Algorithm]:
        self._plugin.require_type(problem.tensors["x"].dtype)
        onnx_model.to_model(problem)  # Refuses what ONNX cannot state.
        return [dataclasses.replace(_DEFAULT, name=name) for name in self._names(problem)]

    def _names(self, problem: P) -> list[str]:
        return ["default", *other_forms(problem)]

    def prepare(self, problem: P, algorithm: Algorithm) -> Kernel:
        def build(constants: Mapping[str, Array]) -> Program:
            def read(core: Any) -> Any:
                model = onnx_model.to_model(
                    problem,
                    constants,
                    qdq=algorithm.name == "qdq",
                    column_major=algorithm.name == COLUMN_MAJOR,
                    form=algorithm.name,
                )
                return core.read_model(model.SerializeToString())

            return self._plugin.program(problem, read)

        return as_kernel(problem, with_constant_weights(problem, build))


class Conv(_ModelAdapter[ConvProblem]):
    problem_type = ConvProblem
    extensions = (TRANSPOSED, EMPTY)
    directions = ("fwd", "bwd_data", "bwd_filter")

    def dialect(self, problem: ConvProblem) -> Dialect:
        return onnx_model.conv_dialect(problem)


class FusedConv(_ModelAdapter[FusedConvProblem]):
    problem_type = FusedConvProblem
    extensions = (TRANSPOSED, EMPTY, MORE_ACTIVATIONS, RESIDUAL)

    def dialect(self, problem: FusedConvProblem) -> Dialect:
        return with_packed_residual(onnx_model.conv_dialect(problem.conv), problem)


class QuantizedConv(_ModelAdapter[QuantizedConvProblem]):
    problem_type = QuantizedConvProblem
    extensions = (TRANSPOSED, EMPTY, FILTER_ZERO_POINTS)

    def dialect(self, problem: QuantizedConvProblem) -> Dialect:
        return onnx_model.conv_dialect(problem.conv)

    def _names(self, problem: QuantizedConvProblem) -> list[str]:
        names = ["default"] if onnx_model.has_integer_operator(problem) else []
        if onnx_model.has_qdq_form(problem):
            names.append("qdq")
        return [*names, *other_forms(problem)]


class Pool(_ModelAdapter[PoolProblem]):
    problem_type = PoolProblem
    directions = ("fwd", "bwd")
    extensions = (EMPTY,)

    def dialect(self, problem: PoolProblem) -> Dialect:
        return onnx_model.pool_dialect(problem)


class AdaptivePool(_ModelAdapter[AdaptivePoolProblem]):
    problem_type = AdaptivePoolProblem
    directions = ("fwd", "bwd")
    extensions = (EMPTY,)

    def dialect(self, problem: AdaptivePoolProblem) -> Dialect:
        dialect = onnx_model.adaptive_pool_dialect(problem)
        return dataclasses.replace(dialect, adaptive=dialect.adaptive or _is_per_bin(problem))

    def algorithms(self, problem: AdaptivePoolProblem) -> list[Algorithm]:
        if not _is_per_bin(problem):
            return super().algorithms(problem)
        self._plugin.require_type(problem.x.dtype)
        require_known(problem.mode, _ADAPTIVE_POOLS)
        return [_DEFAULT, dataclasses.replace(_DEFAULT, name=DYNAMIC)]

    def prepare(self, problem: AdaptivePoolProblem, algorithm: Algorithm) -> Kernel:
        if not _is_per_bin(problem):
            return super().prepare(problem, algorithm)
        is_dynamic = algorithm.name == DYNAMIC
        program = self._plugin.program(
            problem, lambda core: _adaptive_model(problem, is_dynamic=is_dynamic)
        )
        return as_kernel(problem, program)


class PoolIndices(_ModelAdapter[PoolIndicesProblem]):
    """OpenVINO's own adaptive operator counts its indices as we do."""

    problem_type = PoolIndicesProblem
    extensions = (EMPTY,)

    def dialect(self, problem: PoolIndicesProblem) -> Dialect:
        if isinstance(problem.pool, AdaptivePoolProblem) and _is_per_bin(problem.pool):
            return AdaptivePool(self._plugin).dialect(problem.pool)
        return onnx_model.pool_indices_dialect(problem)

    def algorithms(self, problem: PoolIndicesProblem) -> list[Algorithm]:
        if isinstance(problem.pool, AdaptivePoolProblem):
            return AdaptivePool(self._plugin).algorithms(problem.pool)[:1]  # Static only.
        return [*super().algorithms(problem), dataclasses.replace(_DEFAULT, name=COLUMN_MAJOR)]

    def prepare(self, problem: PoolIndicesProblem, algorithm: Algorithm) -> Kernel:
        pool = problem.pool
        if isinstance(pool, PoolProblem):
            return with_plane_indices(super().prepare(problem, algorithm), problem, algorithm.name)
        ports = (0, 1) if problem.judged == "y" else (1, 0)
        program = self._plugin.program(problem, lambda core: _adaptive_model(pool, ports))
        return as_kernel(problem, program)


def _is_per_bin(problem: AdaptivePoolProblem) -> bool:
    """ONNX has no operator for these, but OpenVINO has."""
    return problem.rule == "PER_BIN" and problem.direction == "fwd"


def _adaptive_model(
    problem: AdaptivePoolProblem, ports: tuple[int, ...] = (0,), is_dynamic: bool = False
) -> Any:
    """`ports` are the operator's outputs that the model returns: 0 the values, 1 the indices."""
    sizes = zip(memory_order(problem.x), memory_shape(problem.x))
    shape = [-1 if is_dynamic and axis != 1 else size for axis, size in sizes]
    x = opset8.parameter(shape, _TYPES[problem.x.dtype])
    planar = opset8.transpose(x, np.argsort(memory_order(problem.x)))
    pool = _ADAPTIVE_POOLS[problem.mode](planar, np.array(problem.output_size))
    order = np.array(memory_order(problem.y))
    return ov.Model([opset8.transpose(pool.output(port), order) for port in ports], [x])


def _tensor(array: Array) -> Any:
    if array.dtype == BFLOAT16:
        return ov.Tensor(array.view(np.uint16), array.shape, ov.Type.bf16)
    return ov.Tensor(array, shared_memory=True)
