import itertools
import random

import pytest

from nvlibs_test.sampling.covering import among, cover, triples

FACTORS = {"a": range(4), "b": range(3), "c": range(3), "d": range(2), "e": range(5)}


def _seen(rows, group):
    return {tuple(row[name] for name in group) for row in rows}


@pytest.mark.parametrize("seed", range(10))
def test_exactly_the_feasible_combinations_are_covered(seed):
    rng = random.Random(seed)
    valid = rng.sample(list(itertools.product(*FACTORS.values())), rng.choice((5, 40, 200)))
    every = [dict(zip(FACTORS, levels)) for levels in valid]
    also = triples("a", "b", "d", "e")
    rows = list(cover(FACTORS, rng, also, among(tuple(FACTORS), valid)))
    assert all(row in every for row in rows)
    for group in [*also, *itertools.combinations(FACTORS, 2)]:
        assert _seen(rows, group) == _seen(every, group)


def test_the_array_is_near_its_lower_bound():
    assert 20 <= len(list(cover(FACTORS, random.Random(0)))) <= 26
