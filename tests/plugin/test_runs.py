"""pytest, run as users run it."""

import os
import shlex
from xml.etree import ElementTree

import pytest

from nvlibs_test.backends.registry import has_nvidia_gpu
from nvlibs_test.plugin.plan import gtest_filter
from tests.support.running import ROOT, SHARED, case, run_pytest, run_python

SHAPES = "input { dimension: [2, 4, 6, 6] } filter { dimension: [3, 4, 3, 3] }"
FORWARD = f"{SHAPES} all_algos: CONVOLUTION_FWD"
ENV = {"PYTHONPATH": str(ROOT)}


@pytest.fixture
def run(tmp_path):
    """Runs two forward cases, `first` and `second`, on a planted kernel."""
    text = "".join(case(f'{FORWARD} label: "{label}"') for label in ("first", "second"))
    (tmp_path / "cases.textproto").write_text(text)

    def run(kernel, *flags):
        backend = f"--nv_backend=tests.support.faulty_kernels:{kernel}"
        return run_pytest(tmp_path, "--proto_path=cases.textproto", backend, *flags, env=ENV)

    return run


def ids(run):
    return [row["id"] for row in run.rows]


def test_smoke_passes_and_says_what_ran(tmp_path):
    run = run_pytest(tmp_path, "--nv_suite=smoke", "--nv_backend=numpy", "--nv_max_unsupported=0")
    assert run.status == 0, run.output
    assert run.output.count("nvlibs-test: back end numpy") == 2
    assert run.report["format_version"] == 1
    assert run.report["environment"]["backend"] == "numpy"
    assert run.report["summary"]["passed"] == len(run.rows)
    assert len({(row["id"], row["algo"]) for row in run.rows}) == len(run.rows)
    assert all(row["distance"] <= row["tolerance"] for row in run.rows)


def test_a_crash_or_a_hang_costs_one_row(run):
    names = "honest,segfaults,exits,honest,calls_sys_exit,hangs,reads_past_the_end,honest"
    done = run("Several", f"--nv_option=names={names}", "--nv_timeout=2", "-k", "first")
    assert done.status == 1
    rows = sorted(done.rows, key=lambda row: row["algo"])
    assert " ".join(row["outcome"] for row in rows) == (
        "passed crashed crashed passed crashed timeout failed passed"
    )
    assert "SIGSEGV" in rows[1]["reason"]
    assert "in segfaults" in rows[1]["details"]
    assert "exited with status 0" in rows[2]["reason"]
    assert "exited with status 3" in rows[4]["reason"]
    assert "within 2 seconds" in rows[5]["reason"]


def test_the_run_goes_on_after_a_crash_unless_told_to_stop(run):
    assert [row["outcome"] for row in run("segfaults").rows] == ["crashed", "crashed"]
    assert ids(run("segfaults", "-x")) == ["cases/first/reference/fwd"]


def test_a_failure_shows_output_and_a_command_that_reruns_it(run, tmp_path):
    label = "it's a-b:c* $(touch pwned) <é>"
    (tmp_path / "my-cases.textproto").write_text(case(f'{SHAPES} label: "{label}"'))
    done = run("prints", "--proto_path=my-cases.textproto", "--gtest_random_seed=7")
    assert "a word from the kernel" in done.output
    assert "Traceback" not in done.output
    row = done.rows[-1]
    assert row["label"] == label
    assert f"rerun: {row['rerun']}" in done.output
    words = shlex.split(row["rerun"])
    (again,) = run_pytest(tmp_path, *words[words.index("pytest") + 1 :], env=ENV).rows
    assert (again["id"], again["distance"]) == (row["id"], row["distance"])


def test_last_failed_and_junit(run, tmp_path):
    run("zeros", "--gtest_filter=*-*first*", "--junitxml=junit.xml")
    (testcase,) = ElementTree.parse(tmp_path / "junit.xml").iter("testcase")
    assert testcase.get("name") == "cases/second/reference/fwd"
    assert "elements of y are wrong" in testcase.find("failure").text
    assert ids(run("honest", "--lf")) == ["cases/second/reference/fwd"]


def test_last_failed_with_labels_that_look_like_node_ids(run, tmp_path):
    labels = ("a::b", "c[0]::d", "e:::f", "g")
    text = "".join(case(f'{FORWARD} label: "{label}"') for label in labels)
    (tmp_path / "cases.textproto").write_text(text)
    run("zeros", "--gtest_filter=-*/g/*")
    assert [row["label"] for row in run("honest", "--lf").rows] == list(labels[:3])


def test_collect_only_starts_no_back_end(run):
    done = run("missing", "--collect-only", "-q")
    assert done.status == 0
    assert "::cases/first/reference/fwd\n" in done.output


def test_python_tests_run_only_if_named(run, tmp_path):
    (tmp_path / "test_mine.py").write_text("def test_mine(): assert False")
    assert run("honest", "--nv_in_process").status == 0
    assert "1 failed, 2 passed" in run("honest", "test_mine.py").output


