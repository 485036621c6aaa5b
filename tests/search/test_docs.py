import re

import pytest

from nvlibs_test.backends.numpy.backend import NumpyBackend
from nvlibs_test.cases.loader import load_text
from tests.support.running import ROOT, check


@pytest.mark.parametrize("page", ["findings.md", "fuzzing.md"])
def test_an_honest_back_end_passes_the_cases_that_are_blamed_on_libraries(page):
    blocks = re.findall(r"```textproto\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert blocks
    for item in load_text("".join(blocks)).items:
        assert {row.outcome for row in check(NumpyBackend(), item)} == {"passed"}, item.id
