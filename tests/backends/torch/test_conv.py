"""The torch adapter."""

import numpy as np
import pytest

from tests.support.running import check, items, run_pytest
from tools.random_problems import random_items

pytestmark = pytest.mark.needs("torch")


def loses_precision(row):
    """On some processors torch sums 16-bit gradients in 16 bits, and saturates 8-bit products."""
    if row["operation"] == "quantized_conv":
        return row["algo"] != "qnnpack"
    return row["direction"] != "fwd" and row["dtype"] in ("float16", "bfloat16")


def test_smoke(tmp_path):
    run = run_pytest(tmp_path, "--nv_suite=smoke", "--nv_backend=torch")
    checked = [row for row in run.rows if row["outcome"] != "unsupported"]
    assert len(checked) > 0.7 * len(run.rows)
    for row in checked:
        if row["outcome"] != "passed":
            assert loses_precision(row) and row["check"] in ("rounding", "exact"), run.output
    rows = {row["id"]: row for row in run.rows}
    assert rows["smoke/blend/reference/fwd"]["emulated"] == ["flip", "alpha_beta"]
    assert rows["smoke/blend/reference/fwd"]["guards"] is False
    assert rows["smoke/types/true_half/fwd"]["outcome"] == "unsupported"


def test_emulation_is_right_for_any_geometry():
    """In double, where torch has only its plain kernels."""
    from nvlibs_test.backends.torch.backend import TorchBackend

    doubles = [item for item in random_items(1, 1500) if item.problem.x.dtype == np.float64]
    rows = [row for item in doubles for row in check(TorchBackend(), item)]
    assert [row for row in rows if row.outcome not in ("passed", "unsupported")] == []
    assert sum("pads" in row.emulated for row in rows) > 100


@pytest.mark.parametrize(
    ("convolution", "name", "emulated"),
    [
        ("padding: SAME dilation: [2, 1]", "same", ()),
        ("padding: VALID filter_stride: [1, 2]", "valid", ()),
        ("padding: SAME filter_stride: [2, 2]", None, ("padding_mode",)),
        ("padding: SAME_LOWER", None, ("pads", "padding_mode")),
    ],
)
def test_the_padding_rule_reaches_torch_or_is_marked(monkeypatch, convolution, name, emulated):
    import torch

    from nvlibs_test.backends.torch.backend import TorchBackend

    conv2d, names = torch.nn.functional.conv2d, set()

    def recording(x, w, bias, stride, padding, *rest):
        names.add(padding)
        return conv2d(x, w, bias, stride, padding, *rest)

    monkeypatch.setattr(torch.nn.functional, "conv2d", recording)
    config = (
        "input { dimension: [2, 3, 7, 6] data_type: DATA_DOUBLE }"
        " filter { dimension: [4, 3, 3, 2] }"
        f" convolution {{ {convolution} mode: CROSS_CORRELATION }}"
    )
    subjects = [*items(config), *items(f"{config} bias: true activation: RELU")]
    assert len(subjects) == 4
    for item in subjects:
        names.clear()
        (row,) = check(TorchBackend(), item, algos=("default",))
        assert (row.outcome, row.emulated) == ("passed", emulated)
        assert names == ({name} if name else set())


@pytest.mark.parametrize(("dtype", "terms"), [("bfloat16", 1024), ("half", 4096)])
def test_verdict_on_a_16_bit_filter_gradient_agrees_with_torch_alone(dtype, terms):
    """torch 2.13.0's own kernel adds each image's share to the 16-bit result."""
    import torch

    from nvlibs_test.backends.torch.backend import TorchBackend

    backend, x = TorchBackend(), torch.ones(terms, 1, 1, 1, dtype=getattr(torch, dtype))
    w = torch.ones(1, 1, 1, 1, dtype=x.dtype, requires_grad=True)
    torch.nn.functional.conv2d(x, w).backward(x)
    (item,) = items(
        f"input {{ dimension: [{terms}, 1, 1, 1] data_type: DATA_{dtype.upper()} }}"
        " filter { dimension: [1, 1, 1, 1] } all_algos: CONVOLUTION_BWD_FILTER",
        "values_lower_bound: 1 values_upper_bound: 1",
    )
    (row,) = check(backend, item)
    assert row.outcome == ("passed" if w.grad.item() == terms else "failed")


def test_verdict_on_the_one_column_output_agrees_with_torch_alone(tmp_path):
    """torch 2.13.0 is wrong here with AVX-512, and right without it."""
    import torch

    torch.set_num_threads(1)
    x = torch.arange(35.0).as_strided((1, 1, 5, 7), (35, 1, 7, 1))
    w = torch.ones(24).as_strided((1, 1, 4, 6), (24, 1, 6, 1))
    right = torch.nn.functional.conv2d(x, w, stride=(1, 2)).flatten().tolist() == [312, 480]
    only = "--gtest_filter=*/one_column_output/reference/fwd"
    run = run_pytest(tmp_path, "--nv_suite=regressions", "--nv_backend=torch", only)
    assert [row["outcome"] for row in run.rows] == ["passed" if right else "failed"]


def test_cuda_without_a_device_is_an_error(tmp_path):
    flags = ["--nv_suite=smoke", "--nv_backend=torch", "--nv_option=device=cuda"]
    run = run_pytest(tmp_path, *flags, env={"CUDA_VISIBLE_DEVICES": ""})
    assert run.status == 4
    assert "finds no CUDA device" in run.output
