"""FP8 layers in other tools' files."""

import numpy as np
import pytest

from nvlibs_test.core.element_types import E4M3, E5M2, FLOAT, HALF
from tests.support.importing import from_text, imported


def types(found):
    (p,) = found.problems
    return p.x.dtype, p.w.dtype, p.y.dtype


def test_benchdnn(tmp_path):
    line = "--conv --dir=FWD_I --dt=f8_e5m2:f8_e4m3:f16 mb1ic16ih5oc16oh3kh3"
    assert types(from_text(tmp_path, line, "benchdnn")) == (E5M2, E4M3, HALF)


def test_miopens_types_are_not_ours_and_the_remark_says_how(tmp_path):
    found = from_text(tmp_path, "MIOpenDriver convfp8 -n 1\nMIOpenDriver convbfp8 -n 1")
    first, second = found.left_out
    assert not found.problems
    assert "E4M3 FNUZ, with an exponent bias of 8" in first
    assert "E5M2 FNUZ, with an exponent bias of 16" in second


@pytest.mark.needs("onnx")
@pytest.mark.parametrize("output", [E4M3, FLOAT], ids=str)
def test_onnx_with_dequantized_operands(tmp_path, output):
    import onnx
    from onnx import helper, numpy_helper

    element = helper.np_dtype_to_tensor_dtype
    nodes = [
        *(helper.make_node("DequantizeLinear", [n, "scale"], [f"real_{n}"]) for n in "xw"),
        helper.make_node("Conv", ["real_x", "real_w"], ["sum"]),
        helper.make_node("QuantizeLinear", ["sum", "scale", "zero"], ["y"])
        if output == E4M3
        else helper.make_node("Identity", ["sum"], ["y"]),
    ]
    constants = {
        "w": np.ones((4, 3, 3, 3), E4M3),
        "scale": np.float32(2),
        "zero": np.zeros((), E4M3),
    }
    graph = helper.make_graph(
        nodes,
        "fp8",
        [helper.make_tensor_value_info("x", element(E4M3), (1, 3, 5, 5))],
        [helper.make_tensor_value_info("y", element(output), None)],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()],
    )
    path = tmp_path / "fp8.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), path)
    assert types(imported(path)) == (E4M3, E4M3, output)
