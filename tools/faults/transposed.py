"""Faults of transposed convolutions."""

import dataclasses

import numpy as np

from nvlibs_test.backends.lowering.store import store
from nvlibs_test.core.element_types import DOUBLE, INT32
from nvlibs_test.ops.conv.call import ConvCall
from nvlibs_test.ops.conv.transposed import TRANSPOSED
from nvlibs_test.ops.fused_conv.problem import bias_tensor
from nvlibs_test.ops.quantized_conv.definition import definition
from tools.faults.conv import finish, honest, sums
from tools.faults.planting import Fault


def _fault(name, operation, when, faulty, sound):
    """`when` takes the convolution, and then the whole problem."""

    def meets(problem):
        conv = getattr(problem, "conv", problem)
        return conv.transposed and bool(when(conv, problem))

    return Fault(f"transposed: {name}", operation, meets, faulty, sound, extensions=(TRANSPOSED,))


def _reached(p):
    """Whether any input adds to each output."""
    ones = {name: np.ones(tensor.shape) for name, tensor in p.operands.items()}
    return sums(ConvCall(p, ones["x"], ones["w"], None, None)) > 0


def _output_padding_first(call):
    p = call.problem
    before = tuple(pad - more for pad, more in zip(p.pad_before, p.output_padding))
    after = tuple(pad + more for pad, more in zip(p.pad_after, p.output_padding))
    finish(call, sums(call, dataclasses.replace(p, pad_before=before, pad_after=after)))


def _output_padding_as_zeros(call):
    values = sums(call)
    values[..., -call.output_padding[-1] :] = 0
    finish(call, values)


def _gaps_unwritten(call):
    gaps = ~_reached(call.problem)
    old = call.y[gaps]
    honest(call)
    call.y[gaps] = old


def _channels_of_an_ordinary_filter(call):
    p = call.problem
    taps = p.w.shape[2:]
    misread = np.array(call.w).reshape(p.groups, p.w.shape[1], -1, *taps).swapaxes(1, 2)
    finish(call, sums(call, w=misread.reshape(p.w.shape)))


def _fused(bias_where):
    def kernel(call):
        values, bias = sums(call.conv), None
        if call.bias is not None:
            bias = np.array(call.bias, values.dtype) * bias_where(call.problem.conv)
        store(call.y, call.problem.finish(values, bias, None))

    return kernel


def _spread_with_zeros(call):
    """What the stored zeros between the inputs add to each sum."""
    p, (x_zero, w_zero, _) = call.problem.conv, call.problem.zero_points
    w = np.array(call.w, DOUBLE) - w_zero
    met = sums(ConvCall(p, np.ones(p.x.shape), w, None, None))
    every_tap = w.reshape(p.groups, -1, w.shape[1], w[0, 0].size).sum((1, 3))
    return -x_zero * (every_tap.reshape(-1, *[1] * len(p.axes)) - met)


def _quantized(error):
    def kernel(call):
        p = call.problem
        bias = error(call) + (0 if call.bias is None else call.bias)
        with_bias = dataclasses.replace(p, bias=bias_tensor(p.conv, INT32))
        call.y[...] = definition(with_bias, {"x": call.x, "w": call.w, "bias": bias})

    return kernel


def _has_gaps(p):
    return p.x.shape[-1] > 1 and p.axes[-1].reach < p.stride[-1]


FAULTS = [
    _fault(
        "the output padding goes before the data: filter gradient",
        "conv",
        lambda p, _: p.direction == "bwd_filter" and any(p.output_padding),
        _output_padding_first,
        honest,
    ),
    _fault(
        "the output padding is zeros, though the pad had cropped real sums",
        "conv",
        lambda p, _: p.direction == "fwd" and p.output_padding[-1] and p.pad_after[-1] > 0,
        _output_padding_as_zeros,
        honest,
    ),
    _fault(
        "outputs between the windows are not written: NHWC",
        "conv",
        lambda p, _: p.direction == "fwd" and p.y.layout == "NHWC" and _has_gaps(p),
        _gaps_unwritten,
        honest,
    ),
    _fault(
        "the filter is read as K, C: groups",
        "conv",
        lambda p, _: p.direction == "fwd" and p.groups > 1 and min(p.group_channels) > 1,
        _channels_of_an_ordinary_filter,
        honest,
    ),
    _fault(
        "outputs that no input reaches get no bias",
        "fused_conv",
        lambda p, whole: whole.bias and _has_gaps(p),
        _fused(_reached),
        _fused(lambda p: 1),
    ),
    _fault(
        "the input is spread out with 0, and not with its zero point",
        "quantized_conv",
        lambda p, whole: whole.zero_points[0] and max(p.stride) > 1,
        _quantized(_spread_with_zeros),
        _quantized(lambda call: 0),
    ),
]
