"""ONNX Runtime, on one execution provider."""

import os

# The library reads this once, as it loads, and otherwise reports to Microsoft.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import contextlib
import dataclasses
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from nvlibs_test.backends import onnx_model
from nvlibs_test.backends.hidden_engine import cudnn_algorithm
from nvlibs_test.backends.lowering import (
    Dialect,
    LoweringBackend,
    Problem,
    Program,
    core_of,
    with_constants,
)
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import (
    Algorithm,
    DeviceLost,
    KernelError,
    Numerics,
    Unavailable,
    Unsupported,
)
from nvlibs_test.core.element_types import BFLOAT16, FLOAT
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.conv.problem import ConvProblem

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
)
_FATAL_ONLY = 4  # Errors arrive as exceptions; the log would repeat them.


class OnnxRuntimeBackend(LoweringBackend):
    """`optimized` runs a model as it is deployed; `plain` runs the operator's own kernel."""

    operations = ("conv", "fused_conv", "quantized_conv", "pool", "adaptive_pool")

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
        self._threads, self._provider, self._opset = threads, provider, opset
        self._cuda_device = cuda_device
        one = Tensor.build((1, 1, 1, 1), FLOAT)
        try:  # A provider that cannot load, or a bad opset, shows only when a session starts.
            self._session(ConvProblem.build(one, one), {}, "optimized")
        except (Unsupported, KernelError, DeviceLost) as error:
            raise Unavailable(str(error)) from error

    def environment(self) -> dict[str, Any]:
        return {"version": ort.__version__, "device": self._provider, "threads": self._threads}

    def dialect(self, problem: Problem) -> Dialect:
        dialect, conv = onnx_model.dialect(problem), core_of(problem)
        if (
            isinstance(conv, ConvProblem)
            and conv.direction == "fwd"
            and conv.padding in ("SAME", "SAME_LOWER")
            and max(conv.dilation) > 1
            and self._refuses_dilated_same
        ):
            return dataclasses.replace(dialect, paddings=())  # It gets the rule's pads.
        return dialect

    def offers(self, problem: Problem) -> Sequence[Algorithm]:
        if problem.x.dtype == BFLOAT16:
            raise Unsupported("onnxruntime takes no bfloat16 array")
        onnx_model.to_model(problem)
        optimized = dataclasses.replace(
            self._declared("optimized", problem), emulated=onnx_model.emulated(problem)
        )
        # Where the pattern is not fused, it is computed in float32 on rounded operands.
        qdq = [Algorithm("qdq", dataclasses.replace(optimized.numerics, requantization=None))]
        both = [optimized, dataclasses.replace(optimized, name="plain")]
        return both + qdq * onnx_model.has_qdq_form(problem)

    def compile(self, problem: Problem, algorithm: Algorithm) -> Program:
        def build(constants: Mapping[str, Array]) -> Program:
            session = self._session(problem, constants, algorithm.name)

            def run(operands: Mapping[str, Array]) -> Array:
                feeds = {k: v.ravel() if k == "bias" else v for k, v in operands.items()}
                with _translated_errors():
                    return session.run(None, feeds)[0]

            return run

        if algorithm.name != "plain" and "w" in problem.operands:
            return with_constants(onnx_model.WEIGHTS, build)
        return build({})

    @functools.cached_property
    def _refuses_dilated_same(self) -> bool:
        """Asks the library, so that a version or provider that takes the rule is checked on it."""
        x, w = Tensor.build((1, 1, 5, 5), FLOAT), Tensor.build((1, 1, 3, 3), FLOAT)
        probe = ConvProblem.build(x, w, padding="SAME", dilation=(2, 2), flip=False)
        operands = {name: np.ones(tensor.shape, FLOAT) for name, tensor in probe.operands.items()}
        try:
            self.compile(probe, Algorithm("plain"))(operands)
        except (Unsupported, KernelError) as error:
            return _DILATED_SAME_REFUSAL in str(error)
        return False

    def _declared(self, name: str, problem: Problem) -> Algorithm:
        numerics, conv = Numerics(deterministic=self._provider == "cpu"), core_of(problem)
        if problem.operation == "quantized_conv":
            return Algorithm(name, dataclasses.replace(numerics, requantization="once_float32"))
        if self._provider == "cpu" or not isinstance(conv, ConvProblem):
            return Algorithm(name, numerics)
        return cudnn_algorithm(name, conv)  # TensorRT hides the same kinds of kernel.

    def _session(self, problem: Problem, constants: Mapping[str, Array], name: str) -> Any:
        options, levels = ort.SessionOptions(), ort.GraphOptimizationLevel
        options.intra_op_num_threads = self._threads
        options.log_severity_level = _FATAL_ONLY
        options.graph_optimization_level = (
            levels.ORT_DISABLE_ALL if name == "plain" else levels.ORT_ENABLE_ALL
        )
        provider, settings = _PROVIDERS[self._provider], {}
        if self._provider != "cpu":
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
            settings["device_id"] = self._cuda_device
        if getattr(core_of(problem), "math_type", None) == "FMA_MATH":
            if self._provider == "tensorrt" and problem.x.dtype == FLOAT:
                raise Unsupported("the TensorRT provider has no switch for TF32")
            if self._provider == "cuda":
                settings["use_tf32"] = 0
        model = onnx_model.to_model(
            problem, constants, self._opset, qdq=name == "qdq"
        ).SerializeToString()
        with _translated_errors():
            session = ort.InferenceSession(
                model, options, [(provider, settings)], enable_fallback=0
            )
        session.disable_fallback()
        if (used := session.get_providers()[0]) != provider:
            raise KernelError(f"{provider} did not load, and onnxruntime fell back to {used}")
        return session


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
