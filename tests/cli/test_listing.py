"""`nvlibs-test lint`, `algos` and `backends`."""

from tests.support.running import case, run_command

SHAPES = 'label: "a" input { dimension: [1, 2, 8, 8] } filter { dimension: [3, 2, 3, 3] }'


def test_lint(tmp_path):
    (tmp_path / "f.textproto").write_text(case(f"{SHAPES} convolution {{ pad: 1 }}"))
    run = run_command(tmp_path, "lint", "f.textproto")
    assert run.status == 0
    assert 'warning: f.textproto:1: case "a": pad [1] on 2 spatial axes means [1, 0]' in run.output
    assert "f.textproto: 3 items" in run.output


def test_bad_files_and_flags_exit_4(tmp_path):
    (tmp_path / "f.textproto").write_text(case(f"{SHAPES} tolerance: -1"))
    run = run_command(tmp_path, "lint", "f.textproto")
    assert run.status == 4
    assert run.output.startswith('f.textproto:1: case "a": tolerance must be')
    assert run_command(tmp_path, "lint", "--nonsense", "f.textproto").status == 4
    assert run_command(tmp_path).status == 4


def test_algos(tmp_path):
    config = f"{SHAPES} convolution {{ filter_stride: [2, 2] }} all_algos: CONVOLUTION_FWD"
    (tmp_path / "f.textproto").write_text(case(config))
    run = run_command(tmp_path, "algos", "f.textproto", "--backend=numpy")
    assert run.status == 0
    assert [line.split()[:3] for line in run.output.splitlines()] == [
        ["f/a/reference/fwd", "implicit_gemm", "workspace=0"],
        ["f/a/reference/fwd", "gemm", f"workspace={2 * 9 * 9 * 4}"],
        ["f/a/reference/fwd", "fft", "workspace=0"],
    ]


def test_backends(tmp_path):
    run = run_command(tmp_path, "backends", env={"CUDA_VISIBLE_DEVICES": ""})
    assert run.status == 0
    lines = dict(line.split(maxsplit=1) for line in run.output.splitlines())
    assert "on cpu: conv" in lines["numpy"]
    assert lines["cudnn"].startswith("unavailable: ")
