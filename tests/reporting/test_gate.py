"""A run is judged and described from its rows alone, with no pytest session."""

import pytest

from nvlibs_test.cases.writer import case_text
from nvlibs_test.reporting.gate import judge_run
from nvlibs_test.reporting.row_fields import completed_row
from nvlibs_test.reporting.terminal import Line, item_result, summary_lines
from tests.support.faulty_kernels import zeros
from tests.support.project import SHAPES
from tests.support.rows import report, row
from tests.support.running import check, items

PASS, REFUSED = row("x"), row("y", "unsupported")


def judged(rows, **arguments):
    run = report(*rows)
    return run, judge_run(run, [[one] for one in run.rows], **arguments)


@pytest.mark.parametrize(
    ("rows", "arguments", "result"),
    [
        ([PASS, REFUSED], {}, (0, False)),
        ([PASS, row("y", "exact")], {}, (1, False)),
        ([PASS], {"deaths": ["it died"]}, (1, False)),
        ([PASS, REFUSED], {"max_unsupported": 0.4}, (1, True)),
        ([PASS, *[REFUSED] * 10], {}, (1, True)),
        ([row("x", "internal")], {}, (3, False)),
        ([PASS], {"bad_flags": ["no match"]}, (4, False)),
        ([REFUSED], {}, (5, True)),
    ],
)
def test_the_status(rows, arguments, result):
    assert judged(rows, **arguments)[1] == result


def test_the_summary_says_why_nothing_was_checked():
    run, result = judged([REFUSED])
    assert summary_lines(run, too_little_checked=result.too_little_checked)[1:] == [
        Line("rows (item and algorithm): 1 unsupported"),
        Line("nothing was checked", bad=True),
        Line("  1 unchecked: unsupported went wrong", bad=True),
    ]


def test_a_failure_is_described_without_a_rerun_command():
    (item,) = items(f"{SHAPES} all_algos: CONVOLUTION_FWD")
    (failed,) = check(zeros, item)
    outcome, text = item_result(item, [completed_row(failed, item, case_text(item))])
    assert (outcome, "[wrong values]" in text, "rerun" in text) == ("failed", True, False)
    assert text.endswith(f"<text>:1: {item.problem.describe()}")
