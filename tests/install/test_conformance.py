"""`make conformance` on mock hosts: what it installs, and what it runs."""

import json
import signal
import subprocess
import sys
import time

import pytest

from nvlibs_test.backends.registry import has_nvidia_gpu
from tests.support.running import ROOT, case

pytestmark = pytest.mark.needs()  # No library, but a C compiler and make.
CONV = 'label: "a" input { dimension: [1, 2, 8, 8] } filter { dimension: [3, 2, 3, 3] }'


@pytest.fixture
def h100(host):
    host.add_driver(13000, 90)
    return host


@pytest.mark.parametrize(
    ("driver", "capability", "extras"),
    [
        (13000, 90, ["cupy", "cudnn"]),
        (14000, 75, ["cupy", "cudnn"]),
        (12090, 90, ["cupy-cu12", "cudnn-cu12"]),
        (12000, 75, ["cupy-cu12", "cudnn-cu12"]),
        (13000, 70, ["cupy-cu12", "cudnn-pre-turing"]),
        (12020, 61, ["cupy-cu12", "cudnn-pre-turing"]),
    ],
)
def test_the_driver_and_the_card_choose_the_extra(host, driver, capability, extras):
    host.add_driver(driver, capability)
    run = host.make()
    assert (run.status, host.installed_extras()) == (0, extras), run.output


@pytest.mark.parametrize(
    ("driver", "words"),
    [
        (
            (11080, 80),
            "driver 525 or later; this driver supports only CUDA 11.8. Update the driver",
        ),
        ((12040, 37), "compute capability 5.0 or later; Mock card has 3.7. Choose another GPU"),
        (
            (13000, 90, 803),
            "no usable NVIDIA GPU and driver: cuInit returned CUDA_ERROR_MOCK (803)",
        ),
    ],
)
def test_a_host_that_cannot_run_is_told_before_anything_is_installed(host, driver, words):
    host.add_driver(*driver)
    run = host.make()
    assert words in run.output
    assert "Error 4" in run.output
    assert host.calls("pip") == host.calls("pytest") == []


@pytest.mark.parametrize("where", ["wheel", "system", "option"])
@pytest.mark.parametrize(
    ("version", "cuda", "extra"), [(90100, 12, "cupy-cu12"), (91300, 13, "cupy")]
)
def test_a_cudnn_9_that_is_there_is_kept(h100, where, version, cuda, extra):
    folder = {"wheel": None, "system": h100.system, "option": h100.folder / "other"}[where]
    path = h100.add_cudnn(version, cuda, folder)
    run = h100.make(args=f"--nv_option=library={path}" if where == "option" else "")
    assert (run.status, h100.installed_extras()) == (0, [extra]), run.output


def test_a_cupy_that_is_there_is_kept(h100):
    h100.add_cupy(12)
    h100.make()
    assert h100.installed_extras() == ["cupy-cu12", "cudnn-cu12"]


@pytest.mark.parametrize(
    ("driver", "cudnn", "extra"),
    [
        ((12040, 90), (91900, 13), "cudnn-cu12"),
        ((12040, 70), (91100, 12), "cudnn-pre-turing"),
        ((13000, 90), (8907, 12), "cudnn"),
    ],
)
def test_a_wheel_that_cannot_run_is_not_replaced(host, driver, cudnn, extra):
    host.add_driver(*driver)
    host.add_cudnn(*cudnn)
    run = host.make()
    assert f"in a new one: make conformance VENV=.venv-{extra}\n" in run.output
    assert run.status != 0
    assert host.calls("pip") == []


def test_a_wheel_is_added_beside_a_system_cudnn_that_cannot_run(host):
    host.add_driver(12040, 90)
    host.add_cudnn(91900, 13, host.system)
    host.make()
    assert host.installed_extras() == ["cupy-cu12", "cudnn-cu12"]


