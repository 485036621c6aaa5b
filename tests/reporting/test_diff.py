"""`nvlibs-test diff`, on reports and on benchmark results."""

import json
import random
from pathlib import Path

import pytest

from nvlibs_test.backends.cudnn.planning import Config
from nvlibs_test.core.errors import BadInput
from nvlibs_test.reporting.bench_diff import Times, compare_times
from nvlibs_test.reporting.diff import compare_reports
from nvlibs_test.reporting.engines import without_knobs
from tests.support.faulty_kernels import honest
from tests.support.project import SHAPES, conv
from tests.support.rows import mismatch, report, row, run_diff

FIXTURE = Path(__file__).parent / "fixtures/report_v1.json"
PASS, WRONG, REFUSED = row("x"), row("x", "rounding"), row("x", "unsupported", "*")
KNOWN = WRONG | {"outcome": "known"}
SLIGHT, GRAVE = (mismatch("x", *how, outcome="known") for how in ((1, 1e-4), (1000, 0.7)))
ERRATIC = {
    "known": {"state": "expected", "reason": "r", "kind": ["*"], "entry": "k:1", "erratic": True}
}
RAISES = row("x", "error", error_type="RuntimeError")


def kinds(changes):
    return {kind: len(found) for kind, found in changes.found.items()}


@pytest.mark.parametrize(
    ("old", "new", "found", "regressed"),
    [
        ([PASS], [PASS], {}, False),
        ([PASS], [WRONG], {"failure": 1}, True),
        ([], [WRONG], {"failure": 1}, True),
        ([REFUSED], [WRONG], {"failure": 1}, True),
        ([PASS], [row("x", "error", "*")], {"failure": 1}, True),
        ([PASS], [PASS, row("x", "crash", "*")], {"failure": 1}, True),
        ([PASS], [KNOWN], {"known": 1}, False),
        ([KNOWN], [WRONG], {}, False),
        ([KNOWN], [KNOWN | {"check": "crash"}], {"known": 1}, False),
        ([WRONG], [row("x", "crash")], {"changed": 1}, True),
        ([SLIGHT], [GRAVE], {"worse": 1}, True),
        ([SLIGHT], [GRAVE | {"check": "unwritten"}], {"worse": 1}, True),
        ([GRAVE], [SLIGHT], {}, False),
        ([SLIGHT], [GRAVE | ERRATIC], {}, False),
        ([SLIGHT], [mismatch("x", 1, 1e-4, exact=900)], {"worse": 1}, True),
        # An older report has no `wrong`, and its run ended at the first mismatch.
        ([SLIGHT | {"wrong": None}], [GRAVE | {"wrong": None}], {"worse": 1}, True),
        ([SLIGHT | {"wrong": None}], [mismatch("x", 1, 1e-4, exact=900)], {}, False),
        ([RAISES], [RAISES | {"error_type": "TypeError"}], {"changed": 1}, True),
        ([row("x", "error")], [RAISES], {}, False),
        ([PASS | {"case_hash": "1"}], [PASS | {"case_hash": "2"}], {"case": 1}, True),
        ([WRONG | {"case_hash": "1"}], [PASS | {"case_hash": "2"}], {"case": 1}, True),
        (
            [WRONG | {"case_hash": "1"}],
            [WRONG | {"case_hash": "2"}],
            {"case": 1, "failure": 1},
            True,
        ),
        ([REFUSED | {"case_hash": "1"}], [PASS | {"case_hash": "2"}], {"added": 1}, False),
        ([PASS], [PASS | {"case_hash": "2"}], {}, False),
        ([PASS], [PASS | {"dtype": "float16"}], {"case": 1}, True),
        ([WRONG | {"case": "old"}], [PASS | {"case_hash": "2"}], {"case": 1}, True),
        ([KNOWN], [PASS], {"fixed": 1}, False),
        ([row("x", "error", "*")], [PASS], {"fixed": 1}, False),
        ([PASS, row("x", "crash", "*")], [PASS], {"fixed": 1}, False),
        ([PASS], [REFUSED], {"unsupported": 1}, True),
        ([PASS], [row("x", "unsupported", "b")], {"unsupported": 1}, True),
        ([PASS], [REFUSED | {"outcome": "disabled"}], {"unsupported": 1}, True),
        ([PASS], [], {"vanished": 1}, True),
        ([PASS, row("x", algo="b")], [PASS], {"algorithm": 1}, True),
        ([REFUSED], [], {}, False),
        ([REFUSED], [PASS], {"added": 1}, False),
        ([PASS], [PASS | {"distance": 3e-7}], {}, False),
        ([PASS | {"distance": 0}], [PASS], {}, False),
        ([PASS], [PASS | {"distance": 4e-6}], {"growth": 1}, False),
        ([PASS], [PASS | {"distance": 1e-4, "tolerance": 1e-2}], {"growth": 1}, False),
    ],
)
def test_each_change_of_a_row(old, new, found, regressed):
    changes = compare_reports(report(*old), report(*new))
    assert (kinds(changes), changes.regressed) == (found, regressed)


