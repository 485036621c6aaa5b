"""A worker that was told of the next item gives the same rows, whatever is asked of it then."""

import pytest

from nvlibs_test.core.settings import Settings
from nvlibs_test.worker.client import WorkerClient
from tests.support.running import ROOT, items

FINE, CRASHES = (
    items(f"input {{ dimension: [{n}, 2, 5, 5] }} filter {{ dimension: [2, 2, 3, 3] }}")[0]
    for n in (1, 2)
)


@pytest.fixture
def client(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.setenv("n2", "segfaults")
    with WorkerClient(Settings("tests.support.gate_kernels:Scripted")) as started:
        yield started


def test_a_crash_is_blamed_on_the_item_that_was_expected_and_on_no_other(client):
    client.expect(CRASHES)
    assert [row.outcome for row in client.check(CRASHES)] == ["crashed"]
    client.check(FINE)
    client.expect(CRASHES)
    assert [row.outcome for row in client.check(FINE)] == ["passed"]
    client.expect(CRASHES)
    client.close()
    assert client.deaths == []
