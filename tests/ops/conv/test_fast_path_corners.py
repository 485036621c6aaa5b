"""The family's promises are read back from the problems of `standard`, not from their labels."""

import itertools

import pytest

from nvlibs_test.core.element_types import FLOAT
from tests.support.suites import suite_problems

DIRECTIONS = {"fwd", "bwd_data", "bwd_filter"}


@pytest.fixture(scope="module")
def dense():
    """Ungrouped float layers with enough channels and filters for a register tile."""
    floats = (p for p in suite_problems("conv") if p.x.dtype == p.w.dtype == p.y.dtype == FLOAT)
    return [p for p in floats if p.groups == 1 and min(p.w.shape[:2]) >= 8]


def has_window(p, taps):
    return all(axis[1:] == (taps, 1, 1, taps // 2, taps // 2) for axis in p.axes)


@pytest.mark.parametrize(("taps", "layout"), list(itertools.product((1, 3), ("NCHW", "NHWC"))))
def test_each_count_of_a_usual_layer_passes_a_cache_block(dense, taps, layout):
    layers = [p for p in dense if has_window(p, taps) and p.x.layout == layout]
    for count in (lambda p: p.w.shape[0], lambda p: p.w.shape[1], lambda p: p.x.shape[-1]):
        assert {p.direction for p in layers if count(p) > 1024} == DIRECTIONS


@pytest.mark.parametrize("name", "xy")
def test_a_pointwise_tensor_of_equal_sizes_comes_in_every_unusual_order(dense, name):
    tensors = [getattr(p, name) for p in dense if has_window(p, 1) and p.direction == "fwd"]
    found = {tensor.strides for tensor in tensors if tensor.shape == (8, 8, 8, 8)}
    assert found >= set(itertools.permutations((1, 8, 64, 512)))


@pytest.mark.parametrize("name", "xwy")
def test_each_tensor_has_a_stride_of_zero(dense, name):
    assert any(0 in getattr(p, name).strides for p in dense)
