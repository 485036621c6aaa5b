"""The corners of pooling, fused and quantized cases, read back from the problems of `standard`."""

import itertools

import pytest

from nvlibs_test.cases.generation import generate
from nvlibs_test.cases.loader import load_text
from nvlibs_test.core.element_types import BFLOAT16, FLOAT, HALF, INT8, INT32, UINT8
from tests.support.running import run_pytest
from tools.faults.planting import cheapest_first

MODES = {"max", "avg_include_pad", "avg_exclude_pad"}
LAYOUTS = {"NCHW", "NHWC", "strided"}


def _problems(operation, suite="standard"):
    return [item.problem for item in cheapest_first(suite) if item.problem.operation == operation]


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
    having = list(filter(WINDOWS[corner], _problems("pool")))
    assert {(p.mode, p.direction) for p in having} == set(itertools.product(MODES, ("fwd", "bwd")))
    assert {len(p.axes) for p in having} == {1, 2, 3}
    assert {p.x.layout for p in having} == LAYOUTS


def test_both_adaptive_rules_run_where_they_differ():
    seen = {
        (p.rule, p.mode == "max", len(p.output_size))
        for p in _problems("adaptive_pool")
        if any(i > o and i % o >= 2 for i, o in zip(p.x.shape[2:], p.output_size))
    }
    assert seen == set(itertools.product(("PER_BIN", "FIXED_WINDOW"), (True, False), (1, 2, 3)))


@pytest.mark.parametrize("operation", ["pool", "adaptive_pool"])
def test_long_averages_run_in_both_16_bit_types_at_every_rank(operation):
    long = [p for p in _problems(operation) if p.multiply_adds > 512 * p.y.size and p.mode != "max"]
    seen = {(p.x.dtype, len(p.widest)) for p in long}
    assert seen >= set(itertools.product((HALF, BFLOAT16), (1, 2, 3)))


def test_only_the_pooling_suite_asks_for_infinities_and_nan():
    def asked(suite):
        return {p.non_finite for p in _problems("pool", suite)}

    assert asked("standard") == {"FINITE_ONLY"}
    assert asked("pooling") - asked("standard") == {"INFINITIES", "INFINITIES_AND_NAN"}


def test_every_epilogue_meets_every_blend():
    fused = _problems("fused_conv")
    assert (
        len({(not p.bias, p.activation, p.conv.alpha == 1, not p.conv.beta) for p in fused}) == 20
    )


def test_cudnns_int8_configs_are_there():
    plain = [p for p in _problems("quantized_conv") if not p.quantization]
    assert {(p.x.dtype, p.y.dtype, p.x.layout) for p in plain} == {
        *itertools.product((INT8, UINT8), (INT8, FLOAT), ["NHWC"]),
        (INT8, INT8, "NCHW_VECT_C"),
    }


def test_the_depthwise_part_is_what_the_opencl_kernel_takes():
    items = load_text(generate("quantized", ["int8_depthwise"]).text).items
    assert len(items) > 20
    for p in (item.problem for item in items):
        assert p.quantization and p.y.dtype != INT32 and p.groups == p.x.shape[1]
        assert p.x.layout == p.y.layout == "NHWC" and len(p.conv.axes) < 3


def test_what_a_cpu_cannot_run_in_regressions_is_labelled_large():
    for item in cheapest_first("regressions"):
        assert item.label.startswith("large.") == (item.problem.multiply_adds > 1e8), item.id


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
