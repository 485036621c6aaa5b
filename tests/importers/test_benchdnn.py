import random

import pytest

from nvlibs_test.core.errors import BadInput
from nvlibs_test.importers import benchdnn
from tests.support.benchdnn_lines import MEANINGS, SMALL, W, X
from tests.support.importing import (
    BWD_FILTER,
    conv,
    from_text,
    imported,
    problems,
)
from tests.support.running import SHARED
from tools.random_problems import random_problem


def read(folder, text):
    return from_text(folder, text, driver="conv")


@pytest.mark.parametrize("text", MEANINGS)
def test_meaning(tmp_path, text):
    found = read(tmp_path, text)
    assert (found.problems, found.remarks()) == (problems(MEANINGS[text]), [])


@pytest.mark.parametrize(
    ("stated", "sizes", "strides"),
    [
        ("15x3x1", "ic4oc6", (15, 3, 1)),
        ("24x8x3x1", "g2ic4oc6", (8, 3, 1)),
        ("8x3x3x1", "g4ic4oc4", (8, 3, 1)),
        ("30x8x3x1", "g2ic4oc6", None),  # No one stride steps through the filters of all groups.
    ],
)
def test_a_filters_strides(tmp_path, stated, sizes, strides):
    found = read(tmp_path, f"--dir=FWD_D --strides=:{stated}: {sizes}iw8kw3")
    (problem,) = found.problems
    assert (problem.w.strides if problem.w.layout == "strided" else None) == strides
    assert bool(found.remarks()) == (strides is None)


def test_any_geometry_survives_being_written_as_a_descriptor(tmp_path):
    rng = random.Random(1)
    drawn = [p for _ in range(300) if min((p := random_problem(rng)).pad_before) >= 0]
    for p in drawn:
        parts = [f"g{p.groups}", f"mb{p.x.shape[0]}", f"ic{p.x.shape[1]}", f"oc{p.w.shape[0]}"]
        for c, a in zip("dhw"[-len(p.axes) :], p.axes):
            numbers = (a.size, a.outputs, a.taps, a.stride, a.before, a.dilation - 1)
            parts += [f"{key}{c}{number}" for key, number in zip("iokspd", numbers)]
        rng.shuffle(parts)
        (q,) = read(tmp_path, "--dir=FWD_D " + "".join(parts)).problems
        assert (q.x.shape, q.w.shape, q.y.shape) == (p.x.shape, p.w.shape, p.y.shape)
        assert [a[:5] for a in q.axes] == [a[:5] for a in p.axes]
    assert len(drawn) > 100


def test_lists_multiply_and_options_outlive_an_included_file(tmp_path):
    (tmp_path / "shapes").write_text(f"{SMALL} --mb=5")
    found = read(tmp_path, f"--dir=FWD_D, \\\n BWD_D --dt=f32,\\\nf16 --batch=shapes {SMALL}")
    assert {(p.direction, p.x.dtype.name, p.x.shape[0]) for p in found.problems} == {
        (direction, dtype, batch)
        for direction in ("fwd", "bwd_data")
        for dtype in ("float32", "float16")
        for batch in (2, 5)
    }


def test_what_no_case_can_state_is_listed(tmp_path):
    found = read(
        tmp_path,
        f"--dt=f4_e2m1 {SMALL}\n--reset g3{SMALL}\n--stag=aBx16b --attr-post-ops=mish {SMALL}\n"
        f"--reset --dir=BWD_WB --attr-fpmath=tf32 {SMALL}\n--matmul 3x4:4x5\n",
    )
    assert found.remarks() == [
        "left out: input:1: no case has the type f4_e2m1",
        "left out: input:2: ic4 and oc6 do not divide into 3 groups",
        "left out: input:5: --matmul is neither convolution nor pooling",
        "changed: input:3: no case has the layout --stag=aBx16b, so it is NCHW",
        "changed: input:3: --attr-post-ops=mish is ignored",
        "changed: input:4: no case checks the gradient of a bias",
        "changed: input:4: --attr-fpmath is ignored",
    ]
    assert found.problems == problems(conv(X, W, rest="bias: true"), conv(X, W, rest=BWD_FILTER))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ic4ih8oc6kh3kw5", "iw is missing"),
        ("ic4ih8oc6kh3dw1", "iw is missing"),
        ("--match=[a", "not a POSIX basic regular expression"),
        (r"--match=a\{999\}\{999\}", "expands past 10,000 characters"),
        ("ic4ih8oc6kh3x", "expected a key and a number"),
        ("ic4id8ih8oc6kd1kh1", "spatial axes"),
        ("ic4ih2oc6kh5", "oh would be -2"),
        ("ic4ih8kh3", "oc is missing"),
        (f"--dir=FWD {SMALL}", "choose from FWD_"),
        ("--batch=absent", "no such file"),
        ("--batch=input", "includes itself"),
    ],
)
def test_errors_name_the_line(tmp_path, text, cause):
    with pytest.raises(BadInput, match=f"input:2: .*{cause}"):
        read(tmp_path, f"{SMALL}\n{text}")


