"""The decision table, which needs no device."""

import itertools

import pytest

from nvlibs_test.backends.opencl.tiles import TARGETS, default_tile, legal_tiles
from nvlibs_test.core.element_types import FLOAT, HALF, UINT8
from tests.support.opencl_problems import depthwise


@pytest.mark.parametrize(
    ("case", "g71", "g7x"),
    [
        ({}, (4, 2), (4, 2)),
        ({"taps": (3, 1)}, (4, 1), (4, 1)),
        ({"taps": (1, 8)}, (4, 2), (4, 2)),
        ({"taps": (1, 9)}, (4, 1), (4, 1)),
        ({"stride": (1, 2)}, (4, 1), (4, 1)),
        ({"dilation": (1, 2)}, (4, 1), (4, 1)),
        ({"stride": (2, 1), "dilation": (2, 1)}, (4, 2), (4, 2)),
        ({"multiplier": 3}, (1, 2), (1, 2)),
        ({"multiplier": 6}, (2, 2), (2, 2)),
        ({"x": (1, 3, 6, 11)}, (3, 2), (3, 2)),
        ({"x": (1, 2, 6, 3)}, (2, 1), (2, 1)),
        ({"dtype": HALF}, (8, 4), (4, 4)),
        ({"dtype": HALF, "x": (1, 17, 6, 11)}, (8, 4), (8, 4)),
        ({"dtype": HALF, "taps": (1, 1)}, (8, 1), (8, 1)),
        ({"dtype": HALF, "x": (1, 16, 6, 10)}, (8, 5), (4, 5)),
        ({"dtype": HALF, "x": (1, 16, 6, 12)}, (8, 4), (4, 4)),
        ({"dtype": HALF, "x": (1, 7, 6, 5)}, (4, 3), (4, 3)),
        ({"dtype": HALF, "multiplier": 8}, (4, 4), (4, 4)),
        ({"dtype": UINT8, "taps": (1, 9)}, (4, 2), (4, 2)),
        ({"dtype": UINT8, "stride": (1, 2)}, (4, 1), (4, 1)),
        ({"dtype": UINT8, "multiplier": 4}, (1, 1), (1, 1)),
    ],
)
def test_the_default_follows_the_table(case, g71, g7x):
    problem = depthwise(**{"x": (1, 16, 6, 11)} | case)
    assert [default_tile(problem, target) for target in TARGETS] == [g71, g7x]


def test_the_default_is_always_legal():
    for channels, width, dtype, multiplier, stride, target in itertools.product(
        range(1, 10), range(3, 11), (FLOAT, HALF, UINT8), (1, 2, 3, 4), (1, 2), TARGETS
    ):
        problem = depthwise((1, channels, 3, width), (3, 3), dtype, multiplier, stride=(1, stride))
        assert default_tile(problem, target) in legal_tiles(problem), problem.describe()


@pytest.mark.parametrize(
    ("case", "channels", "columns"),
    [
        ({"x": (1, 16, 3, 9)}, (1, 2, 3, 4, 8, 16), 5),
        ({"x": (1, 7, 3, 5)}, (1, 2, 3, 4), 3),
        ({"multiplier": 6, "stride": (1, 2)}, (1, 2, 3), 1),
    ],
)
def test_legal_tiles(case, channels, columns):
    expected = list(itertools.product(channels, range(1, columns + 1)))
    assert legal_tiles(depthwise(**case)) == expected
