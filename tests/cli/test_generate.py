import shlex

import pytest

from nvlibs_test.cases.loader import load_file, load_text
from nvlibs_test.cases.suites import generated_suites
from tests.support.running import ROOT, run_command, run_python


def test_the_committed_suites_are_what_the_recipes_write(tmp_path):
    run = run_python(ROOT, "-m", "tools.write_suites", tmp_path)
    assert run.status == 0, run.output
    stale = [
        name
        for name in (f"{suite}.textproto" for suite in generated_suites())
        if (tmp_path / name).read_text() != (ROOT / "tests_data" / name).read_text()
    ]
    assert not stale, "run `make suites`"


@pytest.mark.parametrize("suite", [name for name in generated_suites() if name != "full"])
def test_a_suite_loads_with_no_warning_and_no_label_twice(suite):
    loaded = load_file(ROOT / "tests_data" / f"{suite}.textproto")
    assert loaded.items and not loaded.warnings
    assert [item.id for item in loaded.items if "#" in item.id] == []


def test_a_file_starts_with_the_command_that_writes_it_and_the_seed_counts(tmp_path):
    def written(*arguments):
        assert run_command(tmp_path, *arguments, "--output=new/cases.textproto").status == 0
        return (tmp_path / "new" / "cases.textproto").read_text()

    first = written("generate", "edges", "--part=far", "--seed=7")
    assert written(*shlex.split(first.splitlines()[0])[2:]) == first
    other = written("generate", "edges", "--part=far", "--seed=8")
    assert other.splitlines()[1:] != first.splitlines()[1:]


def test_the_budget_holds_and_what_it_leaves_out_is_counted(tmp_path):
    limits = ("--max_multiply_adds=1e6", "--max_bytes=20000")
    run = run_command(tmp_path, "generate", "cutlass", *limits, "--output=a.textproto")
    problems = [item.problem for item in load_text((tmp_path / "a.textproto").read_text()).items]
    assert max(p.multiply_adds for p in problems) <= 1e6
    assert max(p.x.nbytes + p.w.nbytes + p.y.nbytes for p in problems) <= 20000
    cases = len(problems) // 12
    assert run.output == f"{cases} cases; {101 - cases} more are over the budget\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("edge", "did you mean edges?"),
        ("edges --part=corner", "did you mean corners?"),
        ("pairs --max_bytes=0", "0 is not a positive whole number"),
        ("pairs --max_bytes=inf", "inf is not a positive whole number"),
        ("pairs --max_bytes=1", "no case of pairs is left; raise"),
        ("pairs --minimum_channel_size=8", "for the cutlass family only"),
        ("cutlass --part=rigorous --minimum_channel_size=64", "prunes them all"),
        ("models --output=.", "it is a folder"),
    ],
)
def test_bad_input_is_explained(tmp_path, arguments, message):
    run = run_command(tmp_path, "generate", *arguments.split())
    assert run.status == 4 and message in run.output and "Traceback" not in run.output
