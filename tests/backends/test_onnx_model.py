"""The converter, against ONNX's own checker and shape inference."""

import dataclasses

import pytest

from nvlibs_test.backends.lowering.lower import lower
from nvlibs_test.backends.programs import memory_shape
from nvlibs_test.core.backend import Unsupported
from tests.support.operation_problems import OPERATIONS, random_items
from tests.support.running import items
from tools import random_problems as problems

pytestmark = pytest.mark.needs("onnx")

SHAPES = "input { dimension: [1, 2, 8, 8] } filter { dimension: [3, 2, 3, 3] }"


@pytest.mark.parametrize("operation", ["conv", *OPERATIONS])
def test_models_are_valid_and_have_the_problems_shape(operation):
    import onnx

    from nvlibs_test.backends import onnx_model

    dialect = {
        "conv": onnx_model.conv_dialect,
        "pool": onnx_model.pool_dialect,
        "adaptive_pool": onnx_model.adaptive_pool_dialect,
    }.get(operation, lambda problem: onnx_model.conv_dialect(problem.conv))
    some = problems.random_items(5, 200) if operation == "conv" else random_items(operation, 5, 200)
    converted = 0
    for number, item in enumerate(some):
        problem = item.problem
        if getattr(problem, "padding", "EXPLICIT").startswith("SAME") and operation == "pool":
            # ONNX's inference rounds these up, against its own definition of SAME.
            problem = dataclasses.replace(problem, ceil_mode=False)
        try:
            problem = lower(problem, dialect(problem)).problem
            model = onnx_model.to_model(problem, qdq=number % 2 == 0)
        except Unsupported:
            continue
        onnx.checker.check_model(model, full_check=True)
        (output,) = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.output
        shape = tuple(size.dim_value for size in output.type.tensor_type.shape.dim)
        assert shape == memory_shape(problem.result), problem.describe()
        converted += 1
    assert converted >= 20


@pytest.mark.parametrize(("rule", "name"), [("SAME", b"SAME_UPPER"), ("VALID", b"VALID")])
def test_the_padding_rule_reaches_the_engine(rule, name):
    from nvlibs_test.backends.onnx_model import to_model

    forward = items(f"{SHAPES} convolution {{ padding: {rule} mode: CROSS_CORRELATION }}")[0]
    (node,) = to_model(forward.problem).graph.node
    attributes = {attribute.name: attribute for attribute in node.attribute}
    assert (node.op_type, attributes["auto_pad"].s) == ("Conv", name)
    assert "pads" not in attributes


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("", "flipped filter"),
        ("convolution { mode: CROSS_CORRELATION } beta: 1", "alpha and beta"),
        ("convolution { mode: CROSS_CORRELATION pad: [-1, 0] }", "negative pads"),
        ("all_algos: CONVOLUTION_BWD_FILTER", "filter gradient"),
    ],
)
def test_what_onnx_cannot_state_is_refused(config, cause):
    from nvlibs_test.backends.onnx_model import to_model

    with pytest.raises(Unsupported, match=cause):
        to_model(items(f"{SHAPES} {config}")[0].problem)
