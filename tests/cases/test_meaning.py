"""What a case file means."""

import dataclasses
import random

import pytest

from nvlibs_test.cases.loader import load_file, load_paths, load_text, suites
from nvlibs_test.cases.writer import case_text
from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, FLOAT, HALF
from nvlibs_test.core.errors import BadInput
from tests.support.running import SHARED, case, items
from tools.random_problems import random_items

SHAPES = "input { dimension: [2, 8, 17, 17] } filter { dimension: [16, 8, 3, 3] }"


def overlaid(base, test):
    return items(f"{SHAPES} {base}", f"test {{ {test} }}")[-1]


def test_defaults():
    loaded = items(SHAPES)
    assert [item.id for item in loaded] == [
        f"text/2x8x17x17_16x8x3x3/reference/{direction}"
        for direction in ("fwd", "bwd_data", "bwd_filter")
    ]
    p = loaded[0].problem
    assert (p.flip, p.alpha, p.beta, p.groups, p.compute_dtype) == (True, 1, 0, 1, FLOAT)
    assert (p.y.shape, p.y.strides) == ((2, 16, 15, 15), (3600, 225, 15, 1))
    assert (loaded[0].values, loaded[0].algo, loaded[0].workspace_limit) == (None, None, None)


@pytest.mark.parametrize(
    ("name", "dtype", "compute"),
    [("DOUBLE", DOUBLE, DOUBLE), ("HALF", HALF, FLOAT), ("BFLOAT16", BFLOAT16, FLOAT)],
)
def test_filter_and_output_follow_the_input(name, dtype, compute):
    p = overlaid("", f"input {{ data_type: DATA_{name} format: TENSOR_NHWC }}").problem
    assert (p.w.dtype, p.y.dtype, p.compute_dtype) == (dtype, dtype, compute)
    assert (p.w.strides, p.y.strides) == ((72, 1, 24, 8), (3600, 1, 240, 16))


@pytest.mark.parametrize(
    ("size", "taps", "convolution", "before", "after", "outputs"),
    [
        (8, 4, "padding: SAME", 1, 2, 8),
        (8, 4, "padding: SAME_LOWER", 2, 1, 8),
        (8, 3, "padding: SAME filter_stride: 2", 0, 1, 4),
        (9, 3, "padding: SAME dilation: 3", 3, 3, 9),
        (8, 1, "padding: SAME filter_stride: 3", 0, 0, 3),
        (8, 3, "padding: VALID", 0, 0, 6),
        (8, 3, "pad: 2", 2, 2, 10),
        (8, 3, "pad_after: 2", 0, 2, 8),
        (8, 3, "pad: -2 pad_after: 1", -2, 1, 5),
    ],
)
def test_padding(size, taps, convolution, before, after, outputs):
    p = items(
        f"input {{ dimension: [1, 1, {size}] }} filter {{ dimension: [1, 1, {taps}] }}"
        f" convolution {{ {convolution} }}"
    )[0].problem
    assert (p.pad_before, p.pad_after, p.y.shape[2:]) == ((before,), (after,), (outputs,))


def test_a_short_list_is_extended_and_warned_of():
    loaded = load_text(case(f"{SHAPES}\nconvolution {{ pad: 1 }}", "test { beta: 1 }"), "f")
    assert loaded.items[0].problem.pad_before == (1, 0)
    assert loaded.warnings == [
        'f:2: case "2x8x17x17_16x8x3x3": pad [1] on 2 spatial axes means [1, 0]'
    ]


def test_a_test_replaces_lists_oneofs_and_zeros():
    base = "beta: 2 convolution { pad: [1, 1] dilation: [2, 2] } all_algos: CONVOLUTION_FWD"
    test = "beta: 0 convolution { pad: [0, 3] } bwd_data_algo: CONVOLUTION_BWD_DATA_ALGO_0"
    item = overlaid(base, test)
    assert (item.problem.beta, item.problem.pad_after, item.problem.dilation) == (0, (0, 3), (2, 2))
    assert (item.problem.direction, item.algo) == ("bwd_data", "CONVOLUTION_BWD_DATA_ALGO_0")
    assert item.id.endswith("/test1/bwd_data")


def test_alternatives_displace_each_other():
    strides, nhwc = "output { stride: [4000, 225, 15, 1] }", "output { format: TENSOR_NHWC }"
    assert overlaid(strides, nhwc).problem.y.layout == "NHWC"
    assert overlaid(nhwc, strides).problem.y.strides == (4000, 225, 15, 1)
    pads, same = "convolution { pad: [3, 3] pad_after: [2, 2] }", "convolution { padding: SAME }"
    assert overlaid(pads, same).problem.pad_after == (1, 1)
    assert overlaid(same, pads).problem.pad_after == (2, 2)


@pytest.mark.parametrize(
    ("bounds", "values"),
    [("values_lower_bound: -2", (-2, 1)), ("values_upper_bound: 5", (0, 5)), ("", None)],
)
def test_value_bounds(bounds, values):
    assert items(SHAPES, bounds)[0].values == values


def test_strides_may_interleave_without_overlapping():
    config = "input { dimension: [1, 2, 3] stride: [0, 3, 2] } filter { dimension: [1, 2, 1] }"
    assert items(config)[0].problem.x.span == 8


