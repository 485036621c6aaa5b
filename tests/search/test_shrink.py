import dataclasses

import pytest

from nvlibs_test.cases.loader import load_file, load_text
from nvlibs_test.core.settings import Settings
from nvlibs_test.search import client as search_client
from nvlibs_test.search.candidates import traits
from nvlibs_test.search.client import SearchClient, failures
from nvlibs_test.search.findings import Findings
from tests.support import search_kernels
from tests.support.running import case, items, run_command, run_pytest

KERNELS = search_kernels.__file__
CLUTTERED = """
  input { dimension: [3, 42, 9, 11, 3] format: TENSOR_NHWC data_type: DATA_HALF }
  filter { dimension: [42, 14, 3, 2, 5] }
  convolution { pad: [2, 1, 1] pad_after: [0, 1, 1] filter_stride: [2, 3, 1] dilation: [2, 1, 1]
                group_count: 3 }
  one_minus_alpha: 0.5 beta: 1 all_algos: CONVOLUTION_FWD
"""


def shrunk(kernel, config=CLUTTERED, seconds=600, **settings):
    (item,) = items(config, "values_lower_bound: -2 values_upper_bound: 2")
    settings = {"backend": f"{KERNELS}:{kernel}", "in_process": True, **settings}
    with SearchClient(Settings(**settings)) as client:
        findings = Findings(client)
        first = next(f for _ in range(9) for f in failures(item, client.rows(item)))
        finding = findings.add(first, "a test", seconds)
    return finding, findings


@pytest.mark.parametrize(
    ("kernel", "x", "w", "needs"),
    [
        ("always", (1, 1, 1), (1, 1, 1), set()),
        ("channel_tail", (1, 17, 1), (1, 17, 1), {"channels", "stride"}),
        ("one_column", (1, 1, 3), (1, 1, 3), {"layout NHWC", "size", "taps"}),
        ("square", (1, 5, 1), (5, 5, 1), {"channels", "filters"}),
        ("comes_and_goes", (1, 1, 1), (1, 1, 1), {"dilation"}),
        ("skips_a_store", (1, 2, 1), (2, 1, 1), {"groups"}),
    ],
)
def test_reaches_the_known_minimum(kernel, x, w, needs):
    finding, _ = shrunk(kernel)
    item = finding.failure.item
    assert (item.problem.x.shape, item.problem.w.shape, traits(item)) == (x, w, needs)
    assert finding.minimal and finding.alone


def test_keeps_a_gap_that_the_fault_needs():
    config = """input { dimension: [3, 4, 5, 6] stride: [400, 90, 16, 2] }
                filter { dimension: [2, 4, 3, 3] } all_algos: CONVOLUTION_FWD"""
    x = shrunk("gapped", config)[0].failure.item.problem.x
    assert (x.size, x.span) == (2, 3)


def test_an_error_keeps_its_words_and_they_stay_in_a_comment():
    finding, findings = shrunk("raises")
    assert finding.failure.row.reason.startswith("RuntimeError: no kernel for 2 groups")
    (item,) = load_text(findings.text("a title\n} }")).items
    assert item.problem == finding.failure.item.problem


def test_out_of_time_keeps_the_case_and_says_so():
    finding, findings = shrunk("channel_tail", seconds=0)
    assert finding.failure.item.problem == items(CLUTTERED)[0].problem
    assert "Not fully shrunk" in findings.text("")


def test_a_crash_stays_a_crash_and_costs_few_workers(monkeypatch):
    lost = []
    check = SearchClient.rows

    def counted(*arguments):
        rows = check(*arguments)
        lost.extend(row for row in rows if row.outcome == "crashed")
        return rows

    monkeypatch.setattr(SearchClient, "rows", counted)
    finding, _ = shrunk("crashes", in_process=False)
    assert finding.failure.kind == "crash"
    assert finding.failure.item.problem.x.shape == (1, 17, 1)
    assert len(lost) <= 12


def test_a_hang_is_proved_under_the_real_timeout(monkeypatch):
    monkeypatch.setitem(search_client._PATIENCE, "glance", 0.5)
    finding, _ = shrunk("hangs", in_process=False, timeout=1.5)
    assert traits(finding.failure.item) == {"groups"}
    assert "within 1.5 seconds" in finding.failure.row.reason


def test_a_slow_call_is_no_hang(monkeypatch):
    monkeypatch.setitem(search_client._PATIENCE, "look", 0.05)
    finding, findings = shrunk("slow", in_process=False, seconds=0)
    assert finding is None and not findings.found


def test_the_command_writes_a_case_that_pytest_fails(tmp_path):
    passing = "input { dimension: [1, 1, 4] } filter { dimension: [1, 1, 2] }"
    (tmp_path / "in.textproto").write_text(case(passing) + case(CLUTTERED))
    kernel = f"{KERNELS}:channel_tail"
    run = run_command(
        tmp_path, "shrink", "in.textproto", f"--backend={kernel}", "--output=out.textproto"
    )
    assert run.status == 0, run.output
    (item,) = load_file(tmp_path / "out.textproto").items
    assert item.problem.x.shape == (1, 17, 1)
    rerun = run_pytest(tmp_path, "--proto_path=out.textproto", f"--nv_backend={kernel}")
    assert [row["outcome"] for row in rerun.rows] == ["failed"]


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--backend=numpy"], 5, "nothing to shrink: 1 items, 1 checked"),
        (["--backend=numpy", "--gtest_filter=none"], 5, "no item matches --gtest_filter"),
        (["--backend=torch", "--script=torch.py"], 4, "would hide that module"),
        (["--backend=torch", "--script=random.py"], 4, "would hide that module"),
        (["--backend=numpy", "--script=a.py"], 4, "--script needs one of the back ends"),
        (["--output=in.textproto"], 4, "must be different files"),
    ],
)
def test_the_command_refuses(tmp_path, flags, status, words):
    (tmp_path / "in.textproto").write_text(case(CLUTTERED))
    run = run_command(tmp_path, "shrink", "in.textproto", *flags)
    assert (run.status, words in run.output) == (status, True), run.output
    assert (tmp_path / "in.textproto").read_text() == case(CLUTTERED)


def test_algorithms_that_share_a_fault_share_a_finding(tmp_path):
    (tmp_path / "in.textproto").write_text(case(CLUTTERED))
    flags = [f"--backend={KERNELS}:ThreeAlgorithms", "--all", "--output=out.textproto"]
    assert run_command(tmp_path, "shrink", "in.textproto", *flags).status == 0
    shapes = [item.problem.x.shape for item in load_file(tmp_path / "out.textproto").items]
    assert shapes == [(1, 17, 1), (1, 3, 1)]
    assert "# Likewise in b.\n" in (tmp_path / "out.textproto").read_text()


def test_a_stated_tolerance_survives():
    finding, _ = shrunk("always", f"{CLUTTERED} tolerance: 0.25 workspace_limit: 64")
    item = finding.failure.item
    assert item == dataclasses.replace(item, tolerance=0.25, workspace_limit=None, values=None)
