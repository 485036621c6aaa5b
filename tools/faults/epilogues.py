"""Faults of a fused bias and activation."""

import numpy as np

from nvlibs_test.backends.lowering.store import store
from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, HALF
from nvlibs_test.ops.fused_conv.activations import ACTIVATION_RANGES
from tools.faults.conv import facts, sums, tail
from tools.faults.planting import Fault


def _kernel(finish):
    """`finish(alpha * sums, beta * old y, bias, activation, facts)` gives the result."""

    def kernel(call):
        p, conv = call.problem, call.problem.conv
        old = conv.beta * np.array(call.y, DOUBLE) if conv.beta else 0
        bias = np.array(call.bias, DOUBLE) if p.bias else np.zeros(1)
        product = conv.alpha * sums(call.conv).astype(DOUBLE)

        def activation(values):
            return np.clip(values, *ACTIVATION_RANGES[p.activation])

        store(call.y, finish(product, old, bias, activation, facts(conv)))

    return kernel


honest = _kernel(lambda s, old, b, act, f: act(s + old + b))


def fault(name, when, finish):
    """`when` takes the convolution's Facts and the fused problem."""
    return Fault(
        name, "fused_conv", lambda p: bool(when(facts(p.conv), p)), _kernel(finish), honest
    )


def _with_bias(change):
    return lambda s, old, b, act, f: act(s + old + change(b, f))


def _tail_not_activated(s, old, b, act, f):
    values, rest = act(s + old + b), tail(s.shape[1], 8)
    values[:, rest] = (s + old + b)[:, rest]
    return values


def _no_bias_in_padding(s, old, b, act, f):
    values = s + old + b
    values[..., 0] -= b[..., 0]
    return act(values)


def _active(p):
    return p.activation != "NO_ACTIVATION"


FAULTS = [
    fault(
        "the bias is added after the activation: depthwise, NHWC",
        lambda f, p: p.bias and _active(p) and f.depthwise and f.nhwc,
        lambda s, old, b, act, f: act(s + old) + b,
    ),
    fault(
        "the old result is added after the activation: 1x1, half",
        lambda f, p: f.p.beta and _active(p) and f.pointwise and f.half,
        lambda s, old, b, act, f: act(s + b) + old,
    ),
    fault(
        "alpha scales the bias too: 3-D",
        lambda f, p: p.bias and f.p.alpha != 1 and f.rank == 3,
        _with_bias(lambda b, f: b * f.p.alpha),
    ),
    fault(
        "every group takes the first one's bias: strided",
        lambda f, p: p.bias and f.g > 1 and f.c > 1 and f.strided,
        _with_bias(lambda b, f: b[:, np.arange(f.g * f.k) % f.k]),
    ),
    fault(
        "the bias is indexed by input channel: depth multiplier, NCHW",
        lambda f, p: p.bias and f.depthwise and f.k > 1 and f.nchw,
        _with_bias(lambda b, f: b[:, np.arange(f.g * f.k) // f.k]),
    ),
    fault(
        "the bias restarts with each block of 64 filters: dense, bfloat16",
        lambda f, p: p.bias and f.dense and f.k > 64 and f.bfloat16,
        _with_bias(lambda b, f: b[:, np.arange(f.k) % 64]),
    ),
    fault(
        "each part of a split sum adds the bias: over 1,024 channels, NHWC",
        lambda f, p: p.bias and f.c > 1024 and f.nhwc,
        _with_bias(lambda b, f: 2 * b),
    ),
    fault(
        "RELU6 has no ceiling: bfloat16, 3x3",
        lambda f, p: p.activation == "RELU6" and f.bfloat16 and f.taps == (3, 3),
        lambda s, old, b, act, f: np.maximum(s + old + b, 0),
    ),
    fault(
        "the filter tail skips the activation: no bias, NHWC",
        lambda f, p: not p.bias and f.nhwc and f.g * f.k > 8 and f.g * f.k % 8,
        _tail_not_activated,
    ),
    fault(
        "a window that sees only padding gets no bias",
        lambda f, p: p.bias and f.W.before >= f.W.reach,
        _no_bias_in_padding,
    ),
    fault(
        "a float bias passes through bfloat16: dilated",
        lambda f, p: p.bias and f.float and f.dilated,
        _with_bias(lambda b, f: b.astype(BFLOAT16).astype(DOUBLE)),
    ),
    fault(
        "the sum is stored in half before a float bias is added",
        lambda f, p: p.bias and f.p.x.dtype == HALF != f.p.y.dtype,
        lambda s, old, b, act, f: act(s.astype(HALF) + old + b),
    ),
]
