"""The models behind the algorithms `dynamic` and `pad_node`."""

import numpy as np
import pytest

from nvlibs_test.backends.onnx_forms import other_forms
from nvlibs_test.ops.registry import operation_of
from tests.support.importing import BWD_DATA, COUNTED, MAX, NHWC, UNCOUNTED, conv, pool, problems

X, W = [2, 3, 5, 6], [3, 3, 3, 2]
PADS = "pad: [1, 0] pad_after: [2, 1]"
WINDOW = f"window: [3, 2] {PADS}"
WITH_PAD_NODE = [
    conv(X, W, PADS),
    conv(X, W, PADS, "bias: true activation: RELU"),
    pool(X, MAX, WINDOW),
    pool(X, COUNTED, WINDOW),
    pool(X, COUNTED, "window: [3, 3] stride: [2, 2] pad: [1, 1] ceil_mode: true"),
]
WITHOUT = [
    conv(X, W),
    conv(X, W, "padding: SAME"),
    conv(X, W, PADS, BWD_DATA),
    conv(X, W, f"transposed: true {PADS}"),
    pool(X, UNCOUNTED, WINDOW),
    pool(X, MAX, "window: [2, 2] stride: [2, 2] pad: [1, 1] ceil_mode: true"),
]


@pytest.mark.parametrize("problem", problems(*WITHOUT))
def test_no_pad_node_where_it_would_change_nothing_or_the_result(problem):
    assert other_forms(problem) == ["dynamic"]


@pytest.mark.needs("onnx")
@pytest.mark.parametrize("problem", problems(*WITH_PAD_NODE))
def test_a_pad_node_takes_the_pads_and_keeps_the_result(problem):
    from onnx.reference import ReferenceEvaluator

    from nvlibs_test.backends.onnx_model import to_model

    assert other_forms(problem) == ["dynamic", "pad_node"]
    rng = np.random.default_rng(0)
    arrays = {n: rng.normal(size=t.shape).astype(t.dtype) for n, t in problem.operands.items()}
    model = to_model(problem, {n: a for n, a in arrays.items() if n != "x"}, form="pad_node")
    pad, layer, *_ = model.graph.node
    assert pad.op_type == "Pad"
    assert [any(a.ints) for a in layer.attribute if a.name == "pads"] == [False]
    (found,) = ReferenceEvaluator(model).run(None, {"x": arrays["x"]})
    np.testing.assert_allclose(found, operation_of(problem).definition(problem, arrays), atol=1e-5)


@pytest.mark.needs("onnx")
def test_a_dynamic_model_knows_only_its_channels():
    from nvlibs_test.backends.onnx_model import to_model

    (problem,) = problems(conv(X, W, tensor=NHWC))
    x, w = to_model(problem, form="dynamic").graph.input
    assert [size.dim_value for size in x.type.tensor_type.shape.dim] == [0, 0, 0, 3]
    assert all(size.dim_value for size in w.type.tensor_type.shape.dim)
