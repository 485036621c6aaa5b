"""ONNX Runtime, on one execution provider."""

import os

# The library reads this once, as it loads, and otherwise reports to Microsoft.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import abc
import contextlib
import dataclasses
import functools
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from nvlibs_test.backends import onnx_model
from nvlibs_test.backends.adapter import Adapter, AdapterBackend, P
from nvlibs_test.backends.hidden_engine import cudnn_algorithm
from nvlibs_test.backends.lowering.dialect import Dialect
from nvlibs_test.backends.onnx_forms import other_forms
from nvlibs_test.backends.onnx_indices import COLUMN_MAJOR, with_plane_indices
from nvlibs_test.backends.programs import (
    WEIGHTS,
    Program,
    as_kernel,
    with_constant_weights,
    with_packed_residual,
)
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import (
    Algorithm,
    DeviceLost,
    Kernel,
    KernelError,
    Numerics,
    Requantization,
    Unavailable,
    Unsupported,
)
from nvlibs_test.core.element_types import BFLOAT16, FLOAT
from nvlibs_test.core.problem import EMPTY, Problem
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.conv.transposed import TRANSPOSED
from nvlibs_test.ops.fused_conv.problem import MORE_ACTIVATIONS, RESIDUAL, FusedConvProblem
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.pool_indices.problem import PoolIndicesProblem
from nvlibs_test.ops.quantized_conv.problem import FILTER_ZERO_POINTS, QuantizedConvProblem

_PROVIDERS = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
}
_ERRORS = (errors.Fail, errors.InvalidArgument, errors.InvalidGraph, errors.RuntimeException)
_DILATED_SAME_REFUSAL = "Dilation not supported for AutoPadType"
# Limits that the library states in so many words. Any other error on a valid model is a failure.
_REFUSALS = re.compile(
    f"Pad should be smaller than kernel|{_DILATED_SAME_REFUSAL}"
    "|official support for domain|fallback to CPU EP has been explicitly disabled"
    "|Non per-tensor quantization is not supported"
)
_FATAL_ONLY = 4  # Errors arrive as exceptions; the log would repeat them.


class OnnxRuntimeBackend(AdapterBackend):
    """`optimized` runs a model as it is deployed; `plain` runs the operator's own kernel."""

    alignment = 1

    def __init__(
        self, threads: int = 1, provider: str = "cpu", opset: int = 0, cuda_device: int = 0
    ) -> None:
        ort.disable_telemetry_events()
        ort.set_default_logger_severity(_FATAL_ONLY)
        if provider not in _PROVIDERS:
            raise Unavailable(f"provider must be one of {', '.join(_PROVIDERS)}, not {provider}")
        if _PROVIDERS[provider] not in ort.get_available_providers():
            raise Unavailable(
                f"onnxruntime {ort.__version__} has no {_PROVIDERS[provider]};"
                " install onnxruntime-gpu in its place"
            )
        self._runtime = runtime = _Runtime(threads, provider, opset, cuda_device)
        one = Tensor.build((1, 1, 1, 1), FLOAT)
        try:  # A provider that cannot load, or a bad opset, shows only when a session starts.
            runtime.program(ConvProblem.build(one, one), {}, "optimized")
        except (Unsupported, KernelError, DeviceLost) as error:
            raise Unavailable(str(error)) from error
        self.adapters = (
            Conv(runtime),
            FusedConv(runtime),
            QuantizedConv(runtime),
            Pool(runtime),
            AdaptivePool(runtime),
            PoolIndices(runtime),
        )

    def copied_operands(self, problem: Problem, algorithm: Algorithm) -> Collection[str]:
        if self._runtime.provider != "cpu":
            return problem.operands
        return () if algorithm.name == "plain" else WEIGHTS

    def environment(self) -> dict[str, Any]:
        runtime = self._runtime
        return {"version": ort.__version__, "device": runtime.provider, "threads": runtime.threads}


