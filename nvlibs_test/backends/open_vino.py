"""OpenVINO, through its ONNX reader."""

import os

# Importing the library otherwise sends a usage event.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import openvino as ov
from openvino import opset8

from nvlibs_test.backends import onnx_model
from nvlibs_test.backends.lowering import (
    Dialect,
    LoweringBackend,
    Problem,
    Program,
    memory_order,
    memory_shape,
    with_constants,
)
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import Algorithm, KernelError, Numerics, Unavailable, Unsupported
from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, FLOAT, HALF
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem

_TYPES = {FLOAT: ov.Type.f32, HALF: ov.Type.f16, BFLOAT16: ov.Type.bf16}
# A limit that the library states: an average that leaves padding out takes no pad as wide as its
# window. Any other error on a valid model is a failure.
_REFUSAL = "entirely in the padding area"


class OpenVinoBackend(LoweringBackend):
    """The kernel that the plugin picks for a static model with constant weights."""

    operations = ("conv", "fused_conv", "quantized_conv", "pool", "adaptive_pool")

    def __init__(self, threads: int = 1, device: str = "CPU") -> None:
        self._core, self._device, self._threads = ov.Core(), device.upper(), threads
        try:
            self._name = self._core.get_property(self._device, "FULL_DEVICE_NAME").strip()
        except RuntimeError as error:
            found = ", ".join(self._core.available_devices)
            raise Unavailable(f"openvino has no device {device}; it finds {found}") from error
        limit = os.getenv("ONEDNN_MAX_CPU_ISA", "").upper() if self._device == "CPU" else ""
        if limit:  # So that a known failure's `device` can tell which kernels run.
            self._name += f", limited to {limit}"
        # The plugin still lists BF16 when oneDNN is limited to AVX2, and then fails every model.
        capabilities = self._core.get_property(self._device, "OPTIMIZATION_CAPABILITIES")
        self._has_bfloat16 = "BF16" in capabilities and limit != "AVX2"

    def environment(self) -> dict[str, Any]:
        version = ov.get_version().partition("-")[0]
        device = f"{self._device.lower()} ({self._name})"
        return {"version": version, "device": device, "threads": self._threads}

    def dialect(self, problem: Problem) -> Dialect:
        return onnx_model.dialect(problem)

    def offers(self, problem: Problem) -> Sequence[Algorithm]:
        if problem.x.dtype == DOUBLE:
            raise Unsupported("openvino computes float64 models in float32")
        if problem.x.dtype == BFLOAT16 and not self._has_bfloat16:
            raise Unsupported("the device has no bfloat16 kernels")
        emulated: tuple[str, ...] = ()
        if not _is_per_bin(problem):
            onnx_model.to_model(problem)
            emulated = onnx_model.emulated(problem)
        names = ["default", *["qdq"] * onnx_model.has_qdq_form(problem)]
        return [Algorithm(name, Numerics(deterministic=True), emulated=emulated) for name in names]

    def compile(self, problem: Problem, algorithm: Algorithm) -> Program:
        def build(constants: Mapping[str, Array]) -> Program:
            request = self._request(problem, constants, qdq=algorithm.name == "qdq")

            def run(operands: Mapping[str, Array]) -> Array:
                (source,) = operands.values()
                request.set_input_tensor(_tensor(source))
                request.infer(share_outputs=True)
                result = request.get_output_tensor()
                return result.data.view(problem.result.dtype)

            return run

        return with_constants(onnx_model.WEIGHTS, build) if "w" in problem.operands else build({})

    def _request(self, problem: Problem, constants: Mapping[str, Array], qdq: bool) -> Any:
        # Left alone, the plugin runs float32 in bfloat16 wherever the processor has it.
        precision = ov.Type.bf16 if problem.x.dtype == BFLOAT16 else ov.Type.f32
        settings = {"INFERENCE_PRECISION_HINT": precision}
        if self._device == "CPU":
            settings |= {"INFERENCE_NUM_THREADS": self._threads, "ENABLE_CPU_PINNING": False}
        try:
            if isinstance(problem, AdaptivePoolProblem) and _is_per_bin(problem):
                model = _adaptive_model(problem)
            else:
                serialized = onnx_model.to_model(problem, constants, qdq=qdq).SerializeToString()
                model = self._core.read_model(serialized)
            return self._core.compile_model(model, self._device, settings).create_infer_request()
        except Exception as error:
            # The cause comes last, after the places in the source that passed it on.
            lines = [line for line in str(error).splitlines() if not line.startswith("Exception ")]
            cause = " ".join(filter(None, lines))
            raise (Unsupported if _REFUSAL in cause else KernelError)(cause) from error


def _is_per_bin(problem: Problem) -> bool:
    """ONNX has no operator for these, but OpenVINO has."""
    forward = problem.direction == "fwd"
    return isinstance(problem, AdaptivePoolProblem) and problem.rule == "PER_BIN" and forward


def _adaptive_model(problem: AdaptivePoolProblem) -> Any:
    x = opset8.parameter(list(memory_shape(problem.x)), _TYPES[problem.x.dtype])
    # The CPU plugin has no int64 for the indices, which are made even if nothing reads them.
    maximum = functools.partial(opset8.adaptive_max_pool, index_element_type="i32")
    pool = maximum if problem.mode == "max" else opset8.adaptive_avg_pool
    planar = opset8.transpose(x, np.argsort(memory_order(problem.x)))
    y = pool(planar, np.array(problem.output_size)).output(0)
    return ov.Model([opset8.transpose(y, np.array(memory_order(problem.y)))], [x])


def _tensor(array: Array) -> Any:
    if array.dtype == BFLOAT16:
        return ov.Tensor(array.view(np.uint16), array.shape, ov.Type.bf16)
    return ov.Tensor(array, shared_memory=True)