def configs(text, **fields):
    """Rows of one item from words such as `eng1_k2=4` or, for a failure, `eng1_k2=4:crash`."""
    words = (word.partition(":") for word in text.split())
    return [row("x", check or None, algo, **fields) for algo, _, check in words]


@pytest.mark.parametrize(
    ("old", "new", "found", "regressed"),
    [
        ("eng1 eng1_k2=4_k3=1", "eng1 eng1_k2=-1", {}, False),
        ("eng1_k2=4", "eng1_k2=5", {}, False),
        ("eng1 eng1_k2=4", "eng1", {}, False),
        ("eng1 eng1_k2=4", "eng1 eng1_k2=5:exact", {"failure": 1}, True),
        ("eng1 eng1_k2=4", "eng1 eng1_k2=4:exact", {"failure": 1}, True),
        ("eng1_k2=4", "eng1_k2=5:crash", {"failure": 1}, True),
        # A failure under another name is not excused, and one that no longer runs is not fixed.
        ("eng1 eng1_k2=4:exact", "eng1 eng1_k2=5:exact", {"untried": 1, "failure": 1}, True),
        ("eng1:exact eng1_k2=4", "eng1:exact eng1_k2=4:exact", {"failure": 1}, True),
        ("eng1 eng1_k2=4:exact", "eng1 eng1_k2=5", {"untried": 1}, False),
        ("eng1_k2=4:exact", "eng1_k2=5", {"untried": 1, "added": 1}, False),
        ("eng1 eng12 eng12_k2=4", "eng1 eng1_k2=4", {"algorithm": 1}, True),
        ("eng1", "eng1 eng12", {"added": 1}, False),
        ("eng1 eng1_k2=4 eng2", "*:unsupported", {"unsupported": 2}, True),
        ("eng1 eng1_k2=4", "eng1_k2=5:unsupported", {"unsupported": 1}, True),
        ("eng1 eng1_k2=4", "eng1 eng1_k2=4:unsupported", {"unsupported": 1}, True),
        ("eng1 eng1_k2=4", "", {"vanished": 1}, True),
        ("eng1 eng1_k2=4", "*:crash", {"failure": 2}, True),
        ("eng1 eng1_k2=4", "eng1 *:crash", {"failure": 1}, True),
        ("eng1_k2=4", "eng2_k2=4", {"switched": 1}, False),
        ("eng1_k2=4", "eng2_k2=4:exact", {"algorithm": 1, "failure": 1}, True),
        ("gemm gemm_k2=4", "gemm", {"algorithm": 1}, True),
    ],
)
def test_configs_are_compared_by_engine(old, new, found, regressed):
    changes = compare_reports(report(*configs(old)), report(*configs(new)))
    assert (kinds(changes), changes.regressed) == (found, regressed)


def test_an_engines_error_is_followed_across_its_knobs():
    old = report(*configs("eng1_k2=4 eng1_k2=5"))
    changes = compare_reports(old, report(*configs("eng1_k2=6", distance=4e-6)))
    assert kinds(changes) == {"growth": 1}


def test_the_last_line_counts_retuned_configs_and_names_a_lost_engine():
    old, new = configs("eng1 eng1_k2=4 eng1_k2=5 eng7_k0=1 eng7_k0=2"), configs("eng1 eng1_k2=6")
    text = compare_reports(report(*old), report(*new)).to_text(None)
    assert "  x [eng7]  was passed" in text
    assert "1 passing, 0 failing. Engines that changed their knobs: 2 configs went and 1" in text


def test_the_names_that_the_back_end_gives_are_understood():
    assert without_knobs(Config(12, ((2, 4), (14, -1))).name) == Config(12).name


