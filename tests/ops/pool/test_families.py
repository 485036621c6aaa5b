"""The corners of pooling cases, read back from the problems of `standard`."""

import itertools

import pytest

from nvlibs_test.core.element_types import BFLOAT16, HALF
from tests.support.running import run_pytest
from tests.support.suites import suite_problems

MODES = {"max", "avg_include_pad", "avg_exclude_pad"}
LAYOUTS = {"NCHW", "NHWC", "strided"}


def _on_an_axis(holds):
    return lambda p: any(holds(p, axis, count) for axis, count in zip(p.axes, p.y.shape[2:]))


def _rounded_up(axis):
    return axis._replace(after=axis.after + axis.stride - 1).outputs


WINDOWS = {
    "ceil mode adds a window": _on_an_axis(lambda p, a, count: count > a.outputs),
    "ceil mode drops a window": _on_an_axis(lambda p, a, n: p.ceil_mode and n < _rounded_up(a)),
    "SAME with dilation": _on_an_axis(lambda p, a, _: p.padding == "SAME" and a.reach > a.taps),
    "a window past the image": _on_an_axis(lambda p, a, _: a.reach > a.size),
    "a negative pad": _on_an_axis(lambda p, a, _: min(a.before, a.after) < 0),
    "a stride past the window": _on_an_axis(lambda p, a, _: a.stride > a.reach),
}


@pytest.mark.parametrize("corner", WINDOWS)
def test_every_corner_of_a_window_meets_every_mode_rank_and_layout(corner):
    having = list(filter(WINDOWS[corner], suite_problems("pool")))
    assert {(p.mode, p.direction) for p in having} == set(itertools.product(MODES, ("fwd", "bwd")))
    assert {len(p.axes) for p in having} == {1, 2, 3}
    assert {p.x.layout for p in having} == LAYOUTS


def test_both_adaptive_rules_run_where_they_differ():
    seen = {
        (p.rule, p.mode == "max", len(p.output_size))
        for p in suite_problems("adaptive_pool")
        if any(i > o and i % o >= 2 for i, o in zip(p.x.shape[2:], p.output_size))
    }
    assert seen == set(itertools.product(("PER_BIN", "FIXED_WINDOW"), (True, False), (1, 2, 3)))


@pytest.mark.parametrize("operation", ["pool", "adaptive_pool"])
def test_long_averages_run_in_both_16_bit_types_at_every_rank(operation):
    long = [
        p for p in suite_problems(operation) if p.multiply_adds > 512 * p.y.size and p.mode != "max"
    ]
    seen = {(p.x.dtype, len(p.widest)) for p in long}
    assert seen >= set(itertools.product((HALF, BFLOAT16), (1, 2, 3)))


def test_only_the_pooling_suite_asks_for_infinities_and_nan():
    def asked(suite):
        return {p.non_finite for p in suite_problems("pool", suite)}

    assert asked("standard") == {"FINITE_ONLY"}
    assert asked("pooling") - asked("standard") == {"INFINITIES", "INFINITIES_AND_NAN"}


@pytest.mark.needs("torch")
def test_standard_fails_on_torch_wherever_its_adaptive_average_is_narrow(tmp_path):
    def failed(suite, pattern):
        flags = (f"--nv_suite={suite}", f"--gtest_filter={pattern}", "--nv_backend=torch")
        run = run_pytest(tmp_path, *flags)
        assert run.status in (0, 1), run.output
        return run.status == 1

    if not failed("regressions", "*/adaptive_average_of_ones/*/fwd"):
        pytest.skip("this torch sums in float")
    assert failed("standard", "*/long_windows.*bfloat16*/fwd")
