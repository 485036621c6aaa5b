"""A config's `twin` and `repeat`, from the text to the row and to `shrink`."""

import dataclasses
import itertools

import pytest

from nvlibs_test import Algorithm, Backend, Unsupported
from nvlibs_test.cases.benchmarks import load_benchmark_text
from nvlibs_test.cases.loader import load_file, load_text
from nvlibs_test.cases.writer import case_text
from nvlibs_test.core.errors import BadInput
from nvlibs_test.sampling.state import RACE_CALLS
from tests.support import stateful_kernels
from tests.support.running import ROOT, case, check, items, run_command, run_pytest
from tools.faults.conv import honest
from tools.faults.planting import cheapest_first

ENV = {"PYTHONPATH": str(ROOT)}  # The kernels import `tools`.

SHAPES = "input { dimension: [1, 2, 11] } filter { dimension: [2, 2, 3] }"
PLAIN = f"{SHAPES} convolution {{ filter_stride: 3 }}"
DILATED = f"{SHAPES} convolution {{ filter_stride: 3 dilation: 2 }}"
PAIR = f"{PLAIN} all_algos: CONVOLUTION_FWD twin {{ {DILATED} }}"
PARAMETERS = {
    *("direction", "x", "w", "y", "pad_before", "pad_after", "padding", "stride", "dilation"),
    *("groups", "flip", "alpha", "beta", "compute_dtype", "math_type", "output_padding"),
    *("mode", "window", "ceil_mode"),
}


class Recorder(Backend):
    """Algorithm `b` does not take a dilation."""

    def __init__(self):
        self.events = []

    def algorithms(self, problem):
        self.events.append(("list", *problem.dilation))
        refusal = "dilated" if problem.dilation != (1,) else None
        return [Algorithm("a"), Algorithm("b", refusal=refusal), Algorithm("c")]

    def run(self, call, algorithm):
        self.events.append((algorithm.name, *call.dilation))
        honest(call)


def test_each_algorithm_runs_the_twin_just_before_the_item():
    rows = check(backend := Recorder(), *items(PAIR))
    assert [(row.algo, row.outcome) for row in rows] == [(name, "passed") for name in "abc"]
    order = [event for event, _ in itertools.groupby(backend.events)]
    assert order == [("list", 2), ("list", 1), ("a", 2), ("a", 1), ("b", 1), ("c", 2), ("c", 1)]


def test_a_wrong_twin_fails_the_row_and_a_refused_one_does_not():
    def refuses(call):
        if call.dilation != (1,):
            raise Unsupported("dilated")
        honest(call)

    (row,) = check(stateful_kernels.wrong_when_dilated, *items(PAIR))
    assert row.outcome == "failed" and row.reason.startswith("in its twin: ")
    assert [row.outcome for row in check(refuses, *items(PAIR))] == ["passed"]


def test_a_twin_follows_the_direction_unless_it_states_one():
    following = items(f"{PLAIN} twin {{ {DILATED} }}")
    assert [i.twin.direction for i in following] == ["fwd", "bwd_data", "bwd_filter"]
    stating = items(f"{PLAIN} twin {{ {PLAIN} all_algos: CONVOLUTION_BWD_DATA }}")
    assert [i.twin.direction for i in stating] == ["bwd_data"] * 3


def test_repeat_counts_the_calls_of_each_pass():
    backend = Recorder()
    check(backend, *items(f"{PLAIN} all_algos: CONVOLUTION_FWD repeat: 7"), algos=("a",))
    assert backend.events.count(("a", 1)) >= 14
    assert 1 - (49 / 50) ** (2 * RACE_CALLS) > 0.99


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("repeat: 0", ":2: .*repeat must be from 1 to 100,000"),
        ("twin { convolution { dilation: 2 } }", ":2: .*inherits nothing: the input has no dim"),
        (f"twin {{ {PLAIN}\n repeat: 2 }}", ":3: .*a twin cannot state repeat"),
        (f"twin {{ {PLAIN} twin {{ {PLAIN} }} }}", ":2: .*a twin cannot state twin"),
        (f"all_algos: CONVOLUTION_BWD_BIAS twin {{ {PLAIN} }}", ":2: .*the twin has no bwd_bias"),
    ],
)
def test_bad_input_names_its_line(fields, message):
    with pytest.raises(BadInput, match=message):
        items(f"{PLAIN}\n{fields}")


def test_a_benchmark_takes_neither():
    for name, field in (("repeat", "repeat: 2"), ("twin", f"twin {{ {PLAIN} }}")):
        with pytest.raises(BadInput, match=f"{name} is for tests only"):
            load_benchmark_text(f"convolution_benchmark {{ {PLAIN} {field} }}")


def test_the_shipped_items_survive_their_text():
    shipped = [item for item in cheapest_first("standard") if item.twin or item.repeat]
    assert 100 < len(shipped) <= 150
    for item in shipped:
        (again,) = load_text(case_text(item)).items
        assert (again.problem, again.twin, again.repeat) == (item.problem, item.twin, item.repeat)


@pytest.mark.parametrize("operation", ["conv", "pool"])
def test_every_parameter_has_a_twin_that_differs_in_it_alone(operation):
    pairs = [(i.problem, i.twin) for i in cheapest_first("standard") if i.twin]
    pairs = [pair for pair in pairs if pair[0].operation == operation]
    names = {field.name for field in dataclasses.fields(pairs[0][0])}
    differences = [{n for n in names if getattr(a, n) != getattr(b, n)} for a, b in pairs]
    alone = {name for differing in differences if len(differing) == 1 for name in differing}
    # These cannot change without the filter's shape, the output's shape or the pads.
    tied = {"groups": {"w"}, "pad_after": {"y"}, "ceil_mode": {"y"}, "output_padding": {"y"}}
    tied["padding"] = {"pad_before", "pad_after"}
    if operation == "pool":  # Its two directions are separate calls in every library.
        names.remove("direction")
    for name in (names & PARAMETERS) - alone:
        assert {name, *tied[name]} in differences


def test_a_kept_plan_fails_the_only_item_of_a_run_and_shrink_keeps_the_pair(tmp_path):
    (tmp_path / "a.textproto").write_text(case(PAIR))
    backend = f"{stateful_kernels.__file__}:forgets_dilation"
    run = run_pytest(
        tmp_path, "--proto_path=a.textproto", f"--nv_backend={backend}", "--nv_in_process", env=ENV
    )
    assert run.status == 1 and "just after its twin: " in run.output

    shrunk = _shrunk(tmp_path, backend)
    assert shrunk.twin == items(PAIR)[0].twin
    assert "keeps something between calls" in (tmp_path / "b.textproto").read_text()


def test_shrink_drops_a_pair_of_which_one_fails_alone(tmp_path):
    (tmp_path / "a.textproto").write_text(case(PAIR))
    shrunk = _shrunk(tmp_path, f"{stateful_kernels.__file__}:wrong_when_dilated")
    assert (shrunk.twin, shrunk.problem.dilation, shrunk.problem.x.size) == (None, (2,), 1)


def _shrunk(folder, backend):
    arguments = ("shrink", "a.textproto", f"--backend={backend}", "--output=b.textproto")
    run = run_command(folder, *arguments, env=ENV)
    assert run.status == 0, run.output
    (item,) = load_file(folder / "b.textproto").items
    return item
