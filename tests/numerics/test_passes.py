import itertools

import numpy as np
import pytest

from nvlibs_test.numerics.passes import Block


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_blocks_pieces_cover_it_once_in_memory_order(order):
    values = np.arange(60.0).reshape(3, 4, 5).transpose(order)
    box = tuple(slice(start, start + size) for start, size in zip((1, 2, 3), values.shape))
    wanted, covered = np.zeros((2, 8, 8, 8))
    wanted[box] = values + 1
    pieces = list(Block(box, values, values + 1).pieces(11))
    for piece in pieces:
        covered[piece.box] += piece.magnitudes
    assert (covered == wanted).all()
    assert max(piece.values.size for piece in pieces) <= 11
    assert [value for piece in pieces for value in piece.values.ravel("K")] == list(range(60))
