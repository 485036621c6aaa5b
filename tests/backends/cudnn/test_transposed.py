"""Transposed convolutions on both cuDNN back ends, which run them as data gradients."""

import pytest

from nvlibs_test.backends.cudnn.graph import CudnnGraphBackend
from nvlibs_test.backends.cudnn.legacy import CudnnBackend
from tests.support.running import check, items

pytestmark = pytest.mark.needs("nvidia.cudnn")
SHAPES = "input { dimension: [2, 4, 3, 5] } filter { dimension: [4, 3, 3, 2] }"
GEOMETRY = "filter_stride: [2, 3] pad: [2, 0] pad_after: [1, 0] output_padding: [1, 2]"


def transposed(more=""):
    return items(f"{SHAPES} convolution {{ transposed: true {GEOMETRY} group_count: 2 }} {more}")


def test_the_legacy_calls_exchange_forward_and_data_gradient(standin):
    backend = CudnnBackend(**standin)
    for item, call in zip(transposed("beta: 0.5"), ("BWD_DATA", "FWD", "BWD_FILTER"), strict=True):
        rows = check(backend, item)
        assert {(row.outcome, call in row.algo) for row in rows} == {("passed", True)}
    (row,) = check(backend, transposed("bias: true")[0])
    assert row.outcome == "unsupported"


@pytest.mark.parametrize("more", ["beta: 0.5", "bias: true activation: RELU"])
def test_the_graph_runs_it_alone_and_with_an_epilogue(standin, more):
    backend = CudnnGraphBackend(**standin, heuristics=False)
    assert {row.outcome for item in transposed(more) for row in check(backend, item)} == {"passed"}
