"""What failing items have in common is named only where it stands out."""

import functools
import random

import pytest

from nvlibs_test import Accepts
from nvlibs_test.cases.loader import load_text
from nvlibs_test.fitted.fitting import Fitter
from nvlibs_test.fitted.suite import suite_text
from nvlibs_test.reporting.common_traits import common_traits


@functools.cache
def problems():
    text = suite_text(Fitter(Accepts(features=["stride", "padding"]), lambda problem: True))
    return [item.problem for item in load_text(text).items]


def traits_when(fails):
    failing = [p for p in problems() if fails(p)]
    return common_traits(failing, [p for p in problems() if p not in failing])


@pytest.mark.parametrize(
    ("fails", "words"),
    [
        (lambda p: p.w.shape[0] % 16 == 15, ["filters % 16 = 15"]),
        (lambda p: p.y.shape[3] == 1, ["output width 1"]),
        (lambda p: p.stride[0] != p.stride[1], ["strides that differ between axes"]),
        (lambda p: p.x.shape[1] > 256, ["channels at least 257"]),
        (
            lambda p: p.w.shape[2:] == (1, 1) and p.x.shape[1] % 4 == 3,
            ["filter 1x1", "channels % 4 = 3"],
        ),
    ],
)
def test_the_condition_is_found(fails, words):
    text = traits_when(fails)
    assert all(word in text for word in words), text
    assert text.endswith("no item that passed")


def test_failures_that_fall_at_random_have_nothing_in_common():
    rng, some = random.Random(0), problems()[::4]
    for count in (2, 3, 5, 8, 30):
        failing = rng.sample(some, count)
        assert common_traits(failing, [p for p in some if p not in failing]) is None
