"""A fast path's terms are read back from the problems of `standard`, never from their labels."""

import itertools

import pytest

from nvlibs_test.cases.generation import generate
from nvlibs_test.core.element_types import FLOAT
from nvlibs_test.core.tensor import packed_strides
from tests.support.suites import suite_problems

PATHS = {"pointwise": (1, 0, False), "3x3": (3, 1, False), "depthwise": (3, 1, True)}


def broken_terms(p, layout, taps, pad, depthwise):
    wanted = {"taps": taps, "stride": 1, "dilation": 1, "before": pad, "after": pad}
    terms = {
        (name, number): getattr(axis, name) == value
        for number, axis in enumerate(p.axes)
        for name, value in wanted.items()
    }
    terms |= {n: t.strides == packed_strides(t.shape, layout) for n, t in p.tensors.items()}
    terms |= {"alpha": p.alpha == 1, "beta": p.beta == 0, "flip": not p.flip}
    terms["grouping"] = p.groups == p.x.shape[1] == p.y.shape[1] if depthwise else p.groups == 1
    terms["vectors"] = p.x.shape[1] % 16 == p.y.shape[1] % 16 == 0
    return [name for name, holds in terms.items() if not holds]


@pytest.fixture(scope="module")
def floats():
    return [p for p in suite_problems("conv") if p.x.dtype == p.w.dtype == p.y.dtype == FLOAT]


@pytest.mark.parametrize(("path", "layout"), list(itertools.product(PATHS, ("NCHW", "NHWC"))))
def test_each_term_of_a_path_is_the_only_one_broken_in_each_direction(floats, path, layout):
    met = {
        (len(p.axes), p.direction, *broken)
        for p in floats
        if len(broken := broken_terms(p, layout, *PATHS[path])) <= 1
    }
    on_an_axis = ["taps", "stride", "before", "after"]
    whole = ["alpha", "beta", "grouping", "vectors"]
    if (path, layout) not in (("3x3", "NHWC"), ("depthwise", "NCHW")):
        whole += ["x", "w", "y"]
    if path != "pointwise":  # One tap is the same dilated or flipped.
        on_an_axis.append("dilation")
        whole.append("flip")
    wanted = [(1,), (2,), (3,), *((2, term) for term in whole)]
    wanted += [(2, (term, axis)) for term in on_an_axis for axis in (0, 1)]
    if (path, layout) != ("depthwise", "NCHW"):
        wanted += [(3, (term, 0)) for term in on_an_axis]
    directions = ("fwd", "bwd_data", "bwd_filter")
    assert {(rank, d, *term) for rank, *term in wanted for d in directions} - met == set()


def test_each_outer_stride_is_the_only_one_that_breaks_alignment(floats):
    alone = set()
    for p in floats:
        if len(p.axes) == 2 and p.x.strides[1] == p.y.strides[1] == 1 and p.w.shape[1] == 16:
            odd = [(n, a) for n in "xy" for a in (0, 2, 3) if getattr(p, n).strides[a] % 4]
            if len(odd) == 1:
                alone.update(odd)
    assert alone == set(itertools.product("xy", (0, 2, 3)))


def test_the_rest_is_within_the_budget():
    rest = generate("near_misses", ["near_rest"])
    assert rest.cases > 1000 and rest.over_budget == 0
