"""Every bad file gets its file, line, label and cause."""

import random

import pytest

from nvlibs_test.cases.loader import load_file, load_paths, load_text, suites
from nvlibs_test.core.errors import BadInput
from nvlibs_test.schema import textproto

GOOD = """# A comment { with a brace.
convolution_test {
  reference {
    label: "mine"
    input { dimension: [2, 6, 8, 8] }
    filter { dimension: [4, 6, 3, 3] }
  }
  test {
    %s
  }
  %s
}
"""

IN_A_TEST = {
    "beta 1": "syntax error",
    "beta: one": "beta takes a number",
    "input { dimension: 4294967296 }": "dimension takes a whole number",
    "convolution { strides: 1 }": "did you mean filter_stride?",
    "inptu {}": "unknown field inptu in ConvolutionConfig; did you mean input?",
    "99: 1": "unknown field 99",
    "input { data_type: HALF }": "did you mean DATA_HALF?",
    "convolution { padding: same }": "did you mean SAME?",
    "input { data_type: 7 }": "data_type has no value 7; choose from DATA_FLOAT (0)",
    "input { data_type: 99999999999 }": "99999999999",
    "fwd_algo: 8": "fwd_algo has no value 8",
    "all_algos: -1": "all_algos has no value -1",
    "filter { dimension: [4, 5, 3, 3] }": "the input has 6 channels, but the filter expects 5",
    "convolution { group_count: 4 }": "6 channels do not divide into 4 groups",
    "convolution { group_count: 3 }": "4 output channels do not divide into 3 groups",
    "convolution { group_count: -1 }": "not positive",
    "filter { dimension: [4, 6, 9, 3] }": "the output is empty",
    "convolution { dilation: [1, 4] }": "spans 9 but the padded input only 8",
    "output { dimension: [2, 4, 8, 8] }": "the geometry gives [2, 4, 6, 6]",
    "input { stride: [384, 64, 7, 1] }": "overlap",
    "input { stride: [999, 64, 16, 2] }": "overlap",
    "output { stride: [144, 0, 6, 1] }": "overlap",
    "input { stride: [384, 64, 8, -1] }": "must not be negative",
    "input { stride: [1] }": "4 dimensions but 1 strides",
    "input { stride: [384, 64, 8, 1] format: TENSOR_NCHW }": "both a format and strides",
    "convolution { padding: VALID pad: [0, 0] }": "together with pads",
    "convolution { padding: SAME pad_after: 1 }": "together with pads",
    "convolution { pad: [1, 1, 1] }": "3 values for 2 spatial axes",
    "convolution { filter_stride: [1, 0] }": "must be positive",
    "convolution { compute_mode: DATA_BFLOAT16 }": "cannot be DATA_BFLOAT16",
    "input { dimension: [2, 6, 0, 8] }": "must be positive",
    "input { dimension: [2, 6, 1, 1, 1, 1] }": "rank must be 3 to 5",
    "filter { dimension: [4, 6, 3] }": "rank 3 but the input has rank 4",
    "tolerance: -1": "not negative",
    "tolerance: nan": "must be finite",
    "one_minus_alpha: inf": "must be finite",
    "find_algo: CONVOLUTION_FWD": "benchmarks only",
}
IN_A_CASE = {
    "values_lower_bound: 2": "reversed",
    "values_lower_bound: 1 values_upper_bound: -1": "reversed",
    "values_upper_bound: inf": "must be finite",
    "values_lower_bound: nan": "must be finite",
    "values_upper_bound: 1e39": "not finite in float32",
}


def error_of(text):
    with pytest.raises(BadInput) as caught:
        load_text(text, "f.textproto")
    return str(caught.value)


@pytest.mark.parametrize("fault", [*IN_A_TEST, *IN_A_CASE])
def test_message(fault):
    text, line = (GOOD % (fault, ""), 9) if fault in IN_A_TEST else (GOOD % ("", fault), 11)
    message = error_of(text)
    assert message.startswith(f'f.textproto:{line}: case "mine": ')
    assert {**IN_A_TEST, **IN_A_CASE}[fault] in message


def test_missing_parts():
    assert error_of("\nconvolution_test {}") == "f.textproto:2: the case has no reference config"
    assert "the input has no dimensions" in error_of("convolution_test { reference {} }")
    assert error_of((GOOD % ("", ""))[:-2]).endswith(
        ':10: case "mine": syntax error: Expected "}".'
    )
    assert "benchmark file" in error_of("convolution_benchmark {}")


def test_a_bare_cr_cannot_hide_cases_in_a_comment():
    assert "bare CR" in error_of((GOOD % ("", "")).replace("\n", "\r"))


@pytest.mark.parametrize(("encoding", "line"), [("latin-1", 4), ("utf-16", 1)])
def test_not_utf8(tmp_path, encoding, line):
    path = tmp_path / "f.textproto"
    path.write_text((GOOD % ("", "")).replace("mine", "miné"), encoding)
    with pytest.raises(BadInput, match=f"f.textproto:{line}: not UTF-8"):
        load_file(path)


def test_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(textproto, "MAX_FILE_BYTES", 1 << 20)
    (tmp_path / "f").write_text(" " * (2 << 20))
    with pytest.raises(BadInput, match="limit of 1 MiB"):
        load_file(tmp_path / "f")


def test_all_errors_of_all_files_are_listed(tmp_path):
    (tmp_path / "a.textproto").write_text(GOOD % ("tolerance: -1", "") * 2)
    with pytest.raises(BadInput) as caught:
        load_paths([tmp_path, tmp_path / "gone.textproto"])
    first, second, third = str(caught.value).split("\n")
    assert "a.textproto:9:" in first
    assert "a.textproto:21:" in second
    assert third.endswith("gone.textproto: No such file or directory")


def test_damaged_files_load_or_get_a_located_message():
    rng = random.Random(0)
    cases = suites()["smoke"].read_text().split("\n\n")
    junk = [*"{}<>[]:,;\"'\\#-\0", "0", "-1", "1e99", "2147483647", "test {}", '"\\xff"', "[a.b]"]
    refused = 0
    for _ in range(2000):
        words = rng.choice(cases).split(" ")
        for _ in range(rng.randint(1, 2)):
            words[rng.randrange(len(words))] = rng.choice(rng.choice((junk, words)))
        try:
            load_text(" ".join(words), "f")
        except BadInput as error:
            refused += 1
            assert str(error).split(":")[1].isdigit()
    assert 500 < refused < 2000
