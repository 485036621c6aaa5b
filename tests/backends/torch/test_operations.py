"""The torch adapter. Where torch may be wrong, the verdict must agree with torch run alone."""

import signal

import pytest

from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, HALF, INT8, UINT8
from nvlibs_test.core.item import Item
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.pool.problem import PoolProblem
from tests.support.operation_problems import random_items
from tests.support.running import case, check, items, met_every_check, run_pytest, run_python

pytestmark = [pytest.mark.needs("torch"), pytest.mark.filterwarnings("ignore:.*deprecated")]


@pytest.fixture(scope="module")
def backend():
    from nvlibs_test.backends.torch.backend import TorchBackend

    return TorchBackend()


def checked(backend, subjects):
    rows = [row for item in subjects for row in check(backend, item)]
    assert [row for row in rows if row.outcome not in ("passed", "unsupported")] == []
    return [row for row in rows if row.outcome == "passed"]


def meets_a_fault(pooling):
    """Whether torch may be wrong on it. Each such fault has a test of its own below."""
    if len(pooling.x.shape) == 5:
        return pooling.x.dtype != DOUBLE or pooling.non_finite != "FINITE_ONLY"
    overlapping = max(pooling.spacing) > 1
    return pooling.direction == "bwd" and pooling.x.dtype in (BFLOAT16, HALF) and overlapping


@pytest.mark.parametrize(
    ("operation", "emulated"),
    [("pool", {"pads", "divisor", "padding_mode"}), ("adaptive_pool", {"adaptive"})],
)
def test_pooling(backend, operation, emulated):
    subjects = [i for i in random_items(operation, 0, 600) if not meets_a_fault(i.problem)]
    rows = checked(backend, subjects)
    assert len(rows) > 250
    assert {name for row in rows for name in row.emulated} == emulated


def test_fused_in_double_for_any_geometry(backend):
    subjects = [i for i in random_items("fused_conv", 0, 400) if i.problem.x.dtype == DOUBLE]
    assert {"bias", "activation"} <= {n for row in checked(backend, subjects) for n in row.emulated}


def test_fused_on_common_shapes(backend):
    rows = checked(backend, random_items("fused_conv", 1, 80, ordinary=True))
    assert {row.algo for row in rows} == {"default", "onednn_pointwise"}


def test_quantized_on_qnnpack_for_any_geometry(backend):
    """The other engines saturate 16-bit sums on a CPU without VNNI."""
    subjects = random_items("quantized_conv", 0, 100, types=(UINT8, INT8, UINT8))
    rows = [row for item in subjects for row in check(backend, item, algos=("qnnpack",))]
    assert list(map(met_every_check, rows)) == [True] * 100
    assert sum(row.outcome == "passed" for row in rows) > 75


@pytest.mark.parametrize("dtype", [BFLOAT16, HALF])
def test_the_adaptive_average_with_a_narrow_accumulator(backend, dtype):
    import torch

    ones = torch.ones(1, 1, 8, 8, 128, dtype=getattr(torch, dtype.name))
    right = torch.nn.functional.adaptive_avg_pool3d(ones, (1, 1, 2)).flatten().tolist() == [1, 1]
    x = Tensor.build((1, 1, 8, 8, 16), dtype)
    (row,) = check(backend, AdaptivePoolProblem.build(x, (1, 1, 2), mode="avg_include_pad"))
    assert row.outcome == ("passed" if right else "failed")


@pytest.mark.parametrize("mode", ["max", "avg_include_pad"])
def test_a_pooling_gradient_with_a_narrow_accumulator(backend, mode):
    import torch

    x = torch.ones(1, 1, 1, 1, dtype=torch.bfloat16, requires_grad=True)
    getattr(torch.nn.functional, f"adaptive_{mode[:3]}_pool2d")(x, (1, 1024)).sum().backward()
    problem = AdaptivePoolProblem.build(
        Tensor.build(x.shape, BFLOAT16), (1, 1024), "bwd", mode=mode
    )
    (row,) = check(backend, Item(problem, values=(1, 1)))
    assert row.outcome == ("passed" if x.grad.item() == 1024 else "failed")


def test_the_max_gradient_of_minus_infinity_in_three_axes(backend):
    import torch

    x = torch.full((1, 2, 2, 1, 2), -torch.inf).contiguous(memory_format=torch.channels_last_3d)
    indices = torch.nn.functional.max_pool3d(x, 1, return_indices=True)[1]
    right = indices.flatten().tolist() == [0, 1, 2, 3] * 2
    x = Tensor.build((1, 2, 4, 3, 2), DOUBLE, "NHWC")
    (row,) = check(backend, PoolProblem.build(x, (1, 1, 1), "bwd", non_finite="INFINITIES"))
    assert row.outcome == ("passed" if right else "failed")


def test_the_quantized_one_column_output(backend):
    import torch

    rng, geometry = torch.manual_seed(0), {"stride": (1, 2), "groups": 3}
    x = torch.randint(0, 4, (3, 3, 12, 3), generator=rng).double()
    w = torch.randint(0, 4, (6, 1, 3, 2), generator=rng).double()
    y = torch.ao.nn.quantized.functional.conv2d(
        torch.quantize_per_tensor(x.float(), 1.0, 0, torch.quint8),
        torch.quantize_per_tensor(w.float(), 1.0, 0, torch.qint8),
        None,
        **geometry,
    )
    right = torch.equal(y.int_repr().double(), torch.nn.functional.conv2d(x, w, **geometry))
    (item,) = items(
        "input { dimension: [3, 3, 12, 3] data_type: DATA_UINT8 }"
        " filter { dimension: [6, 1, 3, 2] data_type: DATA_INT8 } quantization { }"
        " convolution { filter_stride: [1, 2] group_count: 3 mode: CROSS_CORRELATION }",
        "values_lower_bound: 0 values_upper_bound: 3",
    )
    (row,) = check(backend, item, algos=(torch.backends.quantized.engine,))
    assert row.outcome == ("passed" if right else "failed")


def test_the_crash_with_a_bias_and_windows_in_padding(tmp_path):
    alone = run_python(
        tmp_path,
        "-c",
        "import torch; torch.set_num_threads(1);"
        " x = torch.ones(78).as_strided((3, 2, 13, 1), (26, 1, 2, 2));"
        " w = torch.ones(1792).as_strided((64, 2, 7, 2), (28, 1, 4, 2));"
        " torch.nn.functional.conv2d(x, w, torch.ones(64), (1, 2), 9, 2)",
    )
    assert alone.status in (0, -signal.SIGSEGV), alone.output
    config = (
        "input { dimension: [3, 2, 13, 1] format: TENSOR_NHWC } filter { dimension: [64, 2, 7, 2] }"
        " convolution { filter_stride: [1, 2] dilation: [2, 2] pad: [9, 9]"
        " mode: CROSS_CORRELATION } bias: true"
    )
    (tmp_path / "bias.textproto").write_text(case(config))
    flags = ("--proto_path=bias.textproto", "--nv_backend=torch", "--nv_algo=default")
    (row,) = run_pytest(tmp_path, *flags).rows
    assert row["outcome"] == ("crashed" if alone.status else "passed")
