import types

import pytest

from nvlibs_test.worker import call_log


@pytest.fixture
def ends(tmp_path, monkeypatch):
    """The worker's end, the parent's, and the parent's clock."""
    clock = types.SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(call_log, "time", clock)
    with open(tmp_path / "calls", "w+b") as file:
        yield call_log.CallLog(file.fileno()), call_log.CallLog(file.fileno()), clock


def test_each_call_has_its_own_time(ends):
    worker, parent, clock = ends
    for _ in range(3):
        with worker.watch("same", 5):
            parent.check_time()
            clock.now += 4
            parent.check_time()
    worker.enter("same", 5)
    parent.check_time()
    clock.now += 5
    with pytest.raises(TimeoutError, match="within 5 seconds"):
        parent.check_time()


def test_time_between_calls_is_not_limited(ends):
    worker, parent, clock = ends
    with pytest.raises(ValueError), worker.watch("raises", 5):
        raise ValueError
    parent.check_time()
    clock.now += 1000
    parent.check_time()
    assert parent.algorithm() is None


def test_silence_counts_only_unanswered_probes_between_calls(ends):
    worker, parent, clock = ends
    silence = call_log.ProbeCounter(parent)

    def probes(count):
        sent = 0
        for _ in range(count):
            clock.now += 1000  # As if the run had been suspended.
            sent += silence.probe_is_due()
        return sent

    with worker.watch("slow", 1e9):
        worker.answer_probe()
        assert (probes(5), parent.algorithm()) == (0, "slow")
    assert (probes(5), silence.seconds) == (4, 4)
    worker.answer_probe()
    assert (probes(1), silence.seconds, silence.answers) == (0, 0, 1)


@pytest.mark.parametrize("name", ["a", "two\nlines, é\0", "long" * 50_000], ids=len)
def test_the_blame_falls_on_the_last_name_whole(ends, name):
    worker, parent, _ = ends
    worker.enter("an earlier name", 5)
    with pytest.raises(SystemExit), worker.watch(name, 5):
        raise SystemExit
    assert parent.algorithm() == name
