"""A change of layout leaves every element as it is."""

from collections.abc import Mapping

import numpy as np

from nvlibs_test.core.arrays import Array
from nvlibs_test.ops.layout_copy.problem import LayoutCopyProblem


def definition(p: LayoutCopyProblem, arrays: Mapping[str, Array]) -> Array:
    return np.array(arrays["x"], np.float64)
