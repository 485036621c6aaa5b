"""Restating a problem in a library's dialect changes no result. The library here is `numpy`."""

import types

import numpy as np
import pytest

from nvlibs_test.backends.embedded.backend import NumpyBackend
from nvlibs_test.backends.lowering import (
    Dialect,
    LoweringBackend,
    core_of,
    memory_order,
    memory_shape,
    with_constants,
)
from nvlibs_test.core.element_types import FLOAT
from nvlibs_test.ops.conv.call import ConvCall
from nvlibs_test.ops.fused_conv.call import FusedConvCall
from nvlibs_test.ops.pool.call import PoolCall
from nvlibs_test.ops.quantized_conv.call import QuantizedConvCall
from tests.support.operation_problems import OPERATIONS, random_items
from tests.support.running import check, items
from tools import random_problems as problems

CALLS = {"conv": ConvCall, "fused_conv": FusedConvCall, "quantized_conv": QuantizedConvCall}
DIALECTS = [
    Dialect("any", ("VALID", "SAME", "SAME_LOWER"), {"x": "NHWC", "w": "NCHW", "y": "NCHW"}),
    Dialect("non_negative", ("VALID",), {"x": "NCHW", "w": "NHWC", "y": "NHWC"}),
    Dialect("symmetric", (), dict.fromkeys("xwy", "NCHW"), one_axis=False),
    Dialect("none", ("VALID", "SAME"), dict.fromkeys("xwy", "NHWC"), one_axis=False),
]
SHAPES = "input { dimension: [1, 2, 8, 8] } filter { dimension: [3, 2, 3, 3] }"


class Strict(LoweringBackend):
    """Fails on whatever its dialect cannot state."""

    operations = NumpyBackend.operations

    def __init__(self, dialect):
        self._dialect = dialect

    def dialect(self, problem):
        return self._dialect

    def offers(self, problem):
        core, dialect = core_of(problem), self._dialect
        assert dialect.one_axis or len(core.x.shape) > 3
        assert not getattr(core, "flip", False)
        assert (getattr(core, "alpha", 1), getattr(core, "beta", 0)) == (1, 0)
        if getattr(core, "padding", None) == "EXPLICIT":
            pads = core.pad_before + core.pad_after
            assert {
                "any": True,
                "non_negative": min(pads) >= 0,
                "symmetric": min(pads) >= 0 and core.pad_before == core.pad_after,
                "none": not any(pads),
            }[dialect.pads]
        elif hasattr(core, "padding"):
            assert core.padding in dialect.paddings
        return NumpyBackend().algorithms(problem)[:1]

    def compile(self, problem, algorithm):
        def program(operands):
            assert all(array.flags.c_contiguous for array in operands.values())
            result = np.empty(memory_shape(problem.result), problem.result.dtype)
            stored = {**operands, problem.result_name: result}
            tensors = {**problem.operands, problem.result_name: problem.result}
            views = {k: stored[k].transpose(np.argsort(memory_order(tensors[k]))) for k in tensors}
            call = CALLS.get(problem.operation, PoolCall)(problem, workspace=None, **views)
            NumpyBackend().run(call, algorithm)
            return result

        return program


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.pads)
@pytest.mark.parametrize("operation", ["conv", *OPERATIONS])
def test_any_problem_keeps_its_result(dialect, operation):
    some = problems.random_items(3, 50) if operation == "conv" else random_items(operation, 3, 50)
    rows = [row for item in some for row in check(Strict(dialect), item)]
    assert [row for row in rows if row.outcome not in ("passed", "unsupported")] == []
    assert sum(row.outcome == "passed" for row in rows) >= 8


@pytest.mark.parametrize(
    ("dialect", "config", "emulated"),
    [
        (2, "convolution { pad: [1, 1] mode: CROSS_CORRELATION }", ()),
        (2, "convolution { padding: SAME mode: CROSS_CORRELATION }", ("padding_mode",)),
        (
            2,
            "convolution { pad: [1, 1] pad_after: [1, 0] } beta: 1",
            ("flip", "alpha_beta", "pads"),
        ),
        (3, "convolution { pad: [1, 1] mode: CROSS_CORRELATION }", ("layout",)),
        (3, "convolution { pad: [2, 2] mode: CROSS_CORRELATION }", ("pads", "layout")),
    ],
)
def test_the_row_names_what_was_emulated(dialect, config, emulated):
    (row,) = check(Strict(DIALECTS[dialect]), items(f"{SHAPES} {config}")[0])
    assert (row.outcome, row.emulated, row.guards) == ("passed", emulated, False)


@pytest.mark.parametrize("shape", [(1, 3, 5, 6), (108,)])
def test_a_wrong_shape_fails_with_both_shapes(shape):
    backend = Strict(DIALECTS[2])
    backend.compile = lambda problem, algorithm: lambda operands: np.zeros(shape, FLOAT)
    (row,) = check(backend, items(SHAPES)[0])
    assert (row.outcome, row.check) == ("failed", "shape")
    assert f"shape {'x'.join(map(str, shape))}, but should have 1x3x6x6" in row.reason


def test_a_program_is_rebuilt_only_when_its_constants_change():
    count = types.SimpleNamespace(builds=0)

    def build(constants):
        count.builds += 1
        return lambda operands: constants["w"] * operands["x"]

    program, w = with_constants(["w"], build), np.array([2.0])
    assert [program({"x": np.array([x]), "w": w}) for x in (1.0, 3.0)] == [2, 6]
    assert count.builds == 1
    w[0] = 5  # The harness refills its buffers in place.
    assert program({"x": np.ones(1), "w": w}) == 5
