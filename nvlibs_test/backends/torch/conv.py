"""Floating-point convolution in PyTorch, alone or with a bias and an activation."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from nvlibs_test.backends.adapter import Adapter
from nvlibs_test.backends.epilogue import activate_and_add
from nvlibs_test.backends.hidden_engine import cudnn_algorithm
from nvlibs_test.backends.lowering.dialect import Dialect
from nvlibs_test.backends.refusals import require_known, require_one_type
from nvlibs_test.backends.torch.tensors import Device
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import Algorithm, Kernel, Numerics, check_shape
from nvlibs_test.core.element_types import BFLOAT16, FLOAT, HALF, DType
from nvlibs_test.core.emulation import ALPHA_BETA
from nvlibs_test.core.problem import EMPTY
from nvlibs_test.ops.conv.call import ConvCall
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.conv.transposed import TRANSPOSED
from nvlibs_test.ops.fused_conv.call import FusedConvCall
from nvlibs_test.ops.fused_conv.problem import MORE_ACTIVATIONS, RESIDUAL, FusedConvProblem


class _Activation(NamedTuple):
    eager: Callable[[Any, FusedConvProblem], Any]
    post_op: str  # oneDNN's name for it, which takes `scalars`.
    scalars: list[float]


_ACTIVATIONS = {
    "NO_ACTIVATION": _Activation(lambda y, p: y, "none", []),
    "RELU": _Activation(lambda y, p: y.clamp_(0, torch.inf), "relu", []),
    "RELU6": _Activation(lambda y, p: y.clamp_(0, 6), "hardtanh", [0.0, 6.0]),
    "LEAKY_RELU": _Activation(
        lambda y, p: functional.leaky_relu(y, p.activation_slope), "leaky_relu", []
    ),
    "SIGMOID": _Activation(lambda y, p: y.sigmoid(), "sigmoid", []),
    "TANH": _Activation(lambda y, p: y.tanh(), "tanh", []),
    "GELU": _Activation(lambda y, p: functional.gelu(y, approximate=_gelu_form(p)), "gelu", []),
    "SILU": _Activation(lambda y, p: functional.silu(y), "swish", []),
    "HARD_SWISH": _Activation(lambda y, p: functional.hardswish(y), "hardswish", []),
}
# Which of x and w each gradient is taken for.
_GRADIENTS = {"bwd_data": 0, "bwd_filter": 1}
_POINTWISE = "onednn_pointwise"
_TRANSPOSED_DIALECT = Dialect("symmetric", wide_output_padding=True)


class Conv(Adapter[ConvProblem]):
    problem_type = ConvProblem
    extensions = (TRANSPOSED, EMPTY)
    directions = ("fwd", *_GRADIENTS)

    def __init__(self, device: Device) -> None:
        self._device = device

    def dialect(self, problem: ConvProblem) -> Dialect:
        if problem.transposed:
            return _TRANSPOSED_DIALECT
        if max(problem.stride) > 1:  # torch refuses "same" with a stride.
            return Dialect("symmetric", ("VALID",))
        return Dialect("symmetric", ("VALID", "SAME"))

    def algorithms(self, problem: ConvProblem) -> list[Algorithm]:
        require_one_type(problem)
        if self._device.cuda:
            return [cudnn_algorithm("default", problem)]
        return [Algorithm("default", Numerics(deterministic=True))]

    def prepare(self, problem: ConvProblem, algorithm: Algorithm) -> Kernel:
        def run(call: ConvCall) -> Array:
            x, w = _input_and_filter(self._device, call)
            if problem.direction == "fwd":
                return self._device.array(_forward(problem, x, w))
            return self._device.array(_gradient(problem, x, w, self._device.tensor(call.y)))

        return run


class FusedConv(Adapter[FusedConvProblem]):
    """Eager mode fuses the bias only. torch.compile calls oneDNN with the activation too."""

    problem_type = FusedConvProblem
    extensions = (TRANSPOSED, EMPTY, MORE_ACTIVATIONS, RESIDUAL)

    def __init__(self, device: Device) -> None:
        self._device, self._conv = device, Conv(device)

    def dialect(self, problem: FusedConvProblem) -> Dialect:
        # Alpha and beta are emulated, and so all that follows them must be.
        unscaled = (problem.conv.alpha, problem.conv.beta) == (1, 0)
        return dataclasses.replace(self._conv.dialect(problem.conv), epilogue=unscaled)

    def algorithm_dialect(self, problem: FusedConvProblem, algorithm: Algorithm) -> Dialect:
        if algorithm.name == _POINTWISE:
            return Dialect("symmetric")
        if ALPHA_BETA in algorithm.emulated:  # Even in a pass whose own alpha is 1.
            return dataclasses.replace(self.dialect(problem), epilogue=False)
        return self.dialect(problem)

    def algorithms(self, problem: FusedConvProblem) -> list[Algorithm]:
        require_known(problem.activation, _ACTIVATIONS)
        (default,) = self._conv.algorithms(problem.conv)
        has_onednn = not self._device.cuda and torch.backends.mkldnn.is_available()
        if not has_onednn or len(problem.conv.axes) == 1:
            return [default]
        dtype = problem.x.dtype
        refusal = None if _onednn_has(dtype) else f"oneDNN has no {dtype} convolution on this CPU"
        if problem.residual and not _onednn_adds(problem):
            refusal = "the fused call takes a residual only untransposed, with at most RELU after"
        return [default, dataclasses.replace(default, name=_POINTWISE, refusal=refusal)]

    def prepare(self, problem: FusedConvProblem, algorithm: Algorithm) -> Kernel:
        return functools.partial(self._run, algorithm.name)

    def _run(self, name: str, call: FusedConvCall) -> Array:
        fused = call.problem
        p, activation = fused.conv, _ACTIVATIONS[fused.activation].eager
        x, w = _input_and_filter(self._device, call.conv)
        bias = None if call.bias is None else self._device.tensor(call.bias.reshape(-1))
        residual = None if call.residual is None else self._device.tensor(call.residual)
        if name == _POINTWISE and residual is None:
            y = _pointwise(p, x, w, bias, *_post_op(fused))
        elif name == _POINTWISE:
            geometry = (p.pad_before, p.stride, p.dilation, p.groups)
            relu = "relu" if fused.activation == "RELU" else None
            y = torch.ops.mkldnn._convolution_pointwise.binary(
                x, residual, w, bias, *geometry, "add", None, relu, [], None
            )
        else:
            y = activate_and_add(fused, activation, _forward(p, x, w, bias), residual)
        return self._device.array(y)


def _gelu_form(p: FusedConvProblem) -> str:
    return "tanh" if p.gelu_tanh else "none"


def _post_op(p: FusedConvProblem) -> tuple[str, list[float], str]:
    """The activation's name, numbers and variant, as the fused call takes them."""
    activation = _ACTIVATIONS[p.activation]
    scalars = [p.activation_slope] if p.activation == "LEAKY_RELU" else activation.scalars
    return activation.post_op, scalars, _gelu_form(p) if p.activation == "GELU" else ""


