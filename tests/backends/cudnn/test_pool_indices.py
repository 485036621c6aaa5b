"""Max pooling with indices on the `cudnn-graph` back end."""

import pytest

from nvlibs_test.backends.cudnn.graph import CudnnGraphBackend
from nvlibs_test.backends.cudnn.graph_pool_indices import GraphPoolIndices
from nvlibs_test.backends.cudnn.planning import Graph, Planner
from nvlibs_test.core.element_types import FLOAT
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.pool_indices.problem import PoolIndicesProblem
from tests.support.running import check

pytestmark = pytest.mark.needs("nvidia.cudnn")
POOLS = [
    PoolProblem.build(Tensor.build((2, 3, 7, 6), FLOAT, "NHWC"), (3, 2), pad=(1, 1), stride=(2, 1)),
    PoolProblem.build(Tensor.build((1, 2, 300), FLOAT), (140,), stride=(100,)),
]


@pytest.mark.parametrize(("fault", "outcome"), [("none", "passed"), ("first_tap", "failed")])
def test_the_stand_ins_taps_become_indices(standin, monkeypatch, fault, outcome):
    monkeypatch.setenv("STANDIN_FAULT", fault)
    backend = CudnnGraphBackend(**standin, heuristics=False)
    rows = [row for pool in POOLS for row in check(backend, PoolIndicesProblem.build(pool))]
    assert {row.outcome for row in rows} == {outcome}


def test_the_real_library_accepts_the_graphs(real_library):
    planner = Planner(real_library)
    for pool in POOLS:
        assert Graph(planner, GraphPoolIndices(pool, None).nodes(planner)).engine_count()
