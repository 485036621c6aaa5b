"""PyTorch's quantized convolution. Each of its engines is an algorithm."""

import warnings
from typing import Any

import numpy as np
import torch

from nvlibs_test.backends import emulation
from nvlibs_test.backends.pytorch_tensors import Device
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import Algorithm, Numerics, Unsupported
from nvlibs_test.core.element_types import FLOAT, INT8, UINT8
from nvlibs_test.core.emulation import ACTIVATION, FLIP, flipped, padded, split_pads
from nvlibs_test.ops.quantized_conv.call import QuantizedConvCall
from nvlibs_test.ops.quantized_conv.problem import Quantization, QuantizedConvProblem

_ENGINES = ("x86", "fbgemm", "onednn", "qnnpack")
# Every engine scales in float32, each in its own order, and the bias reaches it as a float.
_NUMERICS = Numerics(deterministic=True, requantization="once")


def algorithms(device: Device, problem: QuantizedConvProblem) -> list[Algorithm]:
    if device.cuda:
        raise Unsupported("torch's quantized engines run on the CPU")
    types = (problem.x.dtype, problem.w.dtype, problem.y.dtype)
    if not problem.quantization or types != (UINT8, INT8, UINT8):
        raise Unsupported("torch needs quantization, uint8 activations and an int8 filter")
    _, before, after = split_pads(problem.conv.axes)
    emulated = emulation.emulated(problem.conv, pads=any(before + after))
    emulated += emulation.padding_mode(problem.conv.padding)
    emulated += (ACTIVATION,) if problem.activation == "RELU6" else ()
    return [
        Algorithm(
            name, _NUMERICS, refusal=_refusal(name, problem), emulated=emulated, guarded=False
        )
        for name in _ENGINES
        if name in torch.backends.quantized.supported_engines
    ]


def run(device: Device, call: QuantizedConvCall, algorithm: Algorithm) -> None:
    p, q = call.problem, call.problem.quantization or Quantization()
    pads, before, after = split_pads(p.conv.axes)
    x = device.tensor(padded(call.x, before, after, q.input_zero_point))
    w = device.tensor(flipped(call.w) if FLIP in algorithm.emulated else call.w)
    bias = None if call.bias is None else device.tensor(_real_bias(call.bias, q))
    name = f"conv{len(pads)}d"
    prepack = getattr(torch.ops.quantized, f"{name}_prepack")
    convolve = getattr(torch.ops.quantized, name + "_relu" * (p.activation != "NO_ACTIVATION"))

    previous, torch.backends.quantized.engine = torch.backends.quantized.engine, algorithm.name
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*deprecated")  # Quantized tensors themselves are.
            x = torch._make_per_tensor_quantized_tensor(x, q.input_scale, q.input_zero_point)
            packed = prepack(_filter(w, q), bias, p.conv.stride, pads, p.conv.dilation, p.groups)
            y = device.array(convolve(x, packed, q.output_scale, q.output_zero_point).int_repr())
    finally:
        torch.backends.quantized.engine = previous
    if ACTIVATION in algorithm.emulated:
        y = np.minimum(y, int(p.steps[1]) + q.output_zero_point)
    emulation.store(call.y, y)


def _refusal(engine: str, problem: QuantizedConvProblem) -> str | None:
    if engine == "onednn" and problem.zero_points[1]:
        return "the onednn engine needs a filter zero point of 0"
    return None


def _filter(w: Any, q: Quantization) -> Any:
    if not q.per_channel:
        return torch._make_per_tensor_quantized_tensor(w, q.filter_scale[0], q.filter_zero_point)
    scales = torch.tensor(q.filter_scale, dtype=torch.float64)
    zeros = torch.full(scales.shape, q.filter_zero_point, dtype=torch.int64)
    return torch._make_per_channel_quantized_tensor(w, scales, zeros, 0)


def _real_bias(bias: Array, q: Quantization) -> Array:
    return (bias.ravel() * (q.input_scale * np.array(q.filter_scale))).astype(FLOAT)
