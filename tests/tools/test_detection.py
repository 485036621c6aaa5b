import pytest

from tools.faults import GROUPS, faults_of
from tools.faults.planting import JUDGES, cheapest_first, first_catch
from tools.faults.pooling import LOWEST_FINITE


def _named(start):
    (fault,) = (f for group in GROUPS for f in faults_of(group) if f.name.startswith(start))
    return fault


@pytest.mark.parametrize("group", GROUPS)
def test_standard_catches_every_planted_fault(group):
    items = cheapest_first("standard")
    assert [fault.name for fault in faults_of(group) if not first_catch(fault, items)] == []


def test_infinities_are_asked_for_by_pooling_and_not_by_standard():
    assert first_catch(LOWEST_FINITE, cheapest_first("pooling"))
    assert not first_catch(LOWEST_FINITE, cheapest_first("standard"))


def test_there_are_enough_faults_and_each_has_its_own_name():
    names = [fault.name for group in GROUPS for fault in faults_of(group)]
    assert len(set(names)) == len(names) >= 200


@pytest.mark.parametrize(
    ("name", "blind"),
    [("the result is all zeros", "upstream"), ("TF32 in spite of FMA_MATH", "integers")],
)
def test_each_other_judge_has_its_blind_spot(name, blind):
    items = cheapest_first("standard")
    assert [judge for judge in JUDGES if not first_catch(_named(name), items, judge)] == [blind]
