"""PyTorch, on the CPU or on a CUDA device."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import torch

from nvlibs_test.backends import emulation, pytorch_pool, pytorch_quantized
from nvlibs_test.backends.hidden_engine import cudnn_algorithm
from nvlibs_test.backends.pytorch_tensors import Device
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import (
    Algorithm,
    Backend,
    DeviceLost,
    Numerics,
    Unavailable,
    Unsupported,
    check_shape,
)
from nvlibs_test.core.element_types import FLOAT
from nvlibs_test.core.emulation import (
    ACTIVATION,
    ALPHA_BETA,
    BIAS,
    FLIP,
    flipped,
    padded,
    split_pads,
    unpadded,
)
from nvlibs_test.ops.conv.call import ConvCall
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.call import FusedConvCall
from nvlibs_test.ops.fused_conv.problem import ACTIVATION_RANGES, FusedConvProblem

# The operations that have a module of their own, with `algorithms` and `run`.
_MODULES: dict[str, Any] = {
    "quantized_conv": pytorch_quantized,
    "pool": pytorch_pool,
    "adaptive_pool": pytorch_pool,
}
_POINTWISE = "onednn_pointwise"
_POST_OPS = {"NO_ACTIVATION": ("none", []), "RELU": ("relu", []), "RELU6": ("hardtanh", [0.0, 6.0])}


class TorchBackend(Backend):
    """The kernel that torch's dispatcher picks for the case's types and exact strides."""

    operations = ("conv", "fused_conv", *_MODULES)

    def __init__(self, threads: int = 1, device: str = "cpu", cuda_device: int = 0) -> None:
        self._device = Device(f"cuda:{cuda_device}" if device == "cuda" else device)
        self._cuda = self._device.cuda
        if not self._cuda and self._device.torch.type != "cpu":
            raise Unavailable(f"device must be cpu or cuda, not {device}")
        if self._cuda and not torch.cuda.is_available():
            raise Unavailable(f"torch {torch.__version__} finds no CUDA device")
        torch.set_num_threads(threads)

    def environment(self) -> dict[str, Any]:
        facts = {"version": str(torch.__version__), "threads": torch.get_num_threads()}
        if not self._cuda:
            return {**facts, "device": f"cpu ({torch.backends.cpu.get_cpu_capability()})"}
        device = torch.cuda.get_device_name(self._device.torch)
        return {**facts, "device": device, "cudnn": torch.backends.cudnn.version()}

    def algorithms(self, problem: Any) -> Sequence[Algorithm]:
        if module := _MODULES.get(problem.operation):
            return module.algorithms(self._device, problem)
        conv = getattr(problem, "conv", problem)
        emulation.require_one_type(conv)
        emulated = _emulated(conv, by_name=_rule_name(conv) is not None)
        # torch allocates the result itself.
        default = dataclasses.replace(self._declared(conv), emulated=emulated, guarded=False)
        return [default] if conv is problem else self._fused_algorithms(problem, default)

    def run(self, call: Any, algorithm: Algorithm) -> None:
        try:
            if module := _MODULES.get(call.problem.operation):
                module.run(self._device, call, algorithm)
            elif isinstance(call, FusedConvCall):
                self._run_fused(call, algorithm)
            else:
                values = self._convolve(call, flip=FLIP in algorithm.emulated)
                emulation.store(call.result, values, call.alpha, call.beta)
        except torch.cuda.OutOfMemoryError as error:
            raise MemoryError(str(error)) from error
        except NotImplementedError as error:
            raise Unsupported(str(error)) from error
        except RuntimeError as error:
            if "CUDA error" in str(error):
                raise DeviceLost(str(error)) from error
            raise

    def _fused_algorithms(self, problem: FusedConvProblem, default: Algorithm) -> list[Algorithm]:
        """Eager mode fuses the bias only. torch.compile calls oneDNN with the activation too."""
        if ALPHA_BETA in default.emulated:  # Then all that follows them is emulated.
            later = (BIAS,) * bool(problem.bias)
            later += (ACTIVATION,) * (problem.activation != "NO_ACTIVATION")
            return [dataclasses.replace(default, emulated=default.emulated + later)]
        if self._cuda or not torch.backends.mkldnn.is_available() or len(problem.conv.axes) == 1:
            return [default]
        narrow = {"float16": "fp16", "bfloat16": "bf16"}.get(problem.x.dtype.name)
        if narrow:
            usable = getattr(torch.ops.mkldnn, f"_is_mkldnn_{narrow}_supported")()
        else:
            usable = problem.x.dtype == FLOAT
        refusal = None if usable else f"oneDNN has no {problem.x.dtype} convolution on this CPU"
        emulated = _emulated(problem.conv, by_name=False)
        fused = dataclasses.replace(default, name=_POINTWISE, refusal=refusal, emulated=emulated)
        return [default, fused]

    def _run_fused(self, call: FusedConvCall, algorithm: Algorithm) -> None:
        conv, activation = call.conv, call.problem.activation
        flip = FLIP in algorithm.emulated
        if ALPHA_BETA in algorithm.emulated:
            values = self._convolve(conv, flip)
            emulation.store(call.y, values, conv.alpha, conv.beta, call.bias, activation)
            return
        bias = None if call.bias is None else self._device.tensor(call.bias.reshape(-1))
        if algorithm.name == _POINTWISE:
            x, w, geometry = self._operands(conv, flip)
            stride, pads, dilation, *_, groups = geometry
            y = torch.ops.mkldnn._convolution_pointwise(
                x, w, bias, pads, stride, dilation, groups, *_POST_OPS[activation], ""
            )
        else:
            y = self._forward(conv, flip, bias)
            y = y if activation == "NO_ACTIVATION" else y.clamp_(*ACTIVATION_RANGES[activation])
        emulation.store(call.y, self._device.array(y))

    def _declared(self, problem: ConvProblem) -> Algorithm:
        if self._cuda:
            return cudnn_algorithm("default", problem)
        return Algorithm("default", Numerics(deterministic=True))

    def _tensors(self, call: ConvCall, x: Array, flip: bool) -> tuple[Any, Any]:
        if self._cuda:
            torch.backends.cudnn.allow_tf32 = call.problem.math_type != "FMA_MATH"
        w = flipped(call.w) if flip else call.w
        return self._device.tensor(x), self._device.tensor(w)

    def _operands(self, call: ConvCall, flip: bool) -> tuple[Any, Any, tuple[Any, ...]]:
        """The input, the filter, and the arguments of aten.convolution that follow the bias."""
        pads, before, after = split_pads(call.problem.axes)
        x, w = self._tensors(call, padded(call.x, before, after), flip)
        return x, w, (call.stride, pads, call.dilation, False, [0] * len(pads), call.groups)

    def _convolve(self, call: ConvCall, flip: bool) -> Array:
        if call.direction == "fwd":
            return self._device.array(self._forward(call, flip))
        if _rule_name(call.problem):
            gradient = self._gradient_by_rule(call, flip)
        else:
            gradient = self._gradient_by_pads(call, flip)
        return flipped(gradient) if flip and call.direction == "bwd_filter" else gradient

    def _forward(self, call: ConvCall, flip: bool, bias: Any = None) -> Any:
        if _rule_name(call.problem):
            return _convolve_by_rule(call.problem, *self._tensors(call, call.x, flip), bias)
        x, w, geometry = self._operands(call, flip)
        return torch.ops.aten.convolution(x, w, bias, *geometry)

    def _gradient_by_rule(self, call: ConvCall, flip: bool) -> Array:
        """Only the forward call takes a rule's name, so autograd differentiates that."""
        x, w = self._tensors(call, call.x, flip)
        wanted = (x if call.direction == "bwd_data" else w).requires_grad_()
        y = _convolve_by_rule(call.problem, x, w)
        check_shape(y, call.y.shape)
        return self._device.array(torch.autograd.grad(y, wanted, self._device.tensor(call.y))[0])

    def _gradient_by_pads(self, call: ConvCall, flip: bool) -> Array:
        x, w, geometry = self._operands(call, flip)
        # The tensor whose gradient is wanted lends only its shape and strides.
        wanted = [call.direction == "bwd_data", call.direction == "bwd_filter", False]
        dx, dw, _ = torch.ops.aten.convolution_backward(
            self._device.tensor(call.y), x, w, None, *geometry, wanted
        )
        if call.direction == "bwd_filter":
            return self._device.array(dw)
        _, before, after = split_pads(call.problem.axes)
        return unpadded(self._device.array(dx), before, after, call.x.shape)


def _rule_name(problem: ConvProblem) -> str | None:
    """torch's name for the padding rule, if it has one. It refuses "same" with a stride."""
    if problem.padding == "SAME" and max(problem.stride) == 1:
        return "same"
    return "valid" if problem.padding == "VALID" else None


def _emulated(problem: ConvProblem, *, by_name: bool) -> tuple[str, ...]:
    """`by_name` says that the call takes the padding rule, and works the pads out itself."""
    if by_name:
        return emulation.emulated(problem, pads=False)
    _, before, after = split_pads(problem.axes)
    emulated = emulation.emulated(problem, pads=any(before + after))
    return emulated + emulation.padding_mode(problem.padding)


def _convolve_by_rule(p: ConvProblem, x: Any, w: Any, bias: Any = None) -> Any:
    convolve = getattr(torch.nn.functional, f"conv{len(p.axes)}d")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Using padding='same'")  # It may copy the input.
        return convolve(x, w, bias, p.stride, _rule_name(p), p.dilation, p.groups)
