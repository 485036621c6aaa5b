import json
from pathlib import Path

import numpy as np
import pytest

from nvlibs_test.cases.loader import load_text
from nvlibs_test.checks.call_buffers import CallBuffers
from nvlibs_test.checks.memory import HOST
from nvlibs_test.cli.main import parse
from nvlibs_test.core.backend import Algorithm
from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.row import Row
from nvlibs_test.core.settings import Settings
from nvlibs_test.numerics.passes import Criteria
from nvlibs_test.ops.registry import operation_of
from nvlibs_test.search.client import Failure, SearchClient
from nvlibs_test.search.scripts import writing
from nvlibs_test.search.scripts.expectation import expectation
from nvlibs_test.search.scripts.recording import CannotScript
from nvlibs_test.search.scripts.running import Run
from nvlibs_test.search.scripts.tracing import Trace, Traced
from tests.support import search_kernels
from tests.support.running import ROOT, case, items, run_python

CONV = "input { dimension: [1, 64, 8] } filter { dimension: [4, 64, 3] } all_algos: CONVOLUTION_FWD"
FORWARD = {"conv fwd", "conv bwd_data", "fused_conv fwd", "quantized_conv fwd", "pool fwd"}
INDICES = {"pool_indices fwd", "indices"}
GRADIENTS = {"conv bwd_filter", "pool bwd", "bias_gradient bwd_bias"}


@pytest.mark.parametrize(
    ("backend", "calls"),
    [
        pytest.param("torch", FORWARD | GRADIENTS | INDICES, marks=pytest.mark.needs("torch")),
        pytest.param("jax", FORWARD | GRADIENTS, marks=pytest.mark.needs("jax")),
        pytest.param(
            "onnxruntime", FORWARD | INDICES, marks=pytest.mark.needs("onnxruntime", "onnx")
        ),
        pytest.param("openvino", FORWARD | INDICES, marks=pytest.mark.needs("openvino", "onnx")),
    ],
)
def test_each_operations_script_passes_a_right_result_and_fails_a_wrong_one(backend, calls):
    run = run_python(ROOT, "-m", "tests.support.scripts", backend)  # Some libraries clash.
    assert run.status == 0, run.output
    assert set(run.output.splitlines()) >= {*calls, "adaptive_pool fwd"}


def test_an_array_that_the_adapter_changed_is_not_taken_for_the_librarys():
    trace = Trace(lambda value: None)
    library = Traced(trace, np, "library")
    kept, changed = library.ones(2), library.ones(3)
    changed += 1
    assert [array is kept for _, array in trace.untouched_arrays()] == [True]


def judged(item, name):
    criteria = Criteria.of(item, Algorithm("default"))
    one = next(
        p for p in operation_of(item.problem).passes(item.problem, criteria) if p.name == name
    )
    return CallBuffers(one, 0, HOST, HOST, reused=True).expected, one.bound


@pytest.mark.parametrize(("more", "name"), [("", "rounding"), ("activation: SIGMOID", "exact")])
def test_the_allowed_error_is_the_bounds_own(more, name):
    (item,) = items(f"{CONV} {more}")
    expected, bound = judged(item, name)
    wanted = expectation(expected, bound, np.zeros(item.problem.result.shape))
    assert wanted.any_wrong and wanted.is_fixed.all()
    for share, meets in ((0.99, True), (-0.99, True), (1.01, False), (-1.01, False)):
        result = wanted.values + share * wanted.allowed
        ((_, _, distances),) = expected.compared(result, bound)
        assert ((distances <= bound.tolerance) == meets).all()


def test_a_script_never_asks_for_one_of_several_right_results():
    (item,) = load_text(
        "pooling_test { values_lower_bound: 1 values_upper_bound: 1 reference {"
        " input { dimension: [1, 1, 4] } direction: POOLING_BWD"
        " pooling { mode: POOLING_MAX window: 3 stride: 3 } } }"
    ).items
    expected, bound = judged(item, "rounding")
    wanted = expectation(expected, bound, np.array([[[0, 1, 0, 5.0]]]))
    assert wanted.any_wrong
    for right in np.eye(4)[:3]:  # Any of the three tied maxima may take the gradient.
        assert (abs(right - wanted.values) <= wanted.allowed)[wanted.is_fixed].all()


def shrink(*flags):
    arguments = parse(["nvlibs-test", "shrink", *map(str, flags)])
    return arguments.main(arguments)


def report(folder, backend, config=CONV, **facts):
    row = {"id": "a/b/fwd", "algo": "plain", "outcome": "failed", "case": case(config)}
    others = [{"id": "a/c/fwd", "algo": "plain", "outcome": name} for name in ("passed", "known")]
    data = {"format_version": 1, "environment": {"backend": backend, **facts}}
    (folder / "report.json").write_text(json.dumps({**data, "results": [*others, row]}))
    return folder / "report.json"


