"""The `cudnn` back end: every algorithm of the legacy convolution and pooling calls."""

import dataclasses
from typing import Any, TypeAlias

from nvlibs_test.backends.cudnn import transform
from nvlibs_test.backends.cudnn.algorithms import PASSES
from nvlibs_test.backends.cudnn.convolution import Convolution
from nvlibs_test.backends.cudnn.datatypes import refuse_quantization
from nvlibs_test.backends.cudnn.device import Device
from nvlibs_test.backends.cudnn.fusion import FusedConvolution
from nvlibs_test.backends.cudnn.library import Library
from nvlibs_test.backends.cudnn.padding import Repadded
from nvlibs_test.backends.cudnn.pooling import Pooling
from nvlibs_test.core.backend import Algorithm, Backend, Kernel
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.problem import ConvWithEpilogue
from nvlibs_test.ops.layout_copy.problem import LayoutCopyProblem
from nvlibs_test.ops.pool.problem import PoolProblem

_Problem: TypeAlias = ConvProblem | ConvWithEpilogue | PoolProblem | AdaptivePoolProblem


class CudnnBackend(Backend):
    """`library` is the path of a libcudnn.so.9 to test in place of the installed one."""

    array_module = "cupy"
    operations = ("conv", "fused_conv", "quantized_conv", "pool", "adaptive_pool", "transform")

    def __init__(self, cuda_device: int = 0, library: str = "") -> None:
        self._device = Device(Library(library), cuda_device)

    def environment(self) -> dict[str, Any]:
        return self._device.environment()

    def algorithms(self, problem: _Problem) -> list[Algorithm]:
        if isinstance(problem, LayoutCopyProblem):
            return [transform.ALGORITHM]
        if isinstance(problem, PoolProblem | AdaptivePoolProblem):
            return Pooling(self._device, problem).algorithms()
        padded, convolution = self._convolution(problem)
        return [*map(padded.label, convolution.algorithms())]

    def prepare(self, problem: _Problem, algorithm: Algorithm) -> Kernel:
        if isinstance(problem, LayoutCopyProblem):
            return transform.prepare(self._device, problem)
        if isinstance(problem, PoolProblem | AdaptivePoolProblem):
            return Pooling(self._device, problem).prepare(algorithm.name)
        padded, convolution = self._convolution(problem)
        number = PASSES[problem.direction].number(algorithm.name)
        return padded.wrap(lambda call: convolution.run(call, number), self._device.xp)

    def _convolution(self, problem: ConvProblem | ConvWithEpilogue) -> tuple[Repadded, Convolution]:
        refuse_quantization(problem)
        padded = Repadded.symmetric(problem if isinstance(problem, ConvProblem) else problem.conv)
        if isinstance(problem, ConvWithEpilogue) and (
            problem.bias or problem.activation != "NO_ACTIVATION"
        ):
            inner = dataclasses.replace(problem, conv=padded.inner)
            return padded, FusedConvolution(self._device, inner)
        return padded, Convolution(self._device, padded.inner)