@dataclasses.dataclass
class _Runtime:
    """Makes sessions with the back end's options."""

    threads: int
    provider: str
    opset: int
    cuda_device: int

    def program(
        self, problem: Problem, constants: Mapping[str, Array], name: str, tf32: bool = True
    ) -> Program:
        """`name` is the algorithm's."""
        session = self._session(problem, constants, name, tf32)

        def run(operands: Mapping[str, Array]) -> Array:
            feeds = {k: v.ravel() if k == "bias" else v for k, v in operands.items()}
            with _translated_errors():
                return session.run(None, feeds)[0]

        return run

    @functools.cached_property
    def refuses_dilated_same(self) -> bool:
        """Asks the library, so that a version or provider that takes the rule is checked on it."""
        x, w = Tensor.build((1, 1, 5, 5), FLOAT), Tensor.build((1, 1, 3, 3), FLOAT)
        probe = ConvProblem.build(x, w, padding="SAME", dilation=(2, 2), flip=False)
        operands = {name: np.ones(tensor.shape, FLOAT) for name, tensor in probe.operands.items()}
        try:
            self.program(probe, {}, "plain")(operands)
        except (Unsupported, KernelError) as error:
            return _DILATED_SAME_REFUSAL in str(error)
        return False

    def _session(
        self, problem: Problem, constants: Mapping[str, Array], name: str, tf32: bool
    ) -> Any:
        options, levels = ort.SessionOptions(), ort.GraphOptimizationLevel
        options.intra_op_num_threads = self.threads
        options.log_severity_level = _FATAL_ONLY
        options.graph_optimization_level = (
            levels.ORT_DISABLE_ALL if name == "plain" else levels.ORT_ENABLE_ALL
        )
        provider, settings = _PROVIDERS[self.provider], {}
        if self.provider != "cpu":
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
            settings["device_id"] = self.cuda_device
        if not tf32 and self.provider == "tensorrt" and problem.result.dtype == FLOAT:
            raise Unsupported("the TensorRT provider has no switch for TF32")
        if not tf32 and self.provider == "cuda":
            settings["use_tf32"] = 0
        model = onnx_model.to_model(
            problem,
            constants,
            self.opset,
            qdq=name == "qdq",
            column_major=name == COLUMN_MAJOR,
            form=name,
        ).SerializeToString()
        with _translated_errors():
            session = ort.InferenceSession(
                model, options, [(provider, settings)], enable_fallback=0
            )
        session.disable_fallback()
        if (used := session.get_providers()[0]) != provider:
            raise KernelError(f"{provider} did not load, and onnxruntime fell back to {used}")
        return session


class _ModelAdapter(Adapter[P]):
    """Runs the model that `onnx_model` makes of a problem."""

    def __init__(self, runtime: _Runtime) -> None:
        self._runtime = runtime

    def algorithms(self, problem: P) -> list[Algorithm]:
        if problem.tensors["x"].dtype == BFLOAT16:
            raise Unsupported("onnxruntime takes no bfloat16 array")
        onnx_model.to_model(problem)  # Refuses what ONNX cannot state.
        return [self._declared(name, problem) for name in self._names(problem)]

    def prepare(self, problem: P, algorithm: Algorithm) -> Kernel:
        def build(constants: Mapping[str, Array]) -> Program:
            tf32 = self._allows_tf32(problem)
            return self._runtime.program(problem, constants, algorithm.name, tf32)

        if algorithm.name == "plain":
            return as_kernel(problem, build({}))
        return as_kernel(problem, with_constant_weights(problem, build))

    def _names(self, problem: P) -> list[str]:
        return ["optimized", "plain", *other_forms(problem)]

    def _declared(self, name: str, problem: P) -> Algorithm:
        return Algorithm(name, Numerics(deterministic=self._runtime.provider == "cpu"))

    def _allows_tf32(self, problem: P) -> bool:
        return True