def test_ids_are_unique(tmp_path):
    text = "".join(
        case(f'{SHAPES} all_algos: CONVOLUTION_FWD label: "{label}"', tests)
        for label, tests in [("a", 'test { label: "reference" }'), ("a", ""), ("a#2", "")]
    )
    for folder in "xy":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "f.textproto").write_text(text)
    first, second = load_paths([tmp_path, tmp_path / "x" / "f.textproto"])
    assert [item.id for item in first.items] == [
        "f/a/reference/fwd",
        "f/a/reference#2/fwd",
        "f/a#2/reference/fwd",
        "f/a#2#2/reference/fwd",
    ]
    assert second.items[0].id == "f#2/a/reference/fwd"


def test_a_disabled_base_disables_its_tests_but_not_the_reverse():
    fwd = f"{SHAPES} all_algos: CONVOLUTION_FWD"
    assert [i.disabled for i in items(f'{fwd} label: "DISABLED_a"', 'test { label: "b" }')] == [
        1,
        1,
    ]
    assert [i.disabled for i in items(fwd, 'test { label: "DISABLED_b" }')] == [0, 1]


def test_files_as_editors_save_them(tmp_path):
    text = f'# é\nconvolution_test <\n\treference: {{ {SHAPES} label: "卷积 {{#" }}'
    text += "\n\ttest: [{},\n{}]\n>"
    path = tmp_path / "f.textproto"
    path.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert [(item.label, item.line) for item in load_file(path).items[::3]] == [
        ("卷积 {#", line) for line in (3, 4, 5)
    ]


def test_written_cases_load_as_they_were():
    rng = random.Random(0)
    for item in random_items(0, 300):
        label = "".join(rng.choices('a"\\\n{#é\x85\u2028卷', k=4))
        item = dataclasses.replace(item, label=label, tolerance=rng.choice((None, 0.0, 1e-7)))
        (loaded,) = load_text(case_text(item)).items
        assert dataclasses.replace(loaded, id="", file="", line=0) == item


@pytest.mark.parametrize("name", ["smoke", "regressions"])
def test_hand_written_suites_load_without_warnings(name):
    loaded = load_file(suites()[name])
    assert loaded.items
    assert loaded.warnings == []


@pytest.mark.shared
def test_upstream_file_loads_unchanged():
    loaded = load_file(SHARED / "nvidia_libs_test" / "cudnn_tests.textproto").items
    assert len({item.label for item in loaded if not item.disabled}) == 13
    assert len({item.label for item in loaded if item.disabled}) == 5


def test_a_folder_may_hold_other_kinds_of_file(tmp_path):
    (tmp_path / "cases.textproto").write_text(case(SHAPES))
    (tmp_path / "known.textproto").write_text("format_version: 1")
    (tmp_path / "speed.textproto").write_text(f"convolution_benchmark {{ {SHAPES} }}")
    assert [len(file.items) for file in load_paths([tmp_path])] == [3]
    with pytest.raises(BadInput, match="a known-failure file, not a case file"):
        load_paths([tmp_path, tmp_path / "known.textproto"])
    (tmp_path / "speed.textproto").write_text(f"convolution_benchmark {{}} {case(SHAPES)}")
    with pytest.raises(BadInput, match="unknown field convolution_benchmark"):
        load_paths([tmp_path])


def test_slashes_in_labels_cannot_make_two_ids_alike():
    fwd = f"{SHAPES} all_algos: CONVOLUTION_FWD"
    text = case(f'{fwd} label: "x/y"') + case(f'{fwd} label: "x"', 'test { label: "y/reference" }')
    assert [item.id for item in load_text(text).items] == [
        "text/x/y/reference/fwd",
        "text/x/reference/fwd",
        "text/x/y/reference#2/fwd",
    ]


def test_stems_that_print_alike_get_different_ids(tmp_path):
    for stem in ("a\t", "a\\t"):
        (tmp_path / f"{stem}.textproto").write_text(case(SHAPES))
    assert len({file.items[0].id for file in load_paths([tmp_path])}) == 2


def test_linked_folders_are_read_once_and_last(tmp_path):
    for folder in ("cases/z", "elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "f.textproto").write_text(case(SHAPES))
    for name, target in (("a", "../elsewhere"), ("b", "z"), ("z/loop", "..")):
        (tmp_path / "cases" / name).symlink_to(target)
    found = [file.path for file in load_paths([tmp_path / "cases"])]
    assert found == [str(tmp_path / "cases" / folder / "f.textproto") for folder in "za"]
    (tmp_path / "cases/gone").symlink_to("unmounted")
    with pytest.raises(BadInput, match="gone: the link leads nowhere"):
        load_paths([tmp_path / "cases"])


@pytest.mark.parametrize(
    ("name", "text", "named", "blamed"),
    [
        ("a.textproto", "# None yet.", "a.textproto", "a.textproto"),
        ("other/a.txt", case(SHAPES), "other", "other"),
        ("other/a.textproto", "format_version: 1", "other", "other"),
        ("good/a.textproto", "\n", "good", "good/a.textproto"),
    ],
)
def test_a_good_path_does_not_hide_an_empty_one(tmp_path, name, text, named, blamed):
    for file, content in (("good/f.textproto", case(SHAPES)), (name, text)):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(content)
    with pytest.raises(BadInput) as caught:
        load_paths([tmp_path / "good", tmp_path / named])
    assert str(caught.value) == f"{tmp_path / blamed}: it holds no case"
