import pytest

from nvlibs_test.core.errors import BadInput
from nvlibs_test.schema import nvlibs_test_pb2 as pb
from nvlibs_test.schema.outline import MAX_STRING
from nvlibs_test.schema.textproto import parse


def label(text):
    tests = pb.Tests()
    parse(f"convolution_test {{ reference {{\n label: {text}\n}} }}", tests, "file")
    return tests.convolution_test[0].reference.label


@pytest.mark.parametrize("unit", ['"\\', "'\\"])
def test_a_line_of_unclosed_quotes_is_refused(unit):
    with pytest.raises(BadInput, match="file:2: a quote is not closed within the limit of 65,536"):
        label(unit * 500_000)
    with pytest.raises(BadInput, match=r"file:2: .*syntax error"):
        label(unit * 30_000)


def test_a_run_of_backslashes_is_limited():
    assert label('"' + "\\" * 200 + '"') == "\\" * 100
    with pytest.raises(BadInput, match="file:2: past the limit of 200 backslashes"):
        label('"' + "\\" * 202 + '"')


def test_a_string_may_reach_the_limit():
    assert len(label(f'"{"a" * MAX_STRING}"')) == MAX_STRING
    with pytest.raises(BadInput, match="the limit"):
        label(f'"{"a" * (MAX_STRING + 1)}"')