class _ConvolutionAdapter(_ModelAdapter[P]):
    """What the three kinds of convolution share."""

    @abc.abstractmethod
    def _conv(self, problem: P) -> ConvProblem:
        """The problem without its bias, activation and quantization."""

    def dialect(self, problem: P) -> Dialect:
        conv = self._conv(problem)
        # It says that output padding must be less than the stride, whatever the dilation.
        dialect = dataclasses.replace(onnx_model.conv_dialect(conv), wide_output_padding=False)
        dilated_same = conv.padding in ("SAME", "SAME_LOWER") and max(conv.dilation) > 1
        if conv.ordinary.direction == "fwd" and dilated_same and self._runtime.refuses_dilated_same:
            return dataclasses.replace(dialect, paddings=())  # It gets the rule's pads.
        return dialect

    def _declared(self, name: str, problem: P) -> Algorithm:
        if self._runtime.provider == "cpu":
            return super()._declared(name, problem)
        return cudnn_algorithm(
            name, self._conv(problem)
        )  # TensorRT hides the same kinds of kernel.

    def _allows_tf32(self, problem: P) -> bool:
        return self._conv(problem).math_type != "FMA_MATH"


class Conv(_ConvolutionAdapter[ConvProblem]):
    problem_type = ConvProblem
    extensions = (TRANSPOSED, EMPTY)
    directions = ("fwd", "bwd_data", "bwd_filter")

    def _conv(self, problem: ConvProblem) -> ConvProblem:
        return problem


class FusedConv(_ConvolutionAdapter[FusedConvProblem]):
    problem_type = FusedConvProblem
    extensions = (TRANSPOSED, EMPTY, MORE_ACTIVATIONS, RESIDUAL)

    def dialect(self, problem: FusedConvProblem) -> Dialect:
        return with_packed_residual(super().dialect(problem), problem)

    def _conv(self, problem: FusedConvProblem) -> ConvProblem:
        return problem.conv


class QuantizedConv(_ConvolutionAdapter[QuantizedConvProblem]):
    problem_type = QuantizedConvProblem
    extensions = (TRANSPOSED, EMPTY, FILTER_ZERO_POINTS)

    def _names(self, problem: QuantizedConvProblem) -> list[str]:
        names = ["optimized", "plain"] if onnx_model.has_integer_operator(problem) else []
        if onnx_model.has_qdq_form(problem):
            names.append("qdq")
        return [*names, *other_forms(problem)]

    def _conv(self, problem: QuantizedConvProblem) -> ConvProblem:
        return problem.conv

    def _declared(self, name: str, problem: QuantizedConvProblem) -> Algorithm:
        # Where the qdq pattern is not fused, it is computed in float32 on rounded operands.
        is_qdq = name == "qdq" or not onnx_model.has_integer_operator(problem)
        rule: Requantization | None = None if is_qdq else "once_float32"
        on_cpu = self._runtime.provider == "cpu"
        return Algorithm(name, Numerics(deterministic=on_cpu, requantization=rule))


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
        return onnx_model.adaptive_pool_dialect(problem)


class PoolIndices(_ModelAdapter[PoolIndicesProblem]):
    problem_type = PoolIndicesProblem
    extensions = (EMPTY,)

    def dialect(self, problem: PoolIndicesProblem) -> Dialect:
        return onnx_model.pool_indices_dialect(problem)

    def algorithms(self, problem: PoolIndicesProblem) -> list[Algorithm]:
        return [*super().algorithms(problem), self._declared(COLUMN_MAJOR, problem)]

    def prepare(self, problem: PoolIndicesProblem, algorithm: Algorithm) -> Kernel:
        return with_plane_indices(super().prepare(problem, algorithm), problem, algorithm.name)


@contextlib.contextmanager
def _translated_errors() -> Iterator[None]:
    try:
        yield
    except errors.NotImplemented as error:
        raise Unsupported(str(error)) from error
    except _ERRORS as error:
        if "CUDA failure" in str(error):
            raise DeviceLost(str(error)) from error
        raise (Unsupported if _REFUSALS.search(str(error)) else KernelError)(str(error)) from error