HALVES, DOUBLES, KEEPS = "ic4ih8oc6oh4kh3sh2ph1", "ic4ih4oc6oh8kh4sh2ph1", "ic4ih8oc6oh8kh3ph1"


@pytest.mark.parametrize(
    ("text", "driver"),
    [
        (f"{KEEPS} {HALVES}", "conv"),
        (f"{KEEPS} {SMALL} {DOUBLES}", "deconv"),
        ("ic4ih8kh3", "pool"),
    ],
)
def test_the_geometry_of_a_whole_file_tells_its_driver(tmp_path, text, driver):
    (tmp_path / "shapes").write_text(text)
    found = from_text(tmp_path, "--batch=shapes")
    assert found.problems == from_text(tmp_path, f"--{driver} {text}").problems
    assert found.notes == [f"input: it names no driver, and its geometry is that of {driver}"]


@pytest.mark.parametrize("text", [SMALL, KEEPS, f"{HALVES} {DOUBLES}"])
def test_an_ambiguous_file_needs_the_flag(tmp_path, text):
    with pytest.raises(BadInput, match="give --driver=conv or --driver=deconv"):
        from_text(tmp_path, text)
    for driver in ("conv", "deconv"):
        found = from_text(tmp_path, text, driver=driver).problems
        assert {p.conv.transposed for p in found} == {driver == "deconv"}


@pytest.mark.parametrize(
    ("text", "pattern", "count"),
    [
        ("oc6_ic4_kh3_ih8", "^--conv.ic4ih8oc6oh6kh3ph0$", 1),
        ("ic4ih8iw8oc6kh3kw3", "kw3", 0),
        ("mb2ic4ih8oc6kh3sh1", r"mb2\|sh1", 0),
        ("g1ic4ih8iw9oc6kh3kw3sw2dh1nx", "g1ic4ih8iw9oc6oh4ow4kh3kw3sh1sw2ph0pw0dh1dw0nx$", 1),
        ("ic4id5oc6kd2", "ic4id5oc6od4kd2pd0$", 1),
        ("ic4iw5oc6kw2", "ic4iw5oc6ow4kw2pw0$", 1),
        ("--pool ic4ih8kh2sh2", "^--pool.ic4ih8oh4kh2sh2ph0$", 1),
        (f"--mb=5 --dt=f16 --dir=bwd_d {SMALL}", "--dir=BWD_D.--dt=f16:f16:f16.mb5ic4", 1),
        (f"{SMALL}na+b", "na+b", 1),
        (f"{SMALL}naab", "na+b", 0),
        (SMALL, "kh[[:digit:]]", 1),
        # benchdnn stops at the first combination that does not match.
        (f"--mb=3,4,5 {SMALL}", "mb[35]", 1),
    ],
)
def test_match_applies_to_the_reprint(tmp_path, text, pattern, count):
    assert len(read(tmp_path, f"--match={pattern} {text}").problems) == count


def test_lists_past_the_limits_are_refused_before_any_is_expanded(tmp_path):
    values = ",".join(["1"] * 300)
    with pytest.raises(BadInput, match=r"input:1: .*27,000,000 combinations; the limit is 10,000"):
        read(tmp_path, f"--mb={values} --stag={values} --dtag={values} {SMALL}")
    with pytest.raises(BadInput, match="limit of 2,000,000 problems"):
        read(tmp_path, f"--mb={values} --stag={',any' * 30} {f'{SMALL} ' * 300}")


@pytest.mark.parametrize(
    ("last", "limit"), [(SMALL, "includes"), ("-v1 " * 2001, "words")], ids=["includes", "words"]
)
def test_includes_that_double_are_refused(tmp_path, monkeypatch, last, limit):
    monkeypatch.setattr(benchdnn, "_MAX_INCLUDES", 500)
    monkeypatch.setattr(benchdnn, "_MAX_TOKENS", 5000)
    for number in range(30):
        (tmp_path / f"f{number}").write_text(f"--batch=f{number + 1} " * 2)
    (tmp_path / "f30").write_text(last)
    with pytest.raises(BadInput, match=f"the limit of [0-9,]+ {limit}"):
        read(tmp_path, "--batch=f0")


@pytest.mark.shared
def test_real_shape_files_import_whole():
    paths = list((SHARED / "benchdnn").glob("shapes_*"))
    for path in paths:
        found = imported(path, driver="conv")
        lines = [line for line in path.read_text().split("\n") if line and line[0] != "#"]
        assert (found.entries, len(found.problems), found.remarks()) == (len(lines), len(lines), [])
    assert paths
