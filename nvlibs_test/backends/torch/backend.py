"""The adapters of the `torch` back end, and what torch's errors mean."""

import re
from collections.abc import Collection
from typing import Any

import torch

from nvlibs_test.backends.adapter import AdapterBackend
from nvlibs_test.backends.torch.bias_gradient import BiasGradient
from nvlibs_test.backends.torch.conv import Conv, FusedConv
from nvlibs_test.backends.torch.pool import AdaptivePool, Pool, PoolIndices
from nvlibs_test.backends.torch.quantized import QuantizedConv
from nvlibs_test.backends.torch.tensors import Device
from nvlibs_test.core.backend import Algorithm, DeviceLost, Kernel, Unavailable, Unsupported
from nvlibs_test.core.problem import Problem

_NO_EMPTY_OUTPUT = re.compile(
    "Output size is too small|Invalid computed output size|smaller than kernel size"
)


class TorchBackend(AdapterBackend):
    """The kernel that torch's dispatcher picks for the case's types and exact strides."""

    alignment = 1

    def __init__(self, threads: int = 1, device: str = "cpu", cuda_device: int = 0) -> None:
        self._device = Device(f"cuda:{cuda_device}" if device == "cuda" else device)
        self._cuda = self._device.cuda
        if not self._cuda and self._device.torch.type != "cpu":
            raise Unavailable(f"device must be cpu or cuda, not {device}")
        if self._cuda and not torch.cuda.is_available():
            raise Unavailable(f"torch {torch.__version__} finds no CUDA device")
        torch.set_num_threads(threads)
        self.adapters = (
            Conv(self._device),
            FusedConv(self._device),
            QuantizedConv(self._device),
            Pool(self._device),
            AdaptivePool(self._device),
            PoolIndices(self._device),
            BiasGradient(self._device),
        )

    def copied_operands(self, problem: Problem, algorithm: Algorithm) -> Collection[str]:
        return problem.operands if problem.operation == "quantized_conv" else ()

    def environment(self) -> dict[str, Any]:
        facts = {"version": str(torch.__version__), "threads": torch.get_num_threads()}
        if not self._cuda:
            return {**facts, "device": f"cpu ({torch.backends.cpu.get_cpu_capability()})"}
        device = torch.cuda.get_device_name(self._device.torch)
        return {**facts, "device": device, "cudnn": torch.backends.cudnn.version()}

    def prepare(self, problem: Problem, algorithm: Algorithm) -> Kernel:
        kernel = super().prepare(problem, algorithm)

        def run(call: Any) -> None:
            try:
                kernel(call)
            except torch.cuda.OutOfMemoryError as error:
                raise MemoryError(str(error)) from error
            except NotImplementedError as error:
                raise Unsupported(str(error)) from error
            except RuntimeError as error:
                if "CUDA error" in str(error):
                    raise DeviceLost(str(error)) from error
                if problem.is_empty and _NO_EMPTY_OUTPUT.search(str(error)):
                    raise Unsupported(str(error)) from error
                raise

        return run
