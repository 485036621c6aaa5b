"""No death goes unseen, even one outside a call to the kernel."""

import atexit
import ctypes
import os
import threading

import pytest

from nvlibs_test.checks import engine as engine_module
from nvlibs_test.core.settings import Settings
from nvlibs_test.worker import process
from nvlibs_test.worker.client import WorkerClient
from tests.support.gate_kernels import ENV, run, write_cases
from tests.support.running import ROOT, items, run_command

XDIST = pytest.mark.needs("xdist")
SHAPES = "input { dimension: [1, 2, 5, 5] } filter { dimension: [2, 2, 3, 3] }"
ITEM = items(SHAPES)[0]


@pytest.fixture
def client_of(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)

    def start(kernel, **settings):
        monkeypatch.setenv("n1", kernel)
        return WorkerClient(Settings("tests.support.gate_kernels:Scripted", **settings))

    return start


def segfault():
    ctypes.string_at(0)


def hold_the_gil():
    """Waits in a way that no signal ends. A PyDLL keeps the GIL."""
    libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(64)
    libc.pthread_mutex_lock(mutex)
    libc.pthread_mutex_lock(mutex)


def strike_between_calls(engine, fault):
    """A task for the worker. A thread runs `fault` as the next check begins."""

    def strike(*arguments):
        thread = threading.Thread(target=fault)
        thread.start()
        thread.join()

    engine_module.require_room = strike
    yield from ()


def strike_at_exit(engine, fault):
    atexit.register(fault)
    yield from ()


def be_impatient(monkeypatch):
    monkeypatch.setattr(process, "_SILENCE_SECONDS", 1)
    monkeypatch.setattr(process, "_MIN_SILENCE_SECONDS", 1)


@pytest.mark.parametrize(
    ("fault", "outcome", "words"),
    [(segfault, "crashed", "SIGSEGV"), (hold_the_gil, "timeout", "no sign of life")],
)
def test_a_death_between_calls_gets_a_row_though_a_second_try_passes(
    client_of, monkeypatch, fault, outcome, words
):
    with monkeypatch.context() as patch:
        be_impatient(patch)
        client = client_of("honest")
    with client:
        list(client.run(strike_between_calls, fault))
        passed, death = client.check(ITEM)
    assert (passed.outcome, death.algo, death.outcome) == ("passed", "*", outcome)
    assert words in death.reason
    assert client.deaths == []


def test_a_hang_at_exit_is_a_death(client_of, monkeypatch):
    be_impatient(monkeypatch)
    with client_of("honest") as client:
        list(client.run(strike_at_exit, hold_the_gil))
    (death,) = client.deaths
    assert "no sign of life" in death


def test_an_idle_thread_that_keeps_the_worker_from_exiting_is_none(client_of, monkeypatch):
    monkeypatch.setattr(process, "_ANSWERS_AT_EXIT", 1)
    with client_of("leaves_a_thread") as client:
        assert [row.outcome for row in client.check(ITEM)] == ["passed"]
    assert client.deaths == []


@pytest.mark.parametrize(
    ("kernel", "flags", "words"),
    [
        ("segfaults_later", [], "SIGSEGV"),
        ("aborts_at_exit", ["--nv_known=k", "--nv_update_known"], "SIGABRT"),
        pytest.param("aborts_at_exit", ["-n1"], "SIGABRT", marks=XDIST),
        pytest.param("aborts_at_exit", ["-n1", "--nv_in_process"], "as it exited", marks=XDIST),
    ],
)
def test_a_death_after_the_last_item_fails_the_run(tmp_path, kernel, flags, words):
    write_cases(tmp_path, 1)
    done = run(tmp_path, *flags, n1=kernel)
    assert (done.status, done.rows[0]["outcome"]) == (1, "passed"), done.output
    (complaint,) = done.report["complaints"]
    assert words in complaint
    assert complaint in done.output


def test_a_death_after_the_last_benchmark_fails_it(tmp_path):
    (tmp_path / "b.textproto").write_text(
        f"convolution_benchmark {{ {SHAPES} all_algos: CONVOLUTION_FWD }}"
    )
    flags = ["--proto_path=b.textproto", "--backend=tests.support.gate_kernels:aborts_at_exit"]
    done = run_command(tmp_path, "bench", *flags, "--benchmark_min_time=0", env=ENV)
    assert (done.status, "SIGABRT" in done.output) == (1, True), done.output


@pytest.mark.parametrize("kernel", ["exits", "calls_c_exit"])
def test_a_kernel_in_process_cannot_choose_the_exit_status(tmp_path, kernel):
    write_cases(tmp_path, 1)
    done = run(tmp_path, "--nv_in_process", n1=kernel)
    assert (done.status, done.report["complete"]) == (1, False)
    assert "the back end ended the process" in done.output


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("kernel", "outcome"), [("calls_sys_exit", "crashed"), ("forks", "passed")]
)
def test_exits_in_process_that_leave_it_running(client_of, kernel, outcome):
    real_exit = os._exit
    with client_of(kernel, in_process=True) as client:
        assert [row.outcome for row in client.check(ITEM)] == [outcome]
    assert os._exit is real_exit
