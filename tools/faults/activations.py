"""Faults of the activations that round, and of residual additions."""

import dataclasses

import numpy as np

from nvlibs_test.backends.lowering.store import store
from nvlibs_test.core.element_types import DOUBLE, FLOAT, HALF
from nvlibs_test.core.emulation import view_as
from nvlibs_test.core.tensor import Tensor
from tools.faults.conv import facts, sums, tail
from tools.faults.planting import Fault

_EXTENSIONS = ("more_activations", "residual", "transposed")


def _kernel(**stages):
    """Each of `stages` maps that stage's honest value and the call to the value used."""

    def kernel(call):
        def stage(name, value):
            return stages[name](value, call) if name in stages else value

        p = stage("problem", call.problem)
        z = p.conv.alpha * stage("sums", sums(call.conv).astype(DOUBLE))
        if p.conv.beta:
            z += p.conv.beta * call.y.astype(DOUBLE)
        if p.bias:
            z += call.bias.astype(DOUBLE)
        residual = stage("residual", call.residual.astype(DOUBLE)) if p.residual else 0
        with np.errstate(all="ignore"):
            function = stage("function", p.activation_function)
            store(call.y, function(z) + residual if p.residual_last else function(z + residual))

    return kernel


honest = _kernel()


def fault(name, when, **stages):
    """`when` takes the convolution's Facts and the fused problem."""

    def fires(p):
        return bool(p.extensions - p.conv.extensions and when(facts(p.conv), p))

    return Fault(name, "fused_conv", fires, _kernel(**stages), honest, extensions=_EXTENSIONS)


def _changed(**fields):
    return lambda p, call: dataclasses.replace(p, **fields)


def _instead(function):
    return lambda honest, call: function


def _tanh_by_exp(z):
    grown = np.exp(2 * z.astype(FLOAT))
    return (grown - 1) / (grown + 1)


def _one_input_lost(values, call):
    x = call.x.copy()
    x[(-1,) * x.ndim] = 0
    return sums(call.conv, x=x).astype(DOUBLE)


def _with_the_outputs_strides(residual, call):
    y = call.problem.y
    return view_as(call.residual, Tensor.build(y.shape, y.dtype, y.layout)).astype(DOUBLE)


def _selected_by_a_mask(honest, call):
    """Infinity times the 0 of the branch that is not taken is NaN."""
    return lambda z: (z > 0) * z + (z <= 0) * z * call.problem.activation_slope


def _clamped_argument(honest, call):
    """The guard against an overflow in exp uses a minimum and a maximum that drop NaN."""
    return lambda z: honest(np.fmin(np.fmax(z, -88), 88))


def _tail_lost(residual, call):
    residual[:, tail(residual.shape[1], 8)] = 0
    return residual


def _input_overwritten(call):
    honest(call)
    call.residual[...] = call.y


FAULTS = [
    fault(
        "GELU is always approximated by tanh: depthwise, float",
        lambda f, p: p.activation == "GELU" and f.depthwise and f.float,
        problem=_changed(gelu_tanh=True),
    ),
    fault(
        "GELU ignores the request for its tanh form: NHWC",
        lambda f, p: p.gelu_tanh and f.nhwc,
        problem=_changed(gelu_tanh=False),
    ),
    fault(
        "GELU is z sigmoid(1.702 z): half",
        lambda f, p: p.activation == "GELU" and f.half,
        function=_instead(lambda z: z / (1 + np.exp(-1.702 * z))),
    ),
    fault(
        "LEAKY_RELU keeps its default slope: 1x1",
        lambda f, p: p.activation == "LEAKY_RELU" and f.pointwise,
        problem=_changed(activation_slope=0.01),
    ),
    fault(
        "LEAKY_RELU is max(z, slope z), which is wrong for a slope above 1",
        lambda f, p: p.activation == "LEAKY_RELU",
        function=lambda _, call: lambda z: np.maximum(z, call.problem.activation_slope * z),
    ),
    fault(
        "TANH overflows to NaN for a large argument",
        lambda f, p: p.activation == "TANH" and f.float,
        function=_instead(_tanh_by_exp),
    ),
    fault(
        "SILU's gate is computed in half: float, grouped",
        lambda f, p: p.activation == "SILU" and f.float and f.g > 1,
        function=_instead(lambda z: z * (1 / (1 + np.exp(-z))).astype(HALF)),
    ),
    fault(
        "HARD_SWISH takes HardSigmoid's default slope of 0.2: bfloat16",
        lambda f, p: p.activation == "HARD_SWISH" and f.bfloat16,
        function=_instead(lambda z: z * (0.2 * z + 0.5).clip(0, 1)),
    ),
    fault(
        "the last input is lost beneath a sigmoid or tanh: bfloat16",
        lambda f, p: p.activation_function.saturates and f.bfloat16,
        sums=_one_input_lost,
    ),
    fault(
        "the residual is always added before the activation: depthwise",
        lambda f, p: p.residual_last and f.depthwise,
        problem=_changed(residual_last=False),
    ),
    fault(
        "the residual is read with the output's strides: half",
        lambda f, p: p.residual and p.residual.strides != p.y.strides and f.half,
        residual=_with_the_outputs_strides,
    ),
    fault(
        "alpha scales the residual too",
        lambda f, p: p.residual and f.p.alpha != 1,
        residual=lambda residual, call: residual * call.problem.conv.alpha,
    ),
    fault(
        "the filter tail gets no residual: transposed",
        lambda f, p: p.residual and f.p.transposed,
        residual=_tail_lost,
    ),
    Fault(
        "the sum is made in the residual's memory, which is the input's",
        "fused_conv",
        lambda p: p.residual_is_input,
        _input_overwritten,
        honest,
        extensions=_EXTENSIONS,
    ),
]

# Only `special` has NaN and infinities with these epilogues.
NON_FINITE = [
    fault(
        "leaky ReLU multiplies by a mask, and so makes NaN of an infinity",
        lambda f, p: p.activation == "LEAKY_RELU" and f.p.stated_special,
        function=_selected_by_a_mask,
    ),
    fault(
        "the sigmoid's argument is clamped, which loses NaN",
        lambda f, p: p.activation == "SIGMOID" and not p.residual and f.p.stated_special,
        function=_clamped_argument,
    ),
    fault(
        "an infinity in the residual is read as 0, where that is added last",
        lambda f, p: p.residual_last and f.p.stated_special,
        residual=lambda values, call: np.where(np.isinf(values), 0, values),
    ),
]
