"""The steps for a pooling, sliding or adaptive."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from nvlibs_test.backends.ceil_mode import covered, least_trailing_pad
from nvlibs_test.backends.lowering import layout, pads
from nvlibs_test.backends.lowering.dialect import Dialect
from nvlibs_test.backends.lowering.step import Step, result_of
from nvlibs_test.backends.lowering.store import store
from nvlibs_test.backends.refusals import require_known
from nvlibs_test.core.arrays import Array, Shape, convert
from nvlibs_test.core.backend import Kernel, Unsupported, check_shape
from nvlibs_test.core.element_types import DOUBLE
from nvlibs_test.core.emulation import ADAPTIVE, DIVISOR, zeros
from nvlibs_test.core.problem import Problem
from nvlibs_test.core.window import Axis
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.pool.call import PoolCall
from nvlibs_test.ops.pool.problem import Bins, PoolProblem

# The modes whose input can be padded, and the padding that adds nothing to a window.
_FILLS = {"max": -math.inf, "avg_include_pad": 0, "avg_exclude_pad": 0}
_AVERAGES = ("avg_include_pad", "avg_exclude_pad")


def pool_steps(problem: PoolProblem, dialect: Dialect) -> list[Step[Problem]]:
    taller = _add_height(problem, dialect)
    repacked = layout.repack(taller.problem, dialect)
    return [taller, repacked, *_PADDING_STEPS[dialect.pool_padding](repacked.problem, dialect)]


def adaptive_steps(problem: AdaptivePoolProblem, dialect: Dialect) -> list[Step[Problem]]:
    if not dialect.adaptive and problem.sliding:
        return [Step(problem.sliding, (ADAPTIVE,)), *pool_steps(problem.sliding, dialect)]
    taller = Step(problem)
    if not dialect.one_axis and len(problem.output_size) == 1:
        taller = layout.add_height(problem, {"x": problem.x, "y": problem.y}, {})
    return [taller, layout.repack(taller.problem, dialect)]


def _add_height(problem: PoolProblem, dialect: Dialect) -> Step[PoolProblem]:
    if dialect.one_axis or len(problem.axes) > 1:
        return Step(problem)
    geometry = {
        "window": (1, *problem.window),
        "stride": (1, *problem.stride),
        "dilation": (1, *problem.dilation),
        "pad_before": (0, *problem.pad_before),
        "pad_after": (0, *problem.pad_after),
    }
    return layout.add_height(problem, {"x": problem.x, "y": problem.y}, geometry)


def _pad_never(problem: PoolProblem, dialect: Dialect) -> list[Step[PoolProblem]]:
    if dialect.pads == "any" and dialect.paddings is None:
        return []
    padding, before, after = pads.taken_pads(problem.axes, problem.padding, dialect)
    border = pads.border_left(problem.axes, before, after)
    if border and max(border.before + border.after) > 0:
        raise Unsupported(f"{dialect.library}'s pooling cannot state these pads")
    restated = dataclasses.replace(problem, padding=padding, pad_before=before, pad_after=after)
    return [pads.repad(problem, restated, border, dialect)]


def _pad_always(problem: PoolProblem, dialect: Dialect) -> list[Step[PoolProblem]]:
    require_known(problem.mode, _FILLS)
    if _padding_could_take_gradient(problem):
        raise Unsupported(
            f"{dialect.library} lacks these pads, and padding with -inf would tie with data"
        )
    sizes = tuple(map(covered, problem.axes, problem.y.shape[2:]))
    none = (0,) * len(sizes)
    repadded = pads.repad(
        problem, _with_pads(problem, none, none), _border(problem, sizes, none), dialect
    )
    if problem.mode in _AVERAGES and not all(map(_is_whole, problem.axes, problem.bins)):
        return [_rescale(problem, dialect), repadded]
    return [repadded]


def _pad_where_exact(problem: PoolProblem, dialect: Dialect) -> list[Step[PoolProblem]]:
    require_known(problem.mode, _FILLS)
    if dialect.pads == "non_negative" and (after := _trailing_pads_for_ceil_mode(problem)):
        return [pads.repad(problem, _with_pads(problem, problem.pad_before, after), None, dialect)]

    # Otherwise each axis gets its leading pad on both sides, or else no pad and a copy.
    sizes, taken, copies = [], [], False
    for axis, bins, outputs in zip(problem.axes, problem.bins, problem.y.shape[2:]):
        if _one_pad_serves(problem, axis, bins, outputs):
            sizes.append(axis.size)
            taken.append(axis.before)
            continue
        if not _is_whole(axis, bins):
            _require_padding_is_harmless(problem, dialect)
        sizes.append(covered(axis, outputs))
        taken.append(0)
        copies = True
    both = tuple(taken)
    border = _border(problem, tuple(sizes), both) if copies else None
    return [pads.repad(problem, _with_pads(problem, both, both), border, dialect)]


_PADDING_STEPS = {"never": _pad_never, "where_exact": _pad_where_exact, "always": _pad_always}


def _with_pads(problem: PoolProblem, before: Shape, after: Shape) -> PoolProblem:
    return dataclasses.replace(
        problem, padding="EXPLICIT", pad_before=before, pad_after=after, ceil_mode=False
    )


def _border(problem: PoolProblem, sizes: Shape, taken_before: Shape) -> pads.Border:
    """For a copy of `sizes`. What a trailing pad crops is no data, even if ceil mode reaches it."""
    kept = tuple(max(0, axis.size + min(0, axis.after)) for axis in problem.axes)
    before = tuple(stated - taken for stated, taken in zip(problem.pad_before, taken_before))
    after = tuple(size - lead - count for size, lead, count in zip(sizes, before, kept))
    return pads.Border(kept, before, after, _FILLS[problem.mode])


def _is_whole(axis: Axis, bins: Bins) -> bool:
    """Whether every window of the axis counts all of its taps."""
    return bool((bins.divisor == axis.taps).all())


def _padding_could_take_gradient(problem: PoolProblem) -> bool:
    return problem.direction == "bwd" and problem.non_finite != "FINITE_ONLY"


def _trailing_pads_for_ceil_mode(problem: PoolProblem) -> Shape | None:
    """Those that give the same result without ceil mode and without a crop, if there are any."""
    if min(*problem.pad_before, *problem.pad_after) < 0:
        return None
    after = tuple(
        axis.after if axis.outputs == outputs else least_trailing_pad(axis, outputs)
        for axis, outputs in zip(problem.axes, problem.y.shape[2:])
    )
    # Added padding would count towards this average, and what ceil mode overhangs must not.
    grows = any(new > stated for new, stated in zip(after, problem.pad_after))
    return None if grows and problem.mode == "avg_include_pad" else after


def _one_pad_serves(problem: PoolProblem, axis: Axis, bins: Bins, outputs: int) -> bool:
    """Whether the leading pad, on both sides, gives the same windows and divisors."""
    reaches_crop = axis.after < 0 and covered(axis, outputs) > axis.before + axis.size + axis.after
    if axis.before < 0 or reaches_crop or axis._replace(after=axis.before).outputs != outputs:
        return False
    return problem.mode != "avg_include_pad" or _is_whole(axis, bins)


def _require_padding_is_harmless(problem: PoolProblem, dialect: Dialect) -> None:
    if problem.mode in _AVERAGES:
        raise Unsupported(
            f"{dialect.library} takes one pad per axis, and none gives this average's divisors"
        )
    if _padding_could_take_gradient(problem):
        raise Unsupported("these pads need a copy, whose -inf padding could take the gradient")


def _rescale(problem: PoolProblem, dialect: Dialect) -> Step[PoolProblem]:
    """From the library's division by the whole window to one by the problem's divisors."""

    def wrap(kernel: Kernel, xp: Any) -> Kernel:
        divisors = functools.reduce(np.multiply.outer, (bins.divisor for bins in problem.bins))
        factors = xp.asarray(math.prod(problem.window) / divisors)

        def rescaled(y: Array) -> Array:
            check_shape(y, problem.y.shape)
            result = zeros(xp, problem.y) if dialect.in_place else xp.empty_like(y)
            store(result, convert(y, DOUBLE) * factors)
            return result

        def run(call: PoolCall) -> Array | None:
            if problem.result_name == "y":
                return rescaled(result_of(kernel, call, "y"))
            return kernel(dataclasses.replace(call, y=rescaled(call.y)))

        return run

    return Step(problem, (DIVISOR,), wrap, copies=True)
