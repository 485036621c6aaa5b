"""A known-failure file records what was checked, and the gate is red when less is."""

from pathlib import Path

import pytest

from nvlibs_test import Unsupported
from nvlibs_test.reporting.coverage import item_hash
from nvlibs_test.reporting.known_file import KnownFile
from tests.support import faulty_kernels
from tests.support.faulty_kernels import honest, refuses_gradients
from tests.support.project import SHAPES, conv, declines, every_direction

HALF = SHAPES.replace("] }", "] data_type: DATA_HALF }")


def lost(done):
    """The complaint of lost coverage, which is there if and only if the run is red."""
    complaint = "".join(c for c in done.report.get("complaints", ()) if "lost coverage" in c)
    assert bool(done.status) == bool(complaint), done.output
    return complaint


@pytest.fixture
def project(project):
    project.write("cases.textproto", every_direction("a"), every_direction("b"))
    return project


def test_declining_all_gradients_is_red_until_an_update_accepts_it(project):
    whole = project.update(honest)
    red = project.run(refuses_gradients)
    assert "4 of the items" in lost(red)
    assert "forward only (4, such as cases/a/reference/bwd_data)" in red.output
    assert lost(red).endswith("--nv_update_known")
    assert lost(project.run(refuses_gradients, "--nv_backend=k.py:Other"))
    project.update(refuses_gradients)
    assert not lost(project.run(honest))
    assert project.update(honest) == whole


def test_a_known_failure_that_is_declined_is_lost(project):
    project.update({"default": faulty_kernels.zeros, "b": honest})
    assert "no longer run on default" in lost(project.run({"default": declines, "b": honest}))


@pytest.mark.parametrize("flag", ["--gtest_filter=*/a/*", "-k /a/"])
def test_a_filtered_run_is_judged_on_its_own_items_and_updates_only_those(project, flag):
    project.update(honest)
    assert not lost(project.run(honest, flag))
    assert "2 of the items" in lost(project.run(refuses_gradients, flag))
    project.update(refuses_gradients, flag)
    assert "such as cases/b/" in lost(project.run(refuses_gradients))


def test_a_shard_is_judged_on_its_own_items(project):
    project.update(honest)
    shard = {"GTEST_TOTAL_SHARDS": "2", "GTEST_SHARD_INDEX": "1"}
    assert not lost(project.run(honest, env=shard))
    assert lost(project.run(refuses_gradients, env=shard))


def test_an_algorithm_may_be_filtered_out_but_not_vanish(project):
    both = {"a": honest, "b": honest}
    text = project.update(both)
    assert project.update(both, "--nv_algo=a") == text
    assert not lost(project.run({"a": honest}, "--nv_algo=a"))
    assert lost(project.run({"a": refuses_gradients}, "--nv_algo=a"))
    assert "no longer run on b" in lost(project.run({"a": honest}))


def test_an_engine_may_change_its_knobs_but_not_vanish(project):
    project.update({"eng1_k2=4": honest, "eng7": honest})
    assert not lost(project.run({"eng1_k2=5": honest, "eng7_k0=1": honest}))
    assert not lost(project.run({"eng1_k2=5": honest, "eng7": honest}, "--nv_algo=eng1_k2=5"))
    assert "no longer run on eng7" in lost(project.run({"eng1_k2=4": honest}))
    project.update({"eng1": honest})
    assert not lost(project.run({"eng2": honest}))  # The heuristics' first choice.


def test_a_case_may_be_added_but_not_dropped(project):
    project.update(refuses_gradients)
    project.write("cases.textproto", *map(every_direction, "cab"))
    assert not lost(project.run(refuses_gradients))
    project.write("cases.textproto", every_direction("a"), every_direction("DISABLED_b"))
    assert "gone from cases.textproto" in lost(project.run(refuses_gradients))
    assert not lost(project.run(refuses_gradients, "--gtest_filter=*/a/*"))
    project.update(refuses_gradients)


def test_a_disabled_case_that_once_ran_is_not_missed(project):
    project.write("cases.textproto", conv("a"), conv("DISABLED_b"))
    text = project.update(honest, "--gtest_also_run_disabled_tests")
    assert project.update(honest) == text


def test_another_processor_owes_the_float_items_and_then_its_own_record(project):
    def no_half(call):
        if call.x.dtype != "float32":
            raise Unsupported("no half")
        honest(call)

    project.write("cases.textproto", every_direction("a"), every_direction("h", HALF))
    project.update({"a": honest, "b": honest})
    assert not lost(project.run({"a": no_half}, isa="avx2"))
    assert lost(project.run({"a": refuses_gradients}, isa="avx2"))
    project.update({"a": no_half}, isa="avx2")
    assert lost(project.run({"a": no_half, "b": no_half}))
    assert lost(project.run({"a": no_half, "b": no_half}, "--nv_option=threads=1"))


def test_each_back_end_has_its_own_record(project):
    project.update(refuses_gradients)
    project.update(honest, "--nv_backend=numpy")
    assert not lost(project.run(refuses_gradients))


def test_the_hash_of_an_id_never_changes():
    file = KnownFile.read(Path(__file__).parent / "fixtures/known_v2.textproto")
    assert set(file.coverage[0].checked) == {item_hash(f"conv/{c}/reference/fwd") for c in "ab"}