def test_the_pinned_test_packages_do_not_overwrite_those_for_cuda_12(host):
    host.add_cupy(12)
    run = host.make(f"{host.venv}/.dev-all")
    assert "VENV=.venv-dev" in run.output
    assert "dev-all" not in host.installed_extras()


@pytest.mark.parametrize("statuses", [{}, {"cudnn": 1}, {"cudnn": 4}, {"cudnn-graph": 1}])
def test_both_back_ends_run_and_either_turns_it_red(h100, statuses):
    run = h100.make(args="-q -k 'a or b'", statuses=statuses)
    common = ["--nv_suite=standard", "-q", "-k", "a or b"]
    assert h100.calls("pytest") == [
        [*common, "--nv_backend=cudnn"],
        [*common, "--nv_backend=cudnn-graph"],
    ]
    assert bool(run.status) == bool(statuses)
    assert f"nvlibs-test: cudnn: exit status {statuses.get('cudnn', 0)}" in run.output


@pytest.mark.parametrize(
    ("args", "variables", "extras"),
    [
        ("--nv_backend=cudnn-graph", {}, ["cupy", "cudnn"]),
        ("--nv_backend auto", {}, ["cupy", "cudnn"]),
        ("--nv_backend numpy", {}, []),
        ("", {"PYTEST_ADDOPTS": "--nv_backend=numpy"}, []),
    ],
)
def test_a_named_back_end_is_the_only_one(h100, args, variables, extras):
    h100.make(args=args, **variables)
    assert h100.calls("pytest") == [["--nv_suite=standard", *args.split()]]
    assert h100.installed_extras() == extras


@pytest.mark.skipif(has_nvidia_gpu(), reason="needs a machine with no GPU")
def test_with_no_gpu_it_installs_nothing_and_runs_once(host):
    assert host.make(args="-q").status == 0
    assert (host.calls("pip"), host.calls("pytest")) == ([], [["--nv_suite=standard", "-q"]])


def start_as_if_on_a_gpu(folder, backends, *arguments):
    """The real pytest, with `backends` in the place of the two cuDNN ones."""
    (folder / "cases.textproto").write_text(case(CONV))
    program = (
        f"import sys; sys.path.insert(0, {str(ROOT)!r});"
        "from nvlibs_test.cli import conformance as c;"
        f"c._CUDNN_BACKENDS, c.has_nvidia_gpu = {backends}, lambda: True;"
        "sys.exit(c.main('run', '--proto_path=cases.textproto', *sys.argv[1:]))"
    )
    return subprocess.Popen([sys.executable, "-c", program, *arguments], cwd=folder)


def test_each_back_end_keeps_its_own_files(tmp_path):
    (tmp_path / "wrong.py").write_text("def zeros(call): call.y[...] = 0")
    flags = ["--nv_report", "out/run.json", "--junit-xml=out/run.xml", "--log-file=/dev/null"]
    assert start_as_if_on_a_gpu(tmp_path, ("wrong.py:zeros", "numpy"), *flags).wait() == 1
    written = sorted(path.name for path in (tmp_path / "out").iterdir())
    assert written == ["run.json", "run.numpy.json", "run.numpy.xml", "run.xml"]
    for name, backend in (("run.json", "wrong.py:zeros"), ("run.numpy.json", "numpy")):
        assert (
            json.loads((tmp_path / "out" / name).read_text())["environment"]["backend"] == backend
        )


def test_sigterm_saves_the_report_and_cancels_the_second_run(tmp_path):
    kernel = "import time\ndef hang(call): open('started', 'w'); time.sleep(60)"
    (tmp_path / "slow.py").write_text(kernel)
    process = start_as_if_on_a_gpu(tmp_path, ("slow.py:hang", "numpy"), "--nv_report=run.json")
    while process.poll() is None and not (tmp_path / "started").exists():
        time.sleep(0.05)
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 2
    assert "SIGTERM" in json.loads((tmp_path / "run.json").read_text())["incomplete"]
    assert not (tmp_path / "run.numpy.json").exists()
