import pytest

from nvlibs_test.cases.benchmarks import benchmark_suites, load_benchmark_paths, load_benchmark_text
from nvlibs_test.core.errors import BadInput
from tests.support.benchmark_files import SHAPES, benchmark
from tests.support.running import SHARED, case, run_command


@pytest.mark.parametrize(
    ("selection", "directions", "algo", "fastest"),
    [
        ("", ["fwd", "bwd_data", "bwd_filter"], None, False),
        ("all_algos: CONVOLUTION_BWD_DATA", ["bwd_data"], None, False),
        ("find_algo: CONVOLUTION_BWD_FILTER", ["bwd_filter"], None, True),
        ("find_algo: 0", ["fwd", "bwd_data", "bwd_filter"], None, True),
        ("fwd_algo: CONVOLUTION_FWD_ALGO_FFT", ["fwd"], "CONVOLUTION_FWD_ALGO_FFT", False),
    ],
)
def test_selection(selection, directions, algo, fastest):
    items = load_benchmark_text(benchmark(f"{selection} workspace_limit: 9 tolerance: 0.5")).items
    assert [item.id for item in items] == [f"text/b/{direction}" for direction in directions]
    found = {(i.algo, i.fastest, i.workspace_limit, i.tolerance) for i in items}
    assert found == {(algo, fastest, 9, 0.5)}


def test_only_a_true_duplicate_is_numbered():
    text = "".join(benchmark(f"find_algo: {direction}") for direction in (1, 2, 1))
    ids = [item.id for item in load_benchmark_text(text).items]
    assert ids == ["text/b/fwd", "text/b/bwd_data", "text/b/fwd#2"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (benchmark("convolution { group_count: 3 }"), 'f:2: case "b": the input\'s 4 channels'),
        (benchmark("find_algo: 9"), 'f:2: case "b": find_algo has no value 9'),
        (benchmark("tolerance: -1"), 'f:2: case "b": tolerance must be finite'),
        (benchmark("fnd_algo: 1"), 'f:2: case "b": unknown field fnd_algo .* find_algo'),
        ("\n" + case(SHAPES), "f:2: this is a case file, not a benchmark file"),
    ],
)
def test_errors_name_the_line(text, message):
    with pytest.raises(BadInput, match=message):
        load_benchmark_text(text, "f")


def test_lint_takes_both_kinds_of_file(tmp_path):
    (tmp_path / "a.textproto").write_text("# convolution_benchmark {}\n" + case(SHAPES))
    (tmp_path / "b.textproto").write_text(benchmark("find_algo: 1 convolution { pad: 1 }"))
    run = run_command(tmp_path, "lint", ".")
    assert run.status == 0
    assert "a.textproto: 3 items" in run.output and "b.textproto: 1 items" in run.output
    assert 'warning: b.textproto:2: case "b": pad [1] on 2 spatial axes' in run.output


def test_shipped_files_load_without_warnings():
    files = load_benchmark_paths(benchmark_suites().values())
    assert {"resnet50", "inception", "depthwise"} <= benchmark_suites().keys()
    assert all(file.items and not file.warnings for file in files)
    assert not [item.id for file in files for item in file.items if "#" in item.id]


def test_resnet50_adds_up_to_the_network():
    (file,) = load_benchmark_paths([benchmark_suites()["resnet50"]])
    work = {i.label.partition("/")[0]: i.problem.multiply_adds // 32 for i in file.items}
    total = work["stem"] + work["res2_first_reduce"] + work["res2_expand"]  # Its shortcut's shape.
    total += 3 * (work["res2_3x3"] + work["res2_expand"]) + 2 * work["res2_reduce"]
    for stage, blocks in ((3, 4), (4, 6), (5, 3)):
        once = ("shortcut", "first_reduce", "first_3x3", "expand")
        total += sum(work[f"res{stage}_{name}"] for name in once)
        total += (blocks - 1) * sum(work[f"res{stage}_{n}"] for n in ("reduce", "3x3", "expand"))
    assert total / 1e9 == pytest.approx(4.087, abs=0.001)  # 4.089 with the final linear layer.


@pytest.mark.shared
def test_upstreams_file_loads_unchanged():
    (file,) = load_benchmark_paths([SHARED / "nvidia_libs_test/cudnn_benchmarks.textproto"])
    assert len({item.id for item in file.items}) == 18
    assert all(item.algo for item in file.items)
