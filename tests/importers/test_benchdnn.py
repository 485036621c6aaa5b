import random

import pytest

from nvlibs_test.core.errors import BadInput
from tests.importers.reading import (
    BWD_DATA,  # fmt: skip
    BWD_FILTER,  # fmt: skip
    COUNTED,  # fmt: skip
    HALF_NHWC,  # fmt: skip
    MAX,  # fmt: skip
    conv,  # fmt: skip
    from_text,  # fmt: skip
    imported,  # fmt: skip
    pool,  # fmt: skip
    problems,  # fmt: skip
)
from tests.support.running import SHARED
from tools.random_problems import random_problem

SMALL = "ic4ih8oc6kh3"
X, W = [2, 4, 8, 8], [6, 4, 3, 3]
INT8 = "data_type: DATA_INT8"

MEANINGS = {
    SMALL: conv(X, W, rest="bias: true"),
    "--dir=FWD_D mb3_g2ic4oc6_iw9kw3sw2dw1pw1": conv(
        [3, 4, 9], [6, 2, 3], "pad: 1 filter_stride: 2 dilation: 2 group_count: 2"
    ),
    "--dir=FWD_I ic4id5oc6kd2 --mb=9": conv([2, 4, 5, 5, 5], [6, 4, 2, 2, 2]),
    "--dir=FWD_I --mb=9 ic4ih8iw7oc6kh3kw2ih5": conv([9, 4, 5, 7], [6, 4, 3, 2]),
    # The output's size sets the trailing pad, and a missing leading one is half the total.
    "--dir=FWD_D ic4iw8oc6ow8kw4": conv([2, 4, 8], [6, 4, 4], "pad: 1 pad_after: 2"),
    "--dir=FWD_D ic4iw8oc6ow3kw3": conv([2, 4, 8], [6, 4, 3], "pad: -1 pad_after: -2"),
    "--dir=FWD_D ic4iw8oc6ow4kw3sw2pw1": conv([2, 4, 8], [6, 4, 3], "pad: 1 filter_stride: 2"),
    # C's division gives one output where the floor gives none.
    "--dir=FWD_D ic4iw2oc6kw3sw2": conv([2, 4, 2], [6, 4, 3], "pad_after: 1 filter_stride: 2"),
    f"--dir=BWD_D --dt=f16 --stag=axb {SMALL}": conv(X, W, "", BWD_DATA, HALF_NHWC),
    f"--dir=BWD_W --cfg=bf16bf16f32 {SMALL}": conv(
        X, W, "", f"{BWD_FILTER} output {{ data_type: DATA_FLOAT }}", "data_type: DATA_BFLOAT16"
    ),
    f"--dt=f16 --reset --attr-post-ops=sum:0.5+relu {SMALL}": conv(
        X, W, rest="bias: true beta: 0.5 activation: RELU"
    ),
    f"--dir=FWD_I --dt=f16 --dt= --attr-post-ops=clip:0:6 {SMALL}": conv(
        X, W, rest="activation: RELU6"
    ),
    f"--dir=FWD_I --strides=600x1x70x5:: {SMALL}": conv(X, W, tensor="stride: [600, 1, 70, 5]"),
    "--dt=s8 --attr-scales=src:common:0.25+dst:common:2 --attr-zero-points=src:common:-3 "
    + SMALL: conv(
        X, W, "",
        "bias: true quantization { input_scale: 0.25 input_zero_point: -3 output_scale: 2 }", INT8,
    ),
    f"./benchdnn --conv -v1 --mode=P \\\n --dir=FWD_I \\\n {SMALL} # ic1ih1oc1kh1": conv(X, W),
    f"--match=.*b --dir=FWD_I ic1ih1oc1kh1na {SMALL}nb": conv(X, W),
    "--deconv --dir=FWD_D ic6iw4oc4kw3sw2pw1": conv(
        [2, 4, 7], [6, 4, 3], "pad: 1 filter_stride: 2", BWD_DATA
    ),
    "ic4ih8kh3sh2": pool(X, MAX, "window: [3, 3] stride: [2, 2]"),
    "--pool --alg=avg_p --dir=BWD_D ic4iw8ow4kw3sw2pw0": pool(
        [2, 4, 8], COUNTED, "window: 3 stride: 2 pad_after: 1", "direction: POOLING_BWD"
    ),
}  # fmt: skip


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
