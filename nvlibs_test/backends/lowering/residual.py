"""The step that gives a residual the shape and the layout of a restated convolution's output."""

import dataclasses
from collections.abc import Sequence
from typing import Any, cast

from nvlibs_test.backends.lowering.dialect import Dialect
from nvlibs_test.backends.lowering.step import Step
from nvlibs_test.core.arrays import Array
from nvlibs_test.core.backend import Kernel, Unsupported
from nvlibs_test.core.emulation import LAYOUT, PADS, copy_as, lifted, padded, view_as
from nvlibs_test.core.problem import Problem
from nvlibs_test.core.tensor import Tensor, inherited_layout
from nvlibs_test.ops.fused_conv.call import FusedConvCall
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem


def follow_output(
    problem: FusedConvProblem, steps: Sequence[Step[Problem]], dialect: Dialect
) -> Step[FusedConvProblem]:
    """`steps` have restated all of `problem` but its residual."""
    restated = cast(FusedConvProblem, steps[-1].problem)
    if problem.residual_last and restated.activation != problem.activation:
        raise Unsupported(f"{dialect.library} has no {problem.activation} ahead of a residual")
    emulated = {name for step in steps for name in step.emulated}
    if problem.residual_is_input and PADS not in emulated:
        return Step(dataclasses.replace(restated, residual=restated.x), wrap=_with_input)

    stated, y = cast(Tensor, problem.residual), restated.y
    given = lifted(stated) if len(y.shape) > len(stated.shape) else stated
    layout = dialect.layouts.get("residual") or dialect.layouts.get("y", given.layout)
    # A transposed convolution's output may have been lengthened, to be cropped afterwards.
    before = [0] * len(restated.conv.axes)
    if problem.conv.transposed:
        pads = (0, *problem.conv.pad_before)[-len(before) :]
        before = [own - taken for own, taken in zip(pads, restated.conv.pad_before)]
    after = [new - old - lead for new, old, lead in zip(y.shape[2:], given.shape[2:], before)]
    copies = layout != given.layout or y.shape != given.shape
    taken = given
    if copies:
        taken = Tensor.build(
            y.shape, y.dtype, inherited_layout(y) if layout == "strided" else layout
        )

    def wrap(kernel: Kernel, xp: Any) -> Kernel:
        def run(call: FusedConvCall) -> Array | None:
            residual = view_as(call.residual, given)
            if copies:
                residual = copy_as(padded(residual, before, after), taken)
            return kernel(dataclasses.replace(call, residual=residual))

        return run

    repacked = (LAYOUT,) if layout != given.layout and LAYOUT not in emulated else ()
    separate = dataclasses.replace(restated, residual=taken, residual_is_input=False)
    return Step(separate, repacked, wrap, copies)


def _with_input(kernel: Kernel, xp: Any) -> Kernel:
    """The input may be a copy in another layout by now."""
    return lambda call: kernel(dataclasses.replace(call, residual=call.x))
