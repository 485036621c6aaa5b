"""PyTorch's quantized convolution. Each of its engines is an algorithm."""

import functools
import warnings
from typing import Any

import numpy as np
import torch

from nvlibs_test.backends.adapter import Adapter
from nvlibs_test.backends.lowering.dialect import Dialect
from nvlibs_test.backends.refusals import require_known
from nvlibs_test.backends.torch.tensors import Device
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import Algorithm, Kernel, Numerics, Unsupported
from nvlibs_test.core.element_types import FLOAT, INT8, UINT8
from nvlibs_test.core.problem import EMPTY
from nvlibs_test.ops.conv.transposed import TRANSPOSED
from nvlibs_test.ops.quantized_conv.call import QuantizedConvCall
from nvlibs_test.ops.quantized_conv.problem import (
    FILTER_ZERO_POINTS,
    Quantization,
    QuantizedConvProblem,
)

_ENGINES = ("x86", "fbgemm", "onednn", "qnnpack")
# Every engine scales in float32, each in its own order, and the bias reaches it as a float.
_NUMERICS = Numerics(deterministic=True, requantization="once")
# What each activation adds to the name of the function.
_SUFFIXES = {"NO_ACTIVATION": "", "RELU": "_relu"}


class QuantizedConv(Adapter[QuantizedConvProblem]):
    problem_type = QuantizedConvProblem
    extensions = (TRANSPOSED, EMPTY, FILTER_ZERO_POINTS)

    def __init__(self, device: Device) -> None:
        self._device = device

    def dialect(self, problem: QuantizedConvProblem) -> Dialect:
        if self._device.cuda:
            raise Unsupported("torch's quantized engines run on the CPU")
        types = (problem.x.dtype, problem.w.dtype, problem.y.dtype)
        if not problem.quantization or types != (UINT8, INT8, UINT8):
            raise Unsupported("torch needs quantization, uint8 activations and an int8 filter")
        if problem.conv.transposed and problem.activation != "NO_ACTIVATION":
            raise Unsupported("torch's quantized transposed convolution has no activation")
        return Dialect("symmetric", relu6=False)

    def algorithms(self, problem: QuantizedConvProblem) -> list[Algorithm]:
        require_known(problem.activation, _SUFFIXES)
        return [
            Algorithm(name, _NUMERICS, refusal=_refusal(name, problem))
            for name in _ENGINES
            if name in torch.backends.quantized.supported_engines
        ]

    def prepare(self, problem: QuantizedConvProblem, algorithm: Algorithm) -> Kernel:
        return functools.partial(_run, self._device, algorithm.name)


def _run(device: Device, engine: str, call: QuantizedConvCall) -> Array:
    p, q = call.problem.conv, call.problem.quantization or Quantization()
    x, w = device.tensor(call.x), device.tensor(call.w)
    bias = None if call.bias is None else device.tensor(_real_bias(call.bias, q))
    name = f"conv_transpose{len(p.axes)}d" if p.transposed else f"conv{len(p.axes)}d"
    pads = (p.pad_before, p.output_padding) if p.transposed else (p.pad_before,)
    prepack = getattr(torch.ops.quantized, f"{name}_prepack")
    convolve = getattr(torch.ops.quantized, name + _SUFFIXES[call.problem.activation])

    previous, torch.backends.quantized.engine = torch.backends.quantized.engine, engine
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*deprecated")  # Quantized tensors themselves are.
            x = torch._make_per_tensor_quantized_tensor(x, q.input_scale, q.input_zero_point)
            packed = prepack(_filter(w, q), bias, p.stride, *pads, p.dilation, p.groups)
            return device.array(convolve(x, packed, q.output_scale, q.output_zero_point).int_repr())
    finally:
        torch.backends.quantized.engine = previous


def _refusal(engine: str, problem: QuantizedConvProblem) -> str | None:
    if engine == "onednn" and problem.zero_points[1]:
        return "the onednn engine needs a filter zero point of 0"
    if engine == "onednn" and any(problem.conv.output_padding):
        return "the onednn engine has no output padding"
    if problem.conv.transposed and problem.quantization and _is_per_channel(problem.quantization):
        return "torch's quantized transposed convolution has one filter scale and zero point"
    return None


def _is_per_channel(q: Quantization) -> bool:
    return q.per_channel or len(q.filter_zero_points) > 1


def _filter(w: Any, q: Quantization) -> Any:
    if not _is_per_channel(q):
        return torch._make_per_tensor_quantized_tensor(w, q.filter_scale[0], q.filter_zero_point)
    scales = torch.tensor(q.filter_scale, dtype=torch.float64).expand(len(w)).contiguous()
    zeros = torch.tensor(q.filter_zero_points).expand(len(w)).contiguous()
    return torch._make_per_channel_quantized_tensor(w, scales, zeros, 0)


def _real_bias(bias: Array, q: Quantization) -> Array:
    return (bias.ravel() * (q.input_scale * np.array(q.filter_scale))).astype(FLOAT)
