"""Copies that adapters make keep the case's layout, down to the strides of size-1 axes."""

import itertools

import numpy as np
import pytest

from nvlibs_test.core.emulation import flipped, padded
from nvlibs_test.core.tensor import packed_strides


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_copies_keep_the_layout(layout):
    for shape in itertools.product((1, 2), (1, 3), (1, 2), (2,)):
        memory = np.arange(np.prod(shape), dtype=np.int8)
        array = np.ndarray(shape, np.int8, memory, strides=packed_strides(shape, layout))
        turned, wider = flipped(array), padded(array, (1, 0), (0, 2))
        assert turned.strides == array.strides
        assert wider.strides == packed_strides(wider.shape, layout)
        assert np.array_equal(turned, array[:, :, ::-1, ::-1])
        assert np.array_equal(wider, np.pad(array, [(0, 0), (0, 0), (1, 0), (0, 2)]))