def test_the_command_fits_a_screen_and_names_the_environment(tmp_path, capsys):
    old, new = tmp_path / "old.json", tmp_path / "new.json"
    old.write_text(report(*(row(f"s/{n}") for n in range(500))).to_json())
    facts = {"version": "2.14", "variables": {"V": "\x1b[2J"}}
    new.write_text(report(*(row(f"s/{n}", "exact") for n in range(500)), facts=facts).to_json())
    assert run_diff(old, new, "--output", tmp_path / "d.md") == 1
    text = capsys.readouterr().out
    assert len(text.splitlines()) < 24
    assert "version: 2.13.0+cpu -> 2.14" in text
    assert "variables.V: (none) -> \\x1b[2J" in text
    assert "### New failures: 500" in (tmp_path / "d.md").read_text()
    assert run_diff(old, new, "--all", "--ignore=failure") == 0
    assert "s/499 [a]" in capsys.readouterr().out
    with pytest.raises(BadInput, match="it is an input"):
        run_diff(old, new, "--output", old)


def test_algorithms_that_changed_alike_share_a_line():
    changes = compare_reports(report(PASS, row("x", algo="b")), report())
    assert "Vanished: 2 (regression: vanished)\n  x [a, b]  was passed\n\n" in changes.to_text(1)


def test_incomplete_and_empty_runs_are_never_green(tmp_path):
    assert compare_reports(report(PASS), report(PASS, incomplete="SIGTERM")).regressed
    (tmp_path / "r.json").write_text(report(REFUSED).to_json())
    assert run_diff(tmp_path / "r.json", tmp_path / "r.json") == 5


def test_shards_listed_one_after_another(tmp_path):
    paths = [tmp_path / f"{n}.json" for n in range(4)]
    for n, path in enumerate(paths):
        shard = {"index": n % 2, "total": 2, "digest": "d"}
        path.write_text(report(row(f"s/{n % 2}"), shard=shard).to_json())
    assert run_diff(*paths) == 0
    assert run_diff(*paths[:3]) == 1
    with pytest.raises(BadInput, match="hold 3"):
        run_diff(*paths, paths[0])


def test_a_case_that_changed_under_its_label(project, capsys):
    project.update(honest)
    Path("run.json").rename("old.json")
    project.write("cases.textproto", "# Only moved.\n", conv("a"))
    project.run(honest)
    assert run_diff("old.json", "run.json") == 0
    project.write("cases.textproto", conv("a", shapes=SHAPES.replace("8, 8", "4, 4")))
    project.run(honest)
    assert run_diff("old.json", "run.json") == 1
    assert "Cases that changed under the same id: 1" in capsys.readouterr().out


def test_a_new_complaint_is_a_regression():
    def complaining(*texts):
        return report(PASS, complaints=list(texts))

    old = complaining("9 of 10 items went unchecked")
    assert not compare_reports(old, complaining("19 of 20 items went unchecked")).regressed
    assert kinds(compare_reports(old, complaining("the worker died"))) == {"complaint": 1}


@pytest.mark.parametrize(
    ("flag", "variable", "shapes", "difference"),
    [
        ("-q", "CUDA_VISIBLE_DEVICES", SHAPES, None),
        ("--cuda_device=1", "NONE", SHAPES, None),
        ("--nv_algo=d*", "NONE", SHAPES, "algos"),
        ("--gtest_repeat=2", "NONE", SHAPES, "repeat"),
        ("--gtest_also_run_disabled_tests", "NONE", SHAPES, "run_disabled"),
        ("--nv_known=other", "NONE", SHAPES, "known"),
        ("-q", "ONEDNN_MAX_CPU_ISA", SHAPES, "variables"),
        ("-q", "NONE", SHAPES.replace("8, 8", "9, 9"), "cases"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_only_shards_that_were_run_alike_are_one_run(project, flag, variable, shapes, difference):
    def shard(index, *flags, **env):
        env |= {"GTEST_TOTAL_SHARDS": "2", "GTEST_SHARD_INDEX": str(index)}
        project.run(honest, *flags, env=env)
        Path("run.json").rename(f"shards/{index}.json")

    Path("shards").mkdir()
    project.write("known.textproto", "")
    project.write("other", "format_version: 1")
    project.write("cases.textproto", conv("a"), conv("b"))
    shard(0)
    project.write("cases.textproto", conv("a"), conv("b", shapes=shapes))
    shard(1, flag, **{variable: "1"})
    if difference:
        with pytest.raises(BadInput, match=f"the shards differ in {difference}$"):
            run_diff("shards", "shards")
    else:
        assert run_diff("shards", "shards") == 0


def test_format_1_stays_readable(tmp_path, capsys):
    data = json.loads(FIXTURE.read_text())
    for one in data["results"]:
        one["outcome"] = "passed"
    (tmp_path / "old.json").write_text(json.dumps(data))
    assert run_diff(tmp_path / "old.json", FIXTURE) == 1
    assert "cases/n2/reference/fwd [default]  [unwritten] 1 of 36" in capsys.readouterr().out


HEAD = '{"format_version": 1, "environment": {}, "results": '


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"{HEAD}[\n", "bad.json:2: not valid JSON"),
        ("[]", "written by neither"),
        ('{"format_version": 2}', "needs a newer nvlibs-test"),
        (HEAD + '[{"id": "x"}]}', "results[0].algo is missing"),
        (HEAD + '[{"id": "x", "algo": "a", "outcome": "fine"}]}', "unknown outcome 'fine'"),
        (HEAD + json.dumps([PASS | {"distance": float("nan")}]) + "}", "must be a finite number"),
        ('{"context": {}, "benchmarks": []}', "holds benchmark times"),
    ],
)
def test_a_bad_report(tmp_path, text, words):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(BadInput) as error:
        run_diff(FIXTURE, tmp_path / "bad.json")
    assert words in str(error.value)


