"""FP8 on the `cudnn-graph` back end. The stand-in saturates, where NumPy's kernels do not."""

import pytest

from nvlibs_test.backends.cudnn.graph import CudnnGraphBackend
from nvlibs_test.backends.cudnn.graph_convolution import GraphConvolution
from nvlibs_test.backends.cudnn.planning import Graph, Planner
from tests.support.fp8_cases import fp8_items
from tests.support.running import check

pytestmark = pytest.mark.needs("nvidia.cudnn")


def test_the_stand_in_passes(standin):
    backend = CudnnGraphBackend(**standin, heuristics=False)
    fused = next(item for item in fp8_items() if item.problem.operation == "fused_conv")
    chosen = [i for i in fp8_items() if "overflow" in i.id or "mixed_bwd_data.1x1" in i.id]
    rows = [row for item in [fused, *chosen] for row in check(backend, item)]
    assert [(row.id, row.reason) for row in rows if row.outcome != "passed"] == []
    summed_in = {("TENSOR_CORE" in row.notes, row.numerics.get("partial_sums")) for row in rows}
    assert summed_in == {(True, "float22"), (False, None)}


def test_the_real_library_accepts_the_graphs(real_library):
    planner = Planner(real_library)
    for item in fp8_items("fp8_training"):
        assert Graph(planner, GraphConvolution(item.problem).nodes(planner)).engine_count()
