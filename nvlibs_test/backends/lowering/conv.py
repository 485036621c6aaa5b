"""The steps for a convolution, and for the bias and activation that may follow it."""

import dataclasses
from typing import Any, TypeVar

from nvlibs_test.backends.lowering import layout, pads, transposed
from nvlibs_test.backends.lowering.dialect import Dialect
from nvlibs_test.backends.lowering.residual import follow_output
from nvlibs_test.backends.lowering.scaling import scale, unscaled_result
from nvlibs_test.backends.lowering.step import Step, result_of
from nvlibs_test.backends.lowering.store import store
from nvlibs_test.backends.refusals import require_known
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import Kernel, Unsupported
from nvlibs_test.core.element_types import FLOAT, INT32
from nvlibs_test.core.emulation import (
    ACTIVATION,
    ALPHA_BETA,
    BIAS,
    FLIP,
    RESIDUAL,
    copy_as,
    flipped,
)
from nvlibs_test.core.problem import Problem
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.activations import ACTIVATION_RANGES, ACTIVATIONS
from nvlibs_test.ops.fused_conv.call import FusedConvCall
from nvlibs_test.ops.fused_conv.problem import ConvWithEpilogue, FusedConvProblem, bias_tensor
from nvlibs_test.ops.quantized_conv.problem import QuantizedConvProblem

E = TypeVar("E", bound=ConvWithEpilogue)


def conv_steps(problem: ConvProblem, dialect: Dialect, zero: float = 0) -> list[Step[ConvProblem]]:
    """`zero` is the value of the input's padding."""
    steps = [scale(problem, dialect)]
    for restate in (_add_height, layout.repack, _flip):
        steps.append(restate(steps[-1].problem, dialect))
    return [*steps, _repad(steps[-1].problem, dialect, zero)]


def fused_steps(problem: FusedConvProblem, dialect: Dialect) -> list[Step[Problem]]:
    if not dialect.epilogue:
        plain = _strip_epilogue(problem, dialect)
        return [plain, *conv_steps(plain.problem, dialect)]
    _require_scaling(problem, dialect)
    steps = _under_epilogue(problem, dialect, 0, ACTIVATION_RANGES["RELU6"][1])
    return [*steps, follow_output(problem, steps, dialect)] if problem.residual else steps


def quantized_steps(problem: QuantizedConvProblem, dialect: Dialect) -> list[Step[Problem]]:
    _require_scaling(problem, dialect)
    layout.require_no_vectors(problem, dialect)
    # A float bias or output belongs to the form of integer convolution that scales by alpha.
    floats = problem.y.dtype == FLOAT or (problem.bias and problem.bias.dtype != INT32)
    if floats and not dialect.alpha_beta:
        raise Unsupported(f"{dialect.library}'s integer convolution has no float bias or output")
    x_zero, _, y_zero = problem.zero_points
    return _under_epilogue(problem, dialect, x_zero, problem.steps[1] + y_zero)


def _add_height(problem: ConvProblem, dialect: Dialect) -> Step[ConvProblem]:
    if dialect.one_axis or len(problem.axes) > 1:
        return Step(problem)
    geometry = {
        "stride": (1, *problem.stride),
        "dilation": (1, *problem.dilation),
        "pad_before": (0, *problem.pad_before),
        "pad_after": (0, *problem.pad_after),
    }
    if problem.transposed:
        geometry["output_padding"] = (0, *problem.output_padding)
    return layout.add_height(problem, problem.tensors, geometry)


def _flip(problem: ConvProblem, dialect: Dialect) -> Step[ConvProblem]:
    if dialect.flip or not problem.flip:
        return Step(problem)
    restated = dataclasses.replace(problem, flip=False)
    if max(problem.w.shape[2:]) == 1:
        return Step(restated)

    def wrap(kernel: Kernel, xp: Any) -> Kernel:
        spatial = tuple(range(2, len(problem.w.shape)))  # Not the lanes of NCHW_VECT_C.

        def run(call: Any) -> Array | None:
            w = (
                copy_as(xp.flip(call.w, spatial), problem.w)
                if dialect.in_place
                else flipped(call.w)
            )
            call = dataclasses.replace(call, w=w)
            if problem.result_name == "w":
                return flipped(result_of(kernel, call, "w"))
            return kernel(call)

        return run

    return Step(restated, (FLIP,), wrap, copies=True)


def _repad(problem: ConvProblem, dialect: Dialect, zero: float) -> Step[ConvProblem]:
    if problem.transposed:
        return transposed.crop_output(problem, dialect)
    if dialect.pads == "any" and dialect.paddings is None:
        return Step(problem)
    padding, before, after = pads.taken_pads(problem.axes, problem.padding, dialect)
    restated = dataclasses.replace(problem, padding=padding, pad_before=before, pad_after=after)
    if border := pads.border_left(problem.axes, before, after):
        border = dataclasses.replace(border, fill=zero, beta=problem.beta)
    return pads.repad(problem, restated, border, dialect)


def _require_scaling(problem: ConvWithEpilogue, dialect: Dialect) -> None:
    if problem.conv.scaling != (1, 0) and not dialect.alpha_beta:
        raise Unsupported(f"{dialect.library} has no alpha and beta ahead of its epilogue")


def _strip_epilogue(problem: FusedConvProblem, dialect: Dialect) -> Step[ConvProblem]:
    require_known(problem.activation, ACTIVATIONS)
    conv, emulated = problem.conv, []
    if conv.scaling != (1, 0):
        emulated.append(ALPHA_BETA)
    if problem.bias:
        emulated.append(BIAS)
    if problem.residual:
        emulated.append(RESIDUAL)
    if problem.activation != "NO_ACTIVATION":
        emulated.append(ACTIVATION)

    def wrap(kernel: Kernel, xp: Any) -> Kernel:
        def run(call: FusedConvCall) -> None:
            sums = unscaled_result(kernel, call.conv, conv, dialect)
            store(call.y, sums, conv.alpha, conv.beta, call)

        return run

    return Step(dataclasses.replace(conv, alpha=1.0, beta=0.0), tuple(emulated), wrap, copies=True)


def _under_epilogue(problem: E, dialect: Dialect, zero: float, six: float) -> list[Step[Problem]]:
    """For a call that has the epilogue. `six` is RELU6's limit, as the result stores it."""
    limit = _limit_relu(problem, dialect, six)
    steps = conv_steps(problem.conv, dialect, zero)
    transposed.require_croppable(problem, steps[-1].problem)
    return [limit, *steps, _with_conv(limit.problem, steps[-1].problem)]


def _limit_relu(problem: E, dialect: Dialect, six: float) -> Step[E]:
    if dialect.relu6 or problem.activation != "RELU6":
        return Step(problem)

    def wrap(kernel: Kernel, xp: Any) -> Kernel:
        return lambda call: xp.minimum(result_of(kernel, call, "y"), six)

    return Step(dataclasses.replace(problem, activation="RELU"), (ACTIVATION,), wrap)


def _with_conv(problem: E, conv: ConvProblem) -> Step[E]:
    """Puts the epilogue back on a restated convolution, whose rank the bias follows."""
    if conv is problem.conv:
        return Step(problem)
    if not problem.bias or len(conv.axes) == len(problem.conv.axes):
        return Step(dataclasses.replace(problem, conv=conv))
    bias = bias_tensor(conv, problem.bias.dtype)

    def wrap(kernel: Kernel, xp: Any) -> Kernel:
        return lambda call: kernel(dataclasses.replace(call, bias=call.bias.reshape(bias.shape)))

    return Step(dataclasses.replace(problem, conv=conv, bias=bias), wrap=wrap)