def _onednn_adds(p: FusedConvProblem) -> bool:
    is_plain = not p.conv.transposed and not p.residual_last
    return is_plain and p.activation in ("NO_ACTIVATION", "RELU")


def _pointwise(p: ConvProblem, x: Any, w: Any, bias: Any, *post_op: Any) -> Any:
    steps = (p.stride, p.dilation, p.groups)
    if p.transposed:
        return torch.ops.mkldnn._convolution_transpose_pointwise(
            x, w, bias, p.pad_before, p.output_padding, *steps, *post_op
        )
    return torch.ops.mkldnn._convolution_pointwise(x, w, bias, p.pad_before, *steps, *post_op)


def _onednn_has(dtype: DType) -> bool:
    if dtype == HALF:
        return torch.ops.mkldnn._is_mkldnn_fp16_supported()
    if dtype == BFLOAT16:
        return torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return dtype == FLOAT


def _input_and_filter(device: Device, call: ConvCall) -> tuple[Any, Any]:
    if device.cuda:
        torch.backends.cudnn.allow_tf32 = call.problem.math_type != "FMA_MATH"
    return device.tensor(call.x), device.tensor(call.w)


def _geometry(p: ConvProblem) -> tuple[Any, ...]:
    """The arguments of aten.convolution that follow the bias."""
    extra = p.output_padding or [0] * len(p.axes)
    return p.stride, p.pad_before, p.dilation, p.transposed, extra, p.groups


def _forward(p: ConvProblem, x: Any, w: Any, bias: Any = None) -> Any:
    if p.padding == "EXPLICIT":
        return torch.ops.aten.convolution(x, w, bias, *_geometry(p))
    convolve = getattr(torch.nn.functional, f"conv{len(p.axes)}d")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Using padding='same'")  # It may copy the input.
        return convolve(x, w, bias, p.stride, p.padding.lower(), p.dilation, p.groups)


def _gradient(p: ConvProblem, x: Any, w: Any, dy: Any) -> Any:
    """The tensor whose gradient is wanted lends only its shape and strides."""
    index = _GRADIENTS[p.direction]
    if p.padding == "EXPLICIT":
        mask = [place == index for place in range(3)]
        return torch.ops.aten.convolution_backward(dy, x, w, None, *_geometry(p), mask)[index]
    # Only the forward call takes a rule's name, so autograd differentiates that.
    wanted = (x, w)[index].requires_grad_()
    y = _forward(p, x, w)
    check_shape(y, p.y.shape)
    return torch.autograd.grad(y, wanted, dy)[0]