@pytest.mark.needs("onnxruntime", "onnx")
def test_a_report_becomes_a_script_that_fails(tmp_path, capsys):
    """No float kernel meets a tolerance of 0."""
    source = report(
        tmp_path, "onnxruntime", CONV + " tolerance: 0", seed=7, options={"threads": "2"}
    )
    assert shrink(source, f"--script={tmp_path}/bug.py") == 0
    printed = capsys.readouterr()
    assert "seed 7" in printed.out and "From a/b/fwd" in printed.out
    assert "bug.py fails too:\nwrong: 1 of 1 elements\nelement 0 found " in printed.err
    script = (tmp_path / "bug.py").read_text()
    assert "intra_op_num_threads = 2" in script and "ORT_DISABLE_ALL" in script


def test_a_known_failure_is_shrunk_only_by_name(tmp_path, capsys):
    backend = f"{search_kernels.__file__}:always"
    data = json.loads((source := report(tmp_path, backend)).read_text())
    source.write_text(json.dumps(data | {"results": [data["results"][-1] | {"outcome": "known"}]}))
    flags = (source, f"--backend={backend}", "--in_process")
    assert shrink(*flags) == 5
    assert "no new failure; for a known one, give --gtest_filter=a/b/fwd" in capsys.readouterr().err
    assert shrink(*flags, "--gtest_filter=a/b/fwd") == 0
    assert shrink(*flags, "--gtest_filter=other") == 5
    assert "no item matches --gtest_filter" in capsys.readouterr().err


def test_a_folder_of_shards_is_one_report(tmp_path, capsys):
    backend = f"{search_kernels.__file__}:always"
    data = json.loads(report(tmp_path, backend).read_text())
    (folder := tmp_path / "shards").mkdir()
    for index, rows in enumerate((data["results"][:-1], data["results"][-1:])):
        shard = {"shard": {"index": index, "total": 2, "digest": "d"}, "results": rows}
        (folder / f"{index}.json").write_text(json.dumps(data | shard))
    flags = (f"--backend={backend}", "--in_process")
    assert shrink(folder, *flags) == 0
    assert "From a/b/fwd" in capsys.readouterr().out
    with pytest.raises(BadInput, match="cannot write"):
        shrink(folder, *flags, f"--output={folder}/1.json")
    with pytest.raises(BadInput, match="the reports of 2 runs"):
        shrink(tmp_path, *flags)


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"backend": "theirs.py:kernel"}, "pass that as --backend"),
        ({"backend": "cudnn", "options": {"library": "/tmp/theirs.so"}}, "pass that as --option"),
        ({"backend": "numpy", "seed": "one"}, "seed must be a whole number"),
    ],
)
def test_a_report_chooses_no_code_to_run(tmp_path, facts, words):
    with pytest.raises(BadInput, match=words):
        shrink(report(tmp_path, **facts))


@pytest.mark.parametrize(
    ("outcome", "words"),
    [
        (writing.Script("pass\n", False, "all well"), "does NOT fail in the same way:\nall well"),
        (CannotScript("no way"), "was not written: no way"),
    ],
)
def test_the_command_fails_if_its_script_shows_nothing(
    tmp_path, monkeypatch, capsys, outcome, words
):
    def script_for(failure, client):
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    backend = f"{search_kernels.__file__}:always"
    monkeypatch.setattr(writing, "BACKENDS", (backend,))
    monkeypatch.setattr(writing, "script_for", script_for)
    flags = (f"--backend={backend}", "--in_process", f"--script={tmp_path}/bug.py")
    assert shrink(report(tmp_path, backend), *flags) == 1
    assert words in capsys.readouterr().err
    assert Path(tmp_path, "bug.py").exists() == isinstance(outcome, writing.Script)


def failure(check):
    (item,) = items(CONV)
    return Failure(item, Row.of(item, "default", "failed", check=check))


def test_a_check_that_no_script_makes_is_refused():
    with (
        SearchClient(Settings(backend="numpy", in_process=True)) as client,
        pytest.raises(CannotScript, match="not the check 'stray write'"),
    ):
        writing.script_for(failure("stray_write"), client)


@pytest.mark.parametrize(
    ("check", "error", "run", "alike"),
    [
        ("exact", "", Run(2, ""), True),
        ("exact", "", Run(1, "NameError"), False),
        (
            "error",
            "could not create 2 primitives",
            Run(1, "Error: could not create 3 primitives"),
            True,
        ),
        ("error", "could not create a primitive", Run(1, "NameError: name 'x'"), False),
        ("crash", "", Run(-11, ""), True),
        ("crash", "", Run(None, ""), False),
        ("timeout", "", Run(None, ""), True),
        ("timeout", "", Run(0, ""), False),
    ],
)
def test_a_script_must_fail_as_its_case_did(check, error, run, alike):
    assert writing.fails_alike(run, failure(check), error) == alike
