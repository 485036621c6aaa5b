import random

import pytest

from nvlibs_test.core.errors import BadInput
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


@pytest.mark.parametrize("text", MEANINGS)
def test_meaning(tmp_path, text):
    found = from_text(tmp_path, text)
    assert (found.problems, found.remarks()) == (problems(MEANINGS[text]), [])


def test_any_geometry_survives_being_written_as_a_descriptor(tmp_path):
    rng = random.Random(1)
    drawn = [p for _ in range(300) if min((p := random_problem(rng)).pad_before) >= 0]
    for p in drawn:
        parts = [f"g{p.groups}", f"mb{p.x.shape[0]}", f"ic{p.x.shape[1]}", f"oc{p.w.shape[0]}"]
        for c, a in zip("dhw"[-len(p.axes) :], p.axes):
            numbers = (a.size, a.outputs, a.taps, a.stride, a.before, a.dilation - 1)
            parts += [f"{key}{c}{number}" for key, number in zip("iokspd", numbers)]
        rng.shuffle(parts)
        (q,) = from_text(tmp_path, "--dir=FWD_D " + "".join(parts)).problems
        assert (q.x.shape, q.w.shape, q.y.shape) == (p.x.shape, p.w.shape, p.y.shape)
        assert [a[:5] for a in q.axes] == [a[:5] for a in p.axes]
    assert len(drawn) > 100


def test_lists_multiply_and_options_outlive_an_included_file(tmp_path):
    (tmp_path / "shapes").write_text(f"{SMALL} --mb=5")
    found = from_text(tmp_path, f"--dir=FWD_D, \\\n BWD_D --dt=f32,\\\nf16 --batch=shapes {SMALL}")
    assert {(p.direction, p.x.dtype.name, p.x.shape[0]) for p in found.problems} == {
        (direction, dtype, batch)
        for direction in ("fwd", "bwd_data")
        for dtype in ("float32", "float16")
        for batch in (2, 5)
    }


def test_what_no_case_can_state_is_listed(tmp_path):
    found = from_text(
        tmp_path,
        f"--dt=f8_e5m2 {SMALL}\n--reset g3{SMALL}\n--stag=aBx16b --attr-post-ops=tanh {SMALL}\n"
        f"--reset --dir=BWD_WB --attr-fpmath=tf32 {SMALL}\n--matmul 3x4:4x5\n",
    )
    assert found.remarks() == [
        "left out: input:1: no case has the type f8_e5m2",
        "left out: input:2: ic4 and oc6 do not divide into 3 groups",
        "left out: input:5: --matmul is neither convolution nor pooling",
        "changed: input:3: no case has the layout --stag=aBx16b, so it is NCHW",
        "changed: input:3: --attr-post-ops=tanh is ignored",
        "changed: input:4: no case checks the gradient of a bias",
        "changed: input:4: --attr-fpmath is ignored",
    ]
    assert found.problems == problems(conv(X, W, rest="bias: true"), conv(X, W, rest=BWD_FILTER))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ic4ih8oc6kh3kw5", "iw is missing"),
        ("ic4ih8oc6kh3x", "expected a key and a number"),
        ("ic4id8ih8oc6kd1kh1", "spatial axes"),
        ("ic4ih2oc6kh5", "oh would be -2"),
        ("ic4ih8kh3", "oc is missing"),
        (f"--dir=FWD {SMALL}", "did you mean FWD_"),
        ("--batch=absent", "no such file"),
        ("--batch=input", "includes itself"),
    ],
)
def test_errors_name_the_line(tmp_path, text, cause):
    with pytest.raises(BadInput, match=f"input:2: .*{cause}"):
        from_text(tmp_path, f"{SMALL}\n{text}")


@pytest.mark.shared
def test_real_shape_files_import_whole():
    paths = list((SHARED / "benchdnn").glob("shapes_*"))
    for path in paths:
        found = imported(path)
        lines = [line for line in path.read_text().split("\n") if line and line[0] != "#"]
        assert (found.entries, len(found.problems), found.remarks()) == (len(lines), len(lines), [])
    assert paths
