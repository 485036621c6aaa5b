"""The `cudnn` back end: every algorithm of the legacy convolution and pooling calls."""

import abc
from ctypes import byref
from typing import Any

from nvlibs_test.backends.adapter import Adapter, AdapterBackend, AdaptiveAsSliding, P
from nvlibs_test.backends.cudnn.algorithms import PASSES
from nvlibs_test.backends.cudnn.convolution import Convolution
from nvlibs_test.backends.cudnn.datatypes import refuse_quantization, scalar
from nvlibs_test.backends.cudnn.descriptors import tensor_descriptor
from nvlibs_test.backends.cudnn.device import Device
from nvlibs_test.backends.cudnn.dialects import LEGACY, NO_FIXED_WINDOW, require_no_dilation
from nvlibs_test.backends.cudnn.fusion import FusedConvolution, has_epilogue
from nvlibs_test.backends.cudnn.library import Library
from nvlibs_test.backends.cudnn.pooling import Pooling
from nvlibs_test.backends.lowering.dialect import Dialect
from nvlibs_test.core.backend import Algorithm, Kernel, Numerics, Unsupported
from nvlibs_test.ops.bias_gradient.call import BiasGradientCall
from nvlibs_test.ops.bias_gradient.problem import BiasGradientProblem, usual_sum_type
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.conv.transposed import TRANSPOSED
from nvlibs_test.ops.fused_conv.problem import RESIDUAL, FusedConvProblem
from nvlibs_test.ops.layout_copy.call import LayoutCopyCall
from nvlibs_test.ops.layout_copy.problem import LayoutCopyProblem
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.quantized_conv.problem import QuantizedConvProblem


class CudnnBackend(AdapterBackend):
    """`library` is the path of a libcudnn.so.9 to test in place of the installed one."""

    alignment = 16  # These calls cannot be told of less, and some kernels need this much.

    array_module = "cupy"

    def __init__(self, cuda_device: int = 0, library: str = "") -> None:
        self._device = device = Device(Library(library), cuda_device)
        self.adapters = (
            Conv(device),
            FusedConv(device),
            QuantizedConv(device),
            Pool(device),
            AdaptiveAsSliding(Pool(device), NO_FIXED_WINDOW),
            BiasGradient(device),
            LayoutCopy(device),
        )

    def environment(self) -> dict[str, Any]:
        return self._device.environment()


class _LegacyAdapter(Adapter[P]):
    def __init__(self, device: Device) -> None:
        self._device = device

    def dialect(self, problem: P) -> Dialect:
        return LEGACY


class _ConvolutionAdapter(_LegacyAdapter[P]):
    @abc.abstractmethod
    def _calls(self, problem: P) -> Convolution:
        """The queries and the call for a problem."""

    def algorithms(self, problem: P) -> list[Algorithm]:
        return self._calls(problem).algorithms()

    def prepare(self, problem: P, algorithm: Algorithm) -> Kernel:
        calls, number = self._calls(problem), PASSES[problem.direction].number(algorithm.name)
        return lambda call: calls.run(call, number)


class Conv(_ConvolutionAdapter[ConvProblem]):
    problem_type = ConvProblem
    extensions = (TRANSPOSED,)
    directions = PASSES

    def _calls(self, problem: ConvProblem) -> Convolution:
        return Convolution(self._device, problem.ordinary)

    def prepare(self, problem: ConvProblem, algorithm: Algorithm) -> Kernel:
        """cuDNN's call for a transposed convolution is the data gradient's."""
        kernel = super().prepare(problem.ordinary, algorithm)
        return lambda call: kernel(call.ordinary)


class FusedConv(_ConvolutionAdapter[FusedConvProblem]):
    problem_type = FusedConvProblem
    extensions = (RESIDUAL,)

    def _calls(self, problem: FusedConvProblem) -> Convolution:
        return FusedConvolution(self._device, problem)


class QuantizedConv(_ConvolutionAdapter[QuantizedConvProblem]):
    problem_type = QuantizedConvProblem

    def _calls(self, problem: QuantizedConvProblem) -> Convolution:
        refuse_quantization(problem)
        if has_epilogue(problem):
            return FusedConvolution(self._device, problem)
        return Convolution(self._device, problem.conv)


class Pool(_LegacyAdapter[PoolProblem]):
    problem_type = PoolProblem
    directions = ("fwd", "bwd")

    def dialect(self, problem: PoolProblem) -> Dialect:
        require_no_dilation(problem)
        return LEGACY

    def algorithms(self, problem: PoolProblem) -> list[Algorithm]:
        return Pooling(self._device, problem).algorithms()

    def prepare(self, problem: PoolProblem, algorithm: Algorithm) -> Kernel:
        return Pooling(self._device, problem).prepare(algorithm.name)


class BiasGradient(_LegacyAdapter[BiasGradientProblem]):
    problem_type = BiasGradientProblem
    directions = ("bwd_bias",)

    def algorithms(self, problem: BiasGradientProblem) -> list[Algorithm]:
        if problem.compute_dtype != usual_sum_type(problem.y):
            raise Unsupported(f"cuDNN does not sum {problem.y.dtype} in {problem.compute_dtype}")
        return [Algorithm("BackwardBias")]

    def prepare(self, problem: BiasGradientProblem, algorithm: Algorithm) -> Kernel:
        device = self._device
        y, db = (tensor_descriptor(device.library, tensor) for tensor in (problem.y, problem.db))
        alpha, beta = (byref(scalar(value, problem.y.dtype)) for value in problem.scaling)

        def run(call: BiasGradientCall) -> None:
            arguments = (alpha, y, call.y.data.ptr, beta, db, call.db.data.ptr)
            device.call("cudnnConvolutionBackwardBias", *arguments)

        return run


class LayoutCopy(_LegacyAdapter[LayoutCopyProblem]):
    problem_type = LayoutCopyProblem
    directions = ("transform",)

    def algorithms(self, problem: LayoutCopyProblem) -> list[Algorithm]:
        return [Algorithm("TransformTensor", Numerics(deterministic=True))]

    def prepare(self, problem: LayoutCopyProblem, algorithm: Algorithm) -> Kernel:
        device = self._device
        x, y = (tensor_descriptor(device.library, tensor) for tensor in (problem.x, problem.y))
        one, zero = (byref(scalar(value, problem.x.dtype)) for value in (1, 0))

        def run(call: LayoutCopyCall) -> None:
            device.call("cudnnTransformTensor", one, x, call.x.data.ptr, zero, y, call.y.data.ptr)

        return run