def times(samples, timer="cupti", **fields):
    entries = [{"name": "b", "real_time": sample, **fields} for sample in samples]
    return Times.of({"context": {"timer": timer}, "benchmarks": entries}, Path("b.json"))


@pytest.mark.parametrize(
    ("new", "found"),
    [
        (times([104, 105, 106]), {}),
        (times([120, 121, 122]), {"slower": 1}),
        (times([0.12, 0.121, 0.122], time_unit="us"), {"slower": 1}),
        (times([50, 51, 52]), {"faster": 1}),
        (times([100, 101, 900]), {}),
        (times([100, 150, 151]), {"noisy": 1}),
        (times([120]), {"noisy": 1}),
        (times([0], error_occurred=True), {"failure": 1}),
        (times([0], skipped=True), {"unsupported": 1}),
        (times([]), {"vanished": 1}),
    ],
)
def test_each_change_of_a_time(new, found):
    assert kinds(compare_times(times([99, 100, 101]), new, 0.1)) == found


def engine_times(rows):
    """`rows` gives each algorithm's time, or None for one that failed."""
    entries = [
        {"name": f"b/fwd/{algo}", "algo": algo, "real_time": time, "error_occurred": not time}
        for algo, time in rows.items()
    ]
    return Times.of({"context": {}, "benchmarks": entries * 3}, Path("b.json"))


@pytest.mark.parametrize(
    ("new", "found"),
    [
        ({"eng1": 300, "eng1_k2=5": 101, "eng1_k2=6": 900}, {}),
        ({"eng1": 300, "eng1_k2=4": 100, "eng1_k2=6": 900}, {}),
        ({"eng1": 300, "eng1_k2=5": 200}, {"slower": 1}),
        ({"eng1": 300}, {"slower": 1}),
        ({"eng1": 600, "eng1_k2=5": 100}, {"slower": 1}),
        ({"eng1": 300, "eng1_k2=4": 100, "eng1_k2=5": 50}, {"faster": 1}),
        ({"eng1": 300, "eng1_k2=5": 100, "eng1_k2=6": None}, {"failure": 1}),
        ({"eng1": None}, {"failure": 1, "vanished": 1}),
        ({"eng12": 100}, {"vanished": 2, "added": 1}),
    ],
)
def test_times_of_configs_are_compared_by_each_engines_fastest(new, found):
    old = engine_times({"eng1": 300, "eng1_k2=4": 100})
    assert kinds(compare_times(old, engine_times(new), 0.1)) == found


@pytest.mark.parametrize(("time", "found"), [(100, {}), (200, {"slower": 1})])
def test_a_benchmarks_only_config_is_followed_to_another_engine(time, found):
    old, new = engine_times({"eng1_k2=4": 100}), engine_times({"eng7": time})
    assert kinds(compare_times(old, new, 0.1)) == found


def test_noise_is_seldom_a_regression_and_a_doubling_nearly_always():
    rng = random.Random(0)

    def slower(factor):
        old, new = (times([f * rng.lognormvariate(0, 0.1) for _ in range(9)]) for f in (1, factor))
        return compare_times(old, new, 0.1).regressed

    assert sum(slower(1) for _ in range(1000)) <= 3
    assert sum(slower(2) for _ in range(1000)) >= 995


def test_times_of_different_timers_are_refused():
    with pytest.raises(BadInput, match="timer was cupti, now cuda-events"):
        compare_times(times([1]), times([1], "cuda-events"), 0.1)