def test_the_idle_plugin_imports_nothing_heavy(tmp_path):
    (tmp_path / "test_mine.py").write_text(
        "import sys\ndef test_light(pytestconfig):\n"
        "    assert pytestconfig.option.proto_path == []\n"
        "    assert not {'numpy', 'google.protobuf', 'absl', 'jinja2'} & set(sys.modules)"
    )
    flags = ["-m", "pytest", "-p", "nvlibs_test.plugin.hooks"]
    run = run_python(tmp_path, *flags, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert run.status == 0, run.output


def test_the_back_end_starts_while_the_cases_load(tmp_path):
    """The case file is a pipe, which only the back end's import fills."""
    os.mkfifo(tmp_path / "cases.textproto")
    (tmp_path / "kernel.py").write_text(
        f"with open('cases.textproto', 'w') as pipe: pipe.write({case(FORWARD)!r})\n"
        "from tests.support.faulty_kernels import honest"
    )
    (tmp_path / "conftest.py").write_text("import signal\nsignal.alarm(60)")
    flags = ("--proto_path=cases.textproto", "--nv_backend=kernel.py:honest")
    run = run_pytest(tmp_path, *flags, env=ENV)
    assert run.status == 0, run.output


def test_a_bad_file_does_not_wait_for_the_back_end(tmp_path):
    (tmp_path / "kernel.py").write_text("import threading\nthreading.Event().wait()")
    (tmp_path / "cases.textproto").write_text("convolution_tset {}")
    run = run_pytest(tmp_path, "--proto_path=cases.textproto", "--nv_backend=kernel.py:never")
    assert run.status == 4
    assert "cases.textproto:1" in run.output


def test_nothing_checked_exits_5(run, tmp_path):
    assert run("honest", "--nv_algo=none").status == 5
    path = tmp_path / "cases.textproto"
    path.write_text(case(f'{FORWARD} label: "DISABLED_a"'))
    done = run("honest")
    assert (done.status, done.rows[0]["outcome"]) == (5, "disabled")
    assert "nothing was checked" in done.output
    assert run("honest", "--gtest_also_run_disabled_tests").status == 0
    path.write_text("# empty")
    assert run("honest").status == 5


def test_max_unsupported(run, tmp_path):
    (tmp_path / "cases.textproto").write_text(case(SHAPES))
    assert run("refuses_gradients", "--nv_max_unsupported=0.7").status == 0
    done = run("refuses_gradients", "--nv_max_unsupported=0.6")
    assert done.status == 1
    assert "2 of 3 items went unchecked" in done.output


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--proto_path=bad.textproto", "bad.textproto:2: unknown field"),
        ("--proto_path=gone", "gone: No such file"),
        ("--nv_suite=smok", "did you mean smoke?"),
        ("--nv_backend=nunpy", "did you mean numpy?"),
        ("--nv_backend=gone.py:f", "there is no file gone.py"),
        ("--nv_backend=tests.support.faulty_kernels:honets", "did you mean honest?"),
        ("--nv_backend=tests.support.faulty_kernels:_runs", "neither a function nor"),
        ("--nv_backend=dies.py:f", "SIGABRT"),
        ("--nv_option=thread=2", "did you mean threads?"),
        ("--nv_option=workspace=big", "must be int"),
        ("--nv_option=threads", "KEY=VALUE"),
        ("--nv_timeout=nan", "not a finite number"),
        ("--nv_report=.", "it is a folder"),
    ],
)
def test_bad_input_exits_4_before_anything_runs(run, tmp_path, flag, words):
    (tmp_path / "bad.textproto").write_text("\nconvolution_tset {}")
    (tmp_path / "dies.py").write_text("import os; os.abort()")
    done = run("Several", flag)
    assert (done.status, done.report) == (4, None)
    assert words in done.output
    assert "Traceback" not in done.output


def test_a_back_end_from_an_entry_point(tmp_path):
    info = tmp_path / "mine-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[nvlibs_test.backends]\nmine = tests.support.faulty_kernels:zeros\n"
    )
    run = run_pytest(tmp_path, "--nv_suite=smoke", "--nv_backend=mine", "-x", env=ENV)
    assert (run.status, run.rows[0]["check"]) == (1, "rounding")


def test_auto_sees_a_gpu_that_has_no_driver(tmp_path):
    device = tmp_path / "sys/bus/pci/devices/0000:01:00.0"
    device.mkdir(parents=True)
    (device / "vendor").write_text("0x10de\n")
    (device / "class").write_text("0x030200\n")
    assert has_nvidia_gpu(tmp_path)


@pytest.mark.parametrize(
    ("patterns", "kept"),
    [("a*", "a1 a[2]"), ("a?:b1", "a1 b1"), ("-a*", "b1"), ("*-a[2]:b1", "a1"), ("a", "")],
)
def test_gtest_filter(patterns, kept):
    assert list(filter(gtest_filter(patterns), ["a1", "a[2]", "b1"])) == kept.split()


@pytest.mark.shared
def test_small_cases_of_the_upstream_file(tmp_path):
    path = SHARED / "nvidia_libs_test" / "cudnn_tests.textproto"
    large = "*1025x64*:*864x1556*:*Garbage*:*128x128x56x56*:*Flaky*:*52x7x112x4*"
    run = run_pytest(tmp_path, f"--proto_path={path}", f"--gtest_filter=-{large}")
    assert run.status == 0, run.output
    labels = {o: {r["label"] for r in run.rows if r["outcome"] == o} for o in run.report["summary"]}
    assert {o: len(found) for o, found in labels.items() if found} == {"passed": 7, "disabled": 5}
