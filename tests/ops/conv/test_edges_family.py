"""The corners are read back from the problems of `standard`, never from their labels."""

import itertools
import math
from collections import Counter

import pytest

from nvlibs_test.core.element_types import HALF
from nvlibs_test.ops.conv.families.edges import PARTS
from nvlibs_test.sampling.axes import unused_inputs
from tests.support.running import run_pytest
from tools.faults.planting import cheapest_first


def _on_an_axis(holds):
    return lambda p: any(map(holds, p.axes))


def _past_a_vector(size):
    return size > 8 and size % 8 == 1


CORNERS = {
    "one input": _on_an_axis(lambda a: a.size == 1),
    "one output wide": lambda p: p.axes[-1].outputs == 1,
    "one output high": lambda p: len(p.axes) > 1 and p.axes[-2].outputs == 1,
    "a window in the padding": _on_an_axis(lambda a: max(a.before, a.after) >= a.reach),
    "a tap in the padding": _on_an_axis(lambda a: (a.outputs - 1) * a.stride < a.before),
    "a negative pad": _on_an_axis(lambda a: min(a.before, a.after) < 0),
    "uneven pads": _on_an_axis(lambda a: a.before != a.after),
    "SAME": lambda p: p.padding == "SAME",
    "dilated": _on_an_axis(lambda a: a.reach > a.taps),
    "a stride past the filter": _on_an_axis(lambda a: a.stride > a.reach),
    "unused input": _on_an_axis(lambda a: unused_inputs(a) > 0),
    "a filter past the image": _on_an_axis(lambda a: a.reach > a.size),
    "a wide filter": _on_an_axis(lambda a: a.taps >= 8),
    "batch 1": lambda p: p.x.shape[0] == 1,
    "a channel past a vector": lambda p: _past_a_vector(p.x.shape[1]),
    "a filter past a vector": lambda p: _past_a_vector(p.w.shape[0]),
}
# Pads cannot both follow the rule and be these.
CONTRADICTIONS = {("a window in the padding", "SAME"), ("a negative pad", "SAME")}


def _layout(p):
    if any(t.span > t.size for t in (p.x, p.y)):
        return "gapped"
    layouts = {t.layout for t in (p.x, p.w, p.y)}
    return layouts.pop() if len(layouts) == 1 else "mixed"


TRAITS = {
    "type": (lambda p: (p.x.dtype, p.compute_dtype == HALF), 5),
    "layout": (_layout, 4),
    "rank": (lambda p: len(p.axes), 3),
    "grouping": (lambda p: (p.groups > 1, p.w.shape[1] > 1), 4),
    "mode": (lambda p: p.flip, 2),
    "blend": (lambda p: (p.alpha == 1, p.beta == 0), 4),
}


@pytest.fixture(scope="module")
def items():
    parts = tuple(f"{name}." for name in PARTS)
    return [item for item in cheapest_first("standard") if item.label.startswith(parts)]


@pytest.fixture(scope="module")
def problems(items):
    return [item.problem for item in items if item.problem.direction == "fwd"]


def test_every_case_runs_in_every_direction(items):
    assert set(Counter(item.label for item in items).values()) == {3}


def test_square_filters_reach_31_over_images_of_their_size(problems):
    square = [p for p in problems if len(p.axes) == 2 and min(p.w.shape[2:]) >= 17]
    assert {p.w.shape[2] for p in square if p.x.shape[2:] == p.w.shape[2:]} >= {17, 24, 31}


def test_every_pair_of_corners_meets(problems):
    met = set()
    for p in problems:
        met.update(itertools.combinations([name for name, f in CORNERS.items() if f(p)], 2))
    assert set(itertools.combinations(CORNERS, 2)) - met == CONTRADICTIONS


@pytest.mark.parametrize("corner", CORNERS)
def test_every_corner_meets_every_trait(problems, corner):
    having = [p for p in problems if CORNERS[corner](p)]
    counts = {name: len(set(map(read, having))) for name, (read, _) in TRAITS.items()}
    expected = {name: count for name, (_, count) in TRAITS.items()}
    fewer = {"one output high": {"rank": 2}, "a channel past a vector": {"grouping": 3}}
    assert counts == expected | fewer.get(corner, {})


def test_every_triple_of_traits_meets(problems):
    for group in itertools.combinations(TRAITS.values(), 3):
        seen = {tuple(read(p) for read, _ in group) for p in problems}
        assert len(seen) == math.prod(count for _, count in group)


@pytest.mark.needs("torch")
@pytest.mark.parametrize(
    ("known", "part"), [("one_column_output", "column"), ("one_column_bfloat16", "narrow")]
)
def test_standard_fails_on_torch_wherever_the_known_fault_shows(known, part, tmp_path):
    def failed(*arguments):
        run = run_pytest(tmp_path, "--nv_backend=torch", *arguments)
        assert run.status in (0, 1), run.output
        return run.status == 1

    if not failed("--nv_suite=regressions", f"--gtest_filter=*/{known}/*/fwd"):
        pytest.skip("torch is right on this CPU")
    assert failed("--nv_suite=standard", f"--gtest_filter=*/{part}.*/fwd")
