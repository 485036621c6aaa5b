"""The importer and the reference together, against the results that the onnx package ships."""

import importlib
import warnings

import numpy as np
import pytest

from nvlibs_test.core.element_types import DOUBLE
from nvlibs_test.ops.conv import reference as conv
from nvlibs_test.ops.pool import reference as pool
from nvlibs_test.ops.quantized_conv import reference as quantized
from tests.support.importing import imported

pytestmark = pytest.mark.needs("onnx")

# Each module of cases, and the least number of them that must be compared.
MODULES = {
    "conv": 6, "convtranspose": 11, "convinteger": 2, "qlinearconv": 1,
    "averagepool": 20, "maxpool": 18, "globalaveragepool": 2, "globalmaxpool": 2,
}  # fmt: skip
# What the case format cannot state.
BEYOND = {
    "test_maxpool_2d_uint8": "pooling takes floating-point types only",
}
# Its input and its result are both written out to four decimals, so each is off by up to 5e-5.
ROUNDED = "test_averagepool_2d_ceil_last_window_starts_on_pad"

# Its divisor counts what ceil mode overhangs, which neither the case format nor ONNX Runtime does.
# That concerns the last window of each axis, so the others are compared.
OVERHANGING = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def shipped(module):
    """Importing a module computes its cases. The public collector computes every operator's."""
    from onnx.backend.test.case import node

    np.random.seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        importlib.import_module(f"{node.__name__}.{module}")
    return [c for c in node._NodeTestCases if c.model.graph.node[0].op_type.lower() == module]


def assembled(blocks, tensor):
    result = np.full(tensor.shape, np.nan)
    for box, values in blocks:
        result[box] = values
    return result


def reference(p, inputs):
    p = getattr(p, "pool", p)  # Of a pooling with indices, the values are compared.
    if p.operation.endswith("pool"):
        return pool.pool(p, inputs[0])
    if p.operation == "quantized_conv":
        operands = {"x": inputs[0], "w": inputs[1 if p.y.dtype == "int32" else 3]}
        sums = assembled(quantized.integer_sums(p, operands), p.y)
        steps = quantized.round_once(sums, quantized.multipliers(p, DOUBLE, DOUBLE))
        return np.clip(steps, *p.steps) + p.zero_points[2]
    return assembled(conv.convolve(p, dict(zip(p.operands, inputs))), p.result)


@pytest.mark.parametrize("module", MODULES)
def test_the_reference_gives_the_shipped_results(tmp_path, module):
    from onnx import numpy_helper

    compared = 0
    for case in shipped(module):
        ((inputs, outputs),) = case.data_sets
        # The cases feed scales and zero points as inputs; a model holds them.
        for value, array in zip(case.model.graph.input, inputs):
            case.model.graph.initializer.append(
                numpy_helper.from_array(np.asarray(array), value.name)
            )
        (path := tmp_path / "case.onnx").write_bytes(case.model.SerializeToString())
        found = imported(path)
        if case.name in BEYOND:
            assert BEYOND[case.name] in found.remarks()[0]
            continue
        assert len(found.problems) == 1, (case.name, found.remarks())
        result = reference(found.problems[0], inputs)
        assert result.shape == outputs[0].shape, case.name
        if case.name == OVERHANGING:
            result, outputs = result[..., :-1, :-1, :-1], [outputs[0][..., :-1, :-1, :-1]]
        atol = 1e-4 if case.name == ROUNDED else 1e-6
        np.testing.assert_allclose(result, outputs[0], rtol=1e-5, atol=atol, err_msg=case.name)
        compared += 1
    assert compared >= MODULES[module]
