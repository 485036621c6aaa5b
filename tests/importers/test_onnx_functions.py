"""Layers inside a model's functions and branches."""

import pytest

from nvlibs_test.core.errors import BadInput
from tests.support.importing import conv, problems
from tests.support.onnx_models import OPERANDS, W, X, model

pytestmark = pytest.mark.needs("onnx")


def test_layers_in_functions_and_branches(read):
    body = """
        y = If(c) <then_branch = a () => (p) { p = mine.Layer(x, w) },
                   else_branch = b () => (q) { q = Conv<strides=[2, 2]>(x, w) }>
    """
    function = '<domain: "mine", opset_import: ["" : 19]> Layer (a, b) => (c) { c = Conv(a, b) }'
    found = read(model(f"{OPERANDS}, bool c", body, functions=function))
    assert found.problems == problems(conv(X, W), conv(X, W, "filter_stride: [2, 2]"))


def test_a_function_of_another_opset_hides_no_layer(read):
    layer = '<domain: "mine", opset_import: ["" : 13]> Layer (a, b) => (c) { c = Conv(a, b) }'
    body = "y = mine.Layer(x, w)"
    assert read(model(OPERANDS, body, functions=layer)).problems == problems(conv(X, W))
    with pytest.raises(BadInput, match="its function Layer cannot be inlined"):
        read(model(OPERANDS, body, functions=layer, opset=22))


def function(name, body, attributes=""):
    header = '<domain: "mine", opset_import: ["" : 19, "mine" : 1]>'
    return f"{header} {name} {attributes} (a) => (c) {{ {body} }}"


def test_functions_that_grow_without_end_are_refused(read):
    doubling = [function(f"F{n}", f"b = mine.F{n + 1}(a) c = mine.F{n + 1}(b)") for n in range(26)]
    with pytest.raises(BadInput, match=r"m.onnx: its functions expand past the limit of 500,000"):
        read(model(OPERANDS, "y = mine.F0(x)", functions=" ".join(doubling)))
    with pytest.raises(BadInput, match="its functions call themselves"):
        read(model(OPERANDS, "y = mine.F(x)", functions=function("F", "c = mine.F(a)")))
    twice = function("F", "c = If<then_branch: graph = @g, else_branch: graph = @g>(a)", "<g>")
    body = "y = Relu(x)"
    for _ in range(22):
        body = f"y = mine.F<g = b () => (y) {{ {body} }}>(x)"
    with pytest.raises(BadInput, match="its functions expand past"):
        read(model(OPERANDS, body, functions=twice))
