"""The notes on rules that ONNX does not settle, and what they say of ONNX."""

import numpy as np
import pytest

from nvlibs_test.core.backend import Backend
from nvlibs_test.core.element_types import FLOAT
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.pool.conventions import convention_notes
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.pool.reference import pool
from tests.support.running import check

X = Tensor.build((1, 1, 6), FLOAT)
CEIL = {"window": [3], "stride": [2], "pad": [1], "ceil_mode": True, "mode": "avg_include_pad"}
SAME = {"window": [1], "stride": [3], "padding": "SAME"}


@pytest.mark.parametrize(
    ("geometry", "check", "subject"),
    [
        (CEIL, "rounding", "ceil mode"),
        (SAME, "rounding", "SAME"),
        (SAME | {"padding": "SAME_LOWER"}, "error", "SAME"),
    ],
)
def test_a_failure_that_another_reading_explains_has_a_note(geometry, check, subject):
    (note,) = convention_notes(PoolProblem.build(X, **geometry), check)
    assert note.startswith("ONNX does not settle") and subject in note


@pytest.mark.parametrize(
    ("geometry", "check"),
    [
        (CEIL, "error"),
        (CEIL | {"mode": "avg_exclude_pad"}, "rounding"),
        (CEIL | {"window": [2]}, "rounding"),
        (SAME, "crash"),
        (SAME | {"stride": [5]}, "rounding"),
        (SAME | {"padding": "VALID"}, "rounding"),
    ],
)
def test_any_other_failure_has_none(geometry, check):
    assert convention_notes(PoolProblem.build(X, **geometry), check) == []


@pytest.mark.needs("onnx")
@pytest.mark.parametrize(
    ("geometry", "ours", "theirs"), [(CEIL, [1, 3, 5, 3], [1, 3, 5, 2]), (SAME, [1, 4], [2, 5])]
)
def test_onnxs_reference_evaluator_takes_the_other_reading(geometry, ours, theirs):
    from onnx.reference import ReferenceEvaluator

    from nvlibs_test.backends.onnx_model import to_model

    problem, x = PoolProblem.build(X, **geometry), np.arange(1, 7, dtype=FLOAT).reshape(X.shape)
    (y,) = ReferenceEvaluator(to_model(problem)).run(None, {"x": x})
    assert pool(problem, x).ravel().tolist() == pytest.approx(ours)
    assert y.ravel().tolist() == pytest.approx(theirs)


def test_the_failing_row_carries_the_note():
    class Ones(Backend):
        operations = ("pool",)

        def run(self, call, algorithm):
            call.y[...] = 1

    (row,) = check(Ones(), PoolProblem.build(X, **CEIL))
    assert row.outcome == "failed" and "note: ONNX does not settle" in row.details
