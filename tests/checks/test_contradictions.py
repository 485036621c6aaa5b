"""An algorithm about which its library's own answers disagree."""

import pytest

from nvlibs_test import Algorithm, Backend
from tests.support.conv_kernels import direct, drops_a_product, layer
from tests.support.running import check


class Contradicted(Backend):
    def __init__(self, kernel, **fields):
        self._kernel, self._fields = kernel, fields

    def algorithms(self, problem):
        return [Algorithm("default", contradiction="the list omits it", **self._fields)]

    def run(self, call, algorithm):
        self._kernel(call)


@pytest.mark.parametrize(
    ("backend", "cause", "said"),
    [
        (Contradicted(direct()), "consistency", "its results are right"),
        (Contradicted(drops_a_product), "rounding", "; also, the list omits it"),
        (Contradicted(None, refusal="no workspace"), "consistency", "; no workspace"),
    ],
)
def test_a_contradiction_fails_its_row_which_also_says_how_the_kernel_did(backend, cause, said):
    (row,) = check(backend, layer())
    assert (row.outcome, row.check) == ("failed", cause)
    assert "the list omits it" in row.reason
    assert row.reason.endswith(said)
