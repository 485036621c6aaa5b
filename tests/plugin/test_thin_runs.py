"""A run that checked next to nothing, or not what its flags asked for, is not green."""

import math

import pytest

from nvlibs_test.cases.loader import load_paths
from nvlibs_test.core.errors import BadInput
from nvlibs_test.plugin.plan import filtered
from nvlibs_test.reporting import shortfall
from tests.support.gate_kernels import ENV, run, write_cases
from tests.support.running import run_command, run_python

BACKEND = "tests.support.gate_kernels:Scripted"


def test_under_a_tenth_fails_with_the_reasons_and_a_remedy_that_works(tmp_path):
    write_cases(tmp_path, 11)
    script = {f"n{n}": "declines" for n in range(2, 12)}
    done = run(tmp_path, "--nv_in_process", **script)
    assert done.status == 1
    assert "only 1 of 11 items were checked" in done.output
    assert "10 unchecked: no batch of 2" in done.output
    remedy = done.report["complaints"][0].split()[-1]
    assert run(tmp_path, "--nv_in_process", remedy, **script).status == 0


@pytest.mark.parametrize(
    ("checked", "declined", "rowless", "limit", "share", "fails"),
    [
        (1, 9, 0, None, 1, False),
        (11, 104, 0, None, 1, True),
        (1, 0, 114, None, 1, False),
        (1, 0, 1, 0.4, 1, True),
        (1, 0, 1, 0.5, 1, False),
        (1, 114, 0, 1, 1, False),
        (1, 56, 0, None, 0.5, True),
        (2, 27, 0, None, 0.25, False),
        (30, 570, 0, None, 0.25, True),
    ],
)
def test_how_few_are_too_few(checked, declined, rowless, limit, share, fails):
    assert bool(shortfall.complaint(checked, declined, rowless, limit, share)) == fails


@pytest.mark.parametrize(("items", "shards"), [(120, 2), (120, 4), (1200, 16)])
def test_a_shard_of_a_run_that_checks_a_fifth_is_seldom_blamed(items, shards):
    size, good = items // shards, items // 5
    ways = sum(
        math.comb(good, checked) * math.comb(items - good, size - checked)
        for checked in range(1, size + 1)
        if shortfall.complaint(checked, size - checked, 0, None, 1 / shards)
    )
    assert ways / math.comb(items, size) < 1e-4


def test_an_algo_that_matches_nothing_is_an_error_beside_one_that_does(tmp_path):
    write_cases(tmp_path, 2)
    flags = ["--nv_algo=default", "--nv_algo=rare", "--nv_algo=typo", "-k", "n1"]
    done = run(tmp_path, *flags, n2="rare")
    assert done.status == 4
    (complaint,) = done.report["complaints"]  # `rare` suits a case that -k left out.
    assert complaint.startswith("--nv_algo=typo matches no algorithm")
    flags = [f"--backend={BACKEND}", "--algo=default", "--algo=typo"]
    listed = run_command(tmp_path, "algos", "cases.textproto", *flags, env=ENV)
    assert (listed.status, "--algo=typo matches no" in listed.output) == (4, True)


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        (["--nv_algo=rare"], 0),
        (["--nv_algo=typo"], 5),
        pytest.param(["--nv_algo=rare", "-n1"], 0, marks=pytest.mark.needs("xdist")),
    ],
)
def test_a_shard_need_hold_no_item_that_an_algo_matches(tmp_path, flags, status):
    write_cases(tmp_path, 2)
    shard = {"TEST_TOTAL_SHARDS": "2", "TEST_SHARD_INDEX": "0"}
    done = run(tmp_path, *flags, env=shard, n1="rare")
    assert (done.status, done.rows) == (status, []), done.output


def test_items_with_no_row_count_against_a_stated_limit(tmp_path):
    write_cases(tmp_path, 2)
    done = run(tmp_path, "--nv_algo=rare", "--nv_max_unsupported=0", "--nv_in_process", n1="rare")
    assert done.status == 1
    assert "1 of 2 items went unchecked" in done.output


@pytest.mark.parametrize(("more", "status"), [([], 0), (["--nv_algo=typo"], 4)])
def test_in_make_conformance_an_algo_need_suit_only_one_back_end(tmp_path, more, status):
    write_cases(tmp_path, 1)
    program = (
        "import sys; from nvlibs_test.cli import conformance as c;"
        f"c._CUDNN_BACKENDS, c.has_nvidia_gpu = ('numpy', {BACKEND!r}), lambda: True;"
        "sys.exit(c.main('run', '--proto_path=cases.textproto', *sys.argv[1:]))"
    )
    flags = ["--nv_algo=fft", "--nv_algo=default", "--nv_in_process", *more]
    done = run_python(tmp_path, "-c", program, *flags, env=ENV)
    assert (done.status, done.output.count("matches no algorithm")) == (status, len(more))


def test_each_positive_filter_pattern_must_match(tmp_path):
    write_cases(tmp_path, 2)
    files = load_paths([tmp_path])
    assert [item.label for item in filtered(files, "*n1*:*n2*:-*n2*:*gone*")] == ["n1"]
    with pytest.raises(BadInput, match=r"pattern \*n3\* matches no id"):
        filtered(files, "*n1*:*n3*")


def test_our_flags_need_cases_unless_they_are_only_defaults(tmp_path):
    (tmp_path / "test_mine.py").write_text("def test_mine(): pass")
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --nv_backend=numpy")
    assert run_python(tmp_path, "-m", "pytest").status == 0
    done = run_python(tmp_path, "-m", "pytest", "--nv_report", "r.json")
    assert (done.status, "--nv_report needs cases" in done.output) == (4, True)


def patched_run(folder, change):
    """A run of two honest cases. `change` edits the `report` before it is judged."""
    write_cases(folder, 2)
    (folder / "conftest.py").write_text(
        "from nvlibs_test.plugin.run_rows import RunRows\n"
        "def changed(*arguments, real=RunRows.report, **keywords):\n"
        "    report = real(*arguments, **keywords)\n"
        f"    if report.rows: {change}\n"
        "    return report\n"
        "RunRows.report = changed\n"
    )
    return run(folder, "--nv_in_process")


def test_any_complaint_fails_the_run(tmp_path):
    done = patched_run(tmp_path, "report.complaints.append('planted')")
    assert (done.status, "nvlibs-test: planted" in done.output) == (1, True)


def test_an_internal_error_exits_3(tmp_path):
    done = patched_run(
        tmp_path, "row = report.rows[0]; row.outcome, row.check = 'failed', 'internal'"
    )
    assert (done.status, "internal error in 1 of the rows" in done.output) == (3, True)


def test_the_summary_counts_weakly_checked_rows(tmp_path):
    weak = "a.rounding = 'inconclusive'; a.widened = b.widened = b.zeros_pass = True"
    done = patched_run(tmp_path, f"a, b = report.rows[0], report.rows[-1]; {weak}")
    assert done.status == 0
    assert done.output.splitlines()[-4:-1] == [
        "nvlibs-test: rows whose rounding check was inconclusive: 1",
        "nvlibs-test: rows judged under wider numerics: 2",
        "nvlibs-test: rows that a result of zeros would pass: 1",
    ]
