import dataclasses

import numpy as np
import pytest

from nvlibs_test.core.element_types import FLOAT
from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.pool.definition import definition
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.pool.reference import pool

X = Tensor.build((1, 1, 4), FLOAT)


def test_a_misspelt_mode_is_refused():
    with pytest.raises(InvalidProblem, match="there is no pooling mode avg; there are max, "):
        PoolProblem.build(X, [2], mode="avg")


def test_a_mode_that_the_references_do_not_know_is_not_computed_as_an_average():
    problem, x = dataclasses.replace(PoolProblem.build(X, [2]), mode="l2"), np.ones(X.shape)
    with pytest.raises(NotImplementedError, match="l2"):
        definition(problem, {"x": x})
    with pytest.raises(NotImplementedError, match="l2"):
        pool(problem, x)
