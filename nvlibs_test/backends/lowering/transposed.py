"""The pads of a transposed convolution that a call cannot state, cropped from a longer output."""

import dataclasses
from typing import Any

from nvlibs_test.backends.lowering import pads
from nvlibs_test.backends.lowering.dialect import Dialect
from nvlibs_test.backends.lowering.step import Step
from nvlibs_test.core.backend import Kernel, Unsupported
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.problem import ConvWithEpilogue


def crop_output(problem: ConvProblem, dialect: Dialect) -> Step[ConvProblem]:
    """What padding does to the ordinary convolution's x is done to this one's y."""
    ordinary = problem.ordinary
    if dialect.wide_output_padding and _takes_pads(problem, dialect):  # Then no pad need change.
        ordinary = dataclasses.replace(
            ordinary, pad_after=problem.pad_after, padding=problem.padding
        )
    padding, before, after = pads.taken_pads(ordinary.axes, ordinary.padding, dialect)
    taken = dataclasses.replace(ordinary, padding=padding, pad_before=before, pad_after=after)
    if border := pads.border_left(ordinary.axes, before, after):
        border = dataclasses.replace(border, beta=problem.beta)
    step = pads.repad(
        dataclasses.replace(ordinary, padding=problem.padding), taken, border, dialect
    )

    windows = zip(step.problem.axes, problem.x.shape[2:])
    extra = tuple(
        a.size + a.before + a.after - a.reach - (inputs - 1) * a.stride for a, inputs in windows
    )
    restated = dataclasses.replace(
        problem,
        y=step.problem.x,
        padding=padding,
        pad_before=before,
        pad_after=after,
        output_padding=extra,
    )
    if (around := step.wrap) is None:
        return Step(restated, step.emulated)

    def wrap(kernel: Kernel, xp: Any) -> Kernel:
        return _exchanging(around(_exchanging(kernel), xp))

    return Step(restated, step.emulated, wrap, copies=True)


def require_croppable(problem: ConvWithEpilogue, restated: ConvProblem) -> None:
    """An epilogue can be cropped, but not added where the library's output does not reach."""
    if not problem.conv.transposed:
        return
    # From the last axis, since `restated` may have gained a height.
    for own, taken in zip(problem.conv.axes[::-1], restated.axes[::-1]):
        if taken.before > own.before or taken.size + taken.before < own.size + own.before:
            raise Unsupported("the library cannot lengthen its output under a bias or activation")


def _takes_pads(problem: ConvProblem, dialect: Dialect) -> bool:
    if dialect.pads == "symmetric" and problem.pad_before != problem.pad_after:
        return False
    return dialect.pads == "any" or min(problem.pad_before + problem.pad_after) >= 0


def _exchanging(kernel: Kernel) -> Kernel:
    return lambda call: kernel(dataclasses.replace(call, x=call.y, y=call.x))
