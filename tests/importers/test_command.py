import argparse
import re

import pytest

from nvlibs_test.cases.loader import load_file, load_text
from nvlibs_test.cli import import_
from nvlibs_test.core.errors import BadInput
from nvlibs_test.importers.findings import Findings
from tests.support.importing import conv, from_text, imported, problems
from tests.support.onnx_models import model
from tests.support.running import run_command, run_pytest, run_python

SMALL = "ic4ih8oc6kh3"
X, W = [2, 4, 8, 8], [6, 4, 3, 3]


def test_from_two_files_to_a_verdict(tmp_path):
    (tmp_path / "shapes").write_text(f'{SMALL}n"net:first*2"\n{SMALL}nagain\n--dt=s4 {SMALL}\n')
    (tmp_path / "log").write_text("MIOpenDriver pool -n 1 -H 6 -W 6\n")
    run = run_command(
        tmp_path, "import", "shapes", "log", "--driver=conv", "--output=out/net.textproto"
    )
    assert (run.status, run.output.splitlines()) == (
        0,
        ["left out: shapes:3: no case has the type s4", "3 items, 1 left out, 0 changed"],
    )
    text = (tmp_path / "out/net.textproto").read_text()
    assert "# left out: shapes:3: no case has the type s4\n" in text
    assert "# shapes:1 and 1 more\n" in text
    run = run_pytest(tmp_path, "--proto_path=out", "--nv_backend=numpy")
    assert run.status == 0, run.output
    assert {row["id"] for row in run.rows if row["outcome"] == "passed"} == {
        "net/net_first_2/reference/fwd",
        "net/max_1x3x6x6_3x3/reference/fwd",
        "net/max_1x3x6x6_3x3/reference/bwd",
    }


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        (f"{SMALL}\nic4?", [], "input:2: ic4?: expected a key"),
        (f"--dt=s4 {SMALL}", [], "no case has the type s4\nnothing could be imported"),
        (SMALL, ["--format=cudnn"], "input: it holds no convolution or pooling"),
        (SMALL, ["--batch=0"], "0 is not a whole number from 1"),
        (SMALL, ["--output=input"], "it is the file being imported"),
    ],
)
def test_bad_input_exits_4_and_loses_nothing(tmp_path, text, flags, cause):
    (tmp_path / "input").write_text(text)
    (tmp_path / "out").write_text("earlier")
    run = run_command(tmp_path, "import", "input", "--output=out", "--driver=conv", *flags)
    assert run.status == 4
    assert cause in run.output
    assert [(tmp_path / name).read_text() for name in ("input", "out")] == [text, "earlier"]


@pytest.mark.needs("onnx")
def test_a_model_with_a_layer_left_out_needs_partial(tmp_path):
    subject = model("float[2,4,H,8] x", "a = LpPool<kernel_shape=[2,2]>(x) y = GlobalMaxPool(a)")
    (tmp_path / "m.onnx").write_bytes(subject.SerializeToString())
    command = ["import", "m.onnx", "--shape=x=2x4x8x8", "--shape=x=2x4x9x8", "--output=out"]
    run = run_command(tmp_path, *command)
    assert (run.status, (tmp_path / "out").exists()) == (4, False)
    assert "no case stands for ai.onnx.LpPool" in run.output
    assert "--partial" in run.output
    assert run_command(tmp_path, *command, "--partial").status == 0
    assert [item.problem.x.shape[2] for item in load_file(tmp_path / "out").items] == [7, 8]


def test_the_examples_in_the_help_are_valid_commands():
    import_.add_arguments(parser := argparse.ArgumentParser())
    examples = re.findall(r"^  nvlibs-test import (.*)", parser.format_help(), re.MULTILINE)
    assert [parser.parse_args(example.split()).output.suffix for example in examples] == [
        ".textproto"
    ] * 3


def test_a_missing_onnx_names_the_extra(tmp_path):
    code = "import sys; sys.modules['onnx'] = None; from nvlibs_test.cli.main import run; run()"
    run = run_python(tmp_path, "-c", code, "import", "model.onnx")
    assert run.status == 4
    assert "pip install 'nvlibs-test[onnx]'" in run.output


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "no sign of a known format"),
        (SMALL.encode("utf-16"), "save text as UTF-8"),
        (f"{SMALL}\nMIOpenDriver conv".encode(), "could be benchdnn or miopen; give --format"),
    ],
)
def test_a_format_is_never_guessed(tmp_path, data, cause):
    (tmp_path / "input").write_bytes(data)
    with pytest.raises(BadInput, match=cause):
        imported(tmp_path / "input")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"batch": 7}, [conv([7, 4, 8, 8], W, rest="bias: true")]),
        ({"plain": True}, [conv(X, W)]),
        ({"all_directions": True}, [conv(X, W, rest="bias: true"), conv(X, W, rest="")]),
        ({"plain": True, "all_directions": True}, [conv(X, W, rest="")]),
    ],
)
def test_options(tmp_path, options, expected):
    assert from_text(tmp_path, f"\ufeff--conv {SMALL}\r\n", **options).problems == problems(
        *expected
    )


def test_a_size_beyond_the_schema_is_left_out(tmp_path):
    found = from_text(tmp_path, f"--conv {SMALL} ic1iw2147483648oc1kw1")
    assert list(found.left_out) == ["a dimension, stride or pad is above 2^31 - 1"]


def test_names_stay_text_and_labels_unique():
    names = ["DISABLED_a", "a", "a", "a_2", '"}\n}x', "/a:b-c/", "\ud800", "层"]
    found = Findings()
    for batch, name in enumerate(names, 1):
        with found.entry(name, name) as entry:
            entry.problems += problems(conv([batch, 4, 8, 8], W))
    assert [item.label for item in load_text(found.text("a\nb").encode().decode()).items] == [
        *("disabled_a", "a", "a_2", "a_2_2", "x", "a_b_c", "7x4x8x8_6x4x3x3", "层")
    ]


def test_standard_output_is_a_case_file(tmp_path):
    (tmp_path / "input").write_text(SMALL)
    code = "import sys; sys.stdout = open('out', 'w'); import nvlibs_test.__main__"
    run = run_python(tmp_path, "-c", code, "import", "input", "--plain", "--driver=conv")
    assert run.output == "1 items, 0 left out, 0 changed\n"
    assert [item.problem for item in load_file(tmp_path / "out").items] == problems(conv(X, W))


def test_the_output_cannot_be_an_included_batch_file(tmp_path):
    (tmp_path / "input").write_text("--batch=shapes")
    (tmp_path / "shapes").write_text(SMALL)
    run = run_command(tmp_path, "import", "input", "--driver=conv", "--output=shapes")
    assert (run.status, run.output) == (4, "cannot write shapes: it is an input of this run\n")
    assert (tmp_path / "shapes").read_text() == SMALL
