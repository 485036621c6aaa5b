"""Notes for failures where our rule is one of several that ONNX allows."""

from nvlibs_test.ops.pool.problem import PoolProblem

_CEIL_OVERHANG = (
    "ONNX does not settle whether an average counts what ceil mode overhangs. This suite does not"
    " count it, as torch does not; ONNX's reference evaluator does"
)
_SAME_STRIDE_PAST_WINDOW = (
    "ONNX does not settle where SAME puts windows that leave inputs over at the end. This suite"
    " starts at the first input, as JAX does; ONNX's reference evaluator takes a negative pad"
)
# The checks that another reading can fail. It cannot explain a crash or a stray access.
_CEIL_OVERHANG_CHECKS = ("rounding", "exact", "tolerance")
_SAME_STRIDE_PAST_WINDOW_CHECKS = (*_CEIL_OVERHANG_CHECKS, "error")


def convention_notes(problem: PoolProblem, check: str | None) -> list[str]:
    """What to tell the reader of a row that failed `check`, if it may only follow another rule."""
    # Per axis, how far the last window ends past the padded input.
    overhangs = [
        (outputs - 1) * axis.stride + axis.reach - (axis.before + axis.size + axis.after)
        for axis, outputs in zip(problem.axes, problem.y.shape[2:])
    ]
    notes = []
    counts_padding = problem.mode == "avg_include_pad"
    if counts_padding and max(overhangs) > 0 and check in _CEIL_OVERHANG_CHECKS:
        notes.append(_CEIL_OVERHANG)
    same = problem.padding in ("SAME", "SAME_LOWER")
    if same and min(overhangs) < 0 and check in _SAME_STRIDE_PAST_WINDOW_CHECKS:
        notes.append(_SAME_STRIDE_PAST_WINDOW)
    return notes
