"""The C programs of `shrink --script`, built on the real headers and run on the stand-in."""

from pathlib import Path

import pytest

from nvlibs_test.core.settings import Settings
from nvlibs_test.search.client import SearchClient, failures
from nvlibs_test.search.scripts.running import run_c
from nvlibs_test.search.scripts.writing import script_for
from tests.support.running import items
from tests.support.scripts import every_script, passing_calls, script_of

pytestmark = pytest.mark.needs("cupy", "nvidia.cudnn", "nvidia.cu13")
CONV = "input { dimension: [1, 2, 3, 3] } filter { dimension: [2, 2, 2, 2] }"


@pytest.fixture(params=["cudnn", "cudnn-graph"])
def client(request, standin, monkeypatch):
    monkeypatch.setenv("CC", "cc -Wall -Werror")
    settings = Settings(request.param, standin, in_process=True, reference="cpu")
    with SearchClient(settings) as client:
        yield client


def run(client, script, **variables):
    return run_c(script, Path(client.environment["library"]), variables)


def test_each_operations_program_passes_a_right_result(client):
    seen = set()
    for item, algo in passing_calls(client):
        if item.problem.direction != "bwd_data":  # It is as bwd_filter, and compiling takes time.
            script = script_of(client, item, algo).script
            assert run(client, script).status == 0, script
            seen.add(f"{item.problem.operation} {item.problem.direction}")
        if item.problem.operation == "pool_indices":
            script = next(s for s in every_script(client, item, algo) if "(result, taps," in s)
            assert run(client, script).status == 0, script
    assert seen >= {"conv fwd", "conv bwd_filter", "fused_conv fwd", "pool fwd", "pool bwd"}


def test_a_program_fails_until_the_fault_is_repaired(client, monkeypatch):
    item = items(CONV)[0]
    with monkeypatch.context() as patch:
        patch.setenv("STANDIN_FAULT", "skips_an_element")
        script = script_for(failures(item, client.rows(item))[0], client)
    assert script.fails and "element 0 found " in script.output, script
    assert run(client, script.text) == (0, "wrong: 0 of 8 elements")


def test_the_program_for_a_crash_is_saved_before_the_call(client, tmp_path):
    item = items(CONV)[0]
    script_of(client, item, client.rows(item)[0].algo, tmp_path / "draft")
    assert run(client, (tmp_path / "draft").read_text(), STANDIN_FAULT="segfault").status == -11
