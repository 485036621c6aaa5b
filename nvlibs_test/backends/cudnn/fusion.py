"""A forward convolution with a bias and an activation, in one legacy call."""

import dataclasses
from ctypes import byref
from typing import Any

from nvlibs_test.backends.cudnn.convolution import Convolution
from nvlibs_test.backends.cudnn.datatypes import scalar
from nvlibs_test.backends.cudnn.descriptors import tensor_descriptor
from nvlibs_test.backends.cudnn.device import Device
from nvlibs_test.backends.cudnn.library import Handle, Library
from nvlibs_test.core.backend import Algorithm, Unsupported
from nvlibs_test.core.element_types import FLOAT, HALF, is_integer
from nvlibs_test.core.emulation import zeros
from nvlibs_test.core.tensor import Tensor, inherited_layout
from nvlibs_test.ops.fused_conv.activations import Activation
from nvlibs_test.ops.fused_conv.problem import ConvWithEpilogue, FusedConvProblem, bias_tensor

ACTIVATIONS = {"RELU": 1, "NO_ACTIVATION": 5}  # cuDNN calls the second IDENTITY.
_IDENTITY_ALGORITHM = "CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM"
ZERO_BIAS = "zero_bias"


class FusedConvolution(Convolution):
    """The call has no queries of its own: it takes the forward algorithms and their workspaces."""

    def __init__(self, device: Device, problem: ConvWithEpilogue) -> None:
        self._activation = activation_descriptor(
            device.library, problem.activation, problem.conv.non_finite != "FINITE_ONLY"
        )
        self._has_residual = isinstance(problem, FusedConvProblem) and _is_side_input(problem)
        super().__init__(device, problem.conv)
        self._identity = problem.activation == "NO_ACTIVATION"
        bias = bias_layout(problem)
        self._bias = tensor_descriptor(device.library, bias)
        self._zeros = None if problem.bias else zeros(device.xp, bias)
        if problem.conv.compute_dtype == HALF:
            self._excuse = self._excuse or "cuDNN documents no fused convolution summed in half"

    def algorithms(self) -> list[Algorithm]:
        return [*map(self._restricted, super().algorithms())]

    def run(self, call: Any, number: int) -> None:
        leading, beta, result = self._arguments(call, number)
        bias = call.bias if self._zeros is None else self._zeros
        side = [beta, *result]  # For beta, the side input z is y itself, as frameworks pass it.
        if self._has_residual:
            side = [byref(scalar(1, call.y.dtype)), result[0], call.residual.data.ptr]
        self._call(
            "cudnnConvolutionBiasActivation{}",
            *(*leading, *side),
            *(self._bias, bias.data.ptr, self._activation, *result),
        )

    def _restricted(self, algorithm: Algorithm) -> Algorithm:
        if self._identity and algorithm.name != _IDENTITY_ALGORITHM:
            refusal = f"with no activation the fused call takes only {_IDENTITY_ALGORITHM}"
            return Algorithm(algorithm.name, refusal=refusal)
        return dataclasses.replace(algorithm, emulated=() if self._zeros is None else (ZERO_BIAS,))


def _is_side_input(problem: FusedConvProblem) -> bool:
    """Whether it has a residual. Raises Unsupported if the call cannot take that."""
    if not problem.residual:
        return False
    if problem.residual_last or problem.conv.beta:
        raise Unsupported("cuDNN's fused call adds one tensor, ahead of the activation")
    if problem.residual.strides != problem.y.strides:
        raise Unsupported("cuDNN's fused call needs a residual with the output's strides")
    return True


def has_epilogue(problem: ConvWithEpilogue) -> bool:
    """An integer convolution may have none, and is then a plain call."""
    return problem.bias is not None or problem.activation != "NO_ACTIVATION"


def activation_descriptor(
    library: Library, activation: Activation, propagates_nan: bool = False
) -> Handle:
    if activation not in ACTIVATIONS:
        raise Unsupported(f"cuDNN's fused call has no {activation}")
    handle = library.create("cudnnCreateActivationDescriptor")
    mode = ACTIVATIONS[activation]
    library.call("cudnnSetActivationDescriptor", handle, mode, int(propagates_nan), 0)
    return handle


def bias_layout(problem: ConvWithEpilogue) -> Tensor:
    """The bias, which the call cannot do without, with the strides of y's layout."""
    y = problem.y
    bias = problem.bias or bias_tensor(problem.conv, FLOAT if is_integer(y.dtype) else y.dtype)
    return Tensor.build(bias.shape, bias.dtype, inherited_layout(y, bias.dtype))
