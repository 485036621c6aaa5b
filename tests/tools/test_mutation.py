"""The mutation run's own logic, on a few mutants that are written out here."""

import shutil

import pytest

from tools.benchmarks.mutation import float_items
from tools.mutation.catching import first_catches, functions_reached
from tools.mutation.kernel import FUNCTIONS, SOURCE, function_bodies
from tools.mutation.mutants import Mutant, compile_first

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

HITS = (
    "near_pointwise.2d.hit",
    "near_3x3.2d.hit",
    "near_depthwise.2d.hit",
    "near_depthwise.2d.stride_w",
)


def mutant(old, new):
    (line,) = (number for number, text in enumerate(SOURCE, 1) if old in text)
    return Mutant(line, SOURCE[line - 1].replace(old, new))


@pytest.fixture(scope="module")
def hits():
    return [item for item in float_items("standard") if item.label.startswith(HITS)]


def test_the_kernel_passes_the_hits_and_they_reach_all_of_it(hits, tmp_path):
    assert set().union(*functions_reached(hits, tmp_path)) == set(FUNCTIONS)


def test_wrong_values_a_crash_and_a_hang_are_each_blamed_on_their_own_mutant(hits, tmp_path):
    wrong = mutant("l1 += left * a[4 * k + 1];", "l1 -= left * a[4 * k + 1];")
    crashes = mutant("long next = p->ws[0];", "long next = 1L << 40;")
    hangs = mutant("m0 < m; m0 += BLOCK_M", "m0 < m; m0 += 0")
    harmless = mutant("a < b ? a : b", "a <= b ? a : b")
    same_code, invalid = (
        mutant("long g = 0;\n", "long g = 1-1;\n"),
        mutant("line.x += 4;", "line.x +;"),
    )
    paths, passed_over = compile_first(
        [wrong, same_code, crashes, invalid, hangs, harmless], 9, tmp_path
    )
    assert passed_over == {"compile to the kernel's own code": 1, "do not compile": 1}
    assert function_bodies()[wrong.line] == "multiply_tile"
    catches = first_catches({m.name: path for m, path in paths.items()}, hits, lambda *_: True)
    checks = {name: catch.check for name, catch in catches.items()}
    assert checks == {wrong.name: "rounding", crashes.name: "crash", hangs.name: "timeout"}
