"""The kernel on a real OpenCL device."""

import pytest

from nvlibs_test.backends.opencl import device
from nvlibs_test.backends.opencl.backend import OpenclBackend
from nvlibs_test.backends.opencl.tiles import legal_tiles
from nvlibs_test.core.backend import Unavailable
from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, FLOAT, HALF, INT8, INT32, UINT8
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem
from nvlibs_test.ops.quantized_conv.problem import Quantization, QuantizedConvProblem
from tests.support.opencl_problems import depthwise
from tests.support.running import check, run_pytest

pytestmark = pytest.mark.needs("pyopencl")
WIDE = {"x": (2, 19, 6, 13), "pad": (1, 2)}  # Every tile is legal, and has a remainder.


@pytest.fixture(scope="module")
def backend():
    return OpenclBackend()


def quantized(q=None, bias=True, activation="NO_ACTIVATION", **case):
    q = q or Quantization(0.02, 120, (0.03,), 131, 0.15, 100)
    conv = depthwise(**{"dtype": UINT8} | case)
    return QuantizedConvProblem.build(conv, bias=bias, activation=activation, quantization=q)


def fused(activation, bias=True, **case):
    return FusedConvProblem.build(depthwise(**case), bias=bias, activation=activation)


PER_CHANNEL = Quantization(0.05, -7, (1e-4, 0.002, 0.01, 0.03, 0.1, 1, 30), 0, 0.11, -20)
CASES = {
    "float": depthwise(**WIDE),
    "half": depthwise(dtype=HALF, **WIDE),
    "uint8": quantized(**WIDE),
    "flipped": depthwise(taps=(2, 5), flip=True),
    "strided": depthwise(stride=(2, 3), dilation=(2, 2), pad=(0, 3), pad_after=(2, 1)),
    "cropped": depthwise(pad=(-1, -2), pad_after=(-2, -1)),
    "only padding": depthwise(x=(1, 5, 1, 1), pad=(4, 4)),
    "multiplier": depthwise(x=(1, 3, 5, 8), multiplier=48, dtype=HALF),
    "one channel": depthwise(x=(2, 1, 5, 8), multiplier=6, layout="NCHW"),
    "scaled": depthwise(alpha=-1.5, beta=0.25, dtype=HALF),
    "gaps": depthwise(layout=(900, 1, 130, 9), y_layout=(700, 1, 100, 10)),
    "1-D": depthwise(x=(3, 5, 12), taps=(4,), padding="SAME"),
    "bias and RELU6": fused("RELU6", dtype=HALF, beta=2),
    "RELU": fused("RELU", bias=False),
    "uint8 RELU6": quantized(activation="RELU6", multiplier=2, stride=(2, 2), padding="SAME"),
    "uint8 ties": quantized(Quantization(0.5, 128, (0.5,), 128, 1, 128), bias=False),
    "int8 per channel": quantized(PER_CHANNEL, dtype=INT8, activation="RELU", flip=True),
    "mixed signs": quantized(Quantization(0.1, 9, (0.1,), -3, 2, 5), w_dtype=INT8, y_dtype=INT8),
}


@pytest.mark.parametrize("name", CASES)
def test_every_tile_passes(backend, name):
    problem = CASES[name]
    rows = check(backend, problem)
    assert [(row.algo, row.reason) for row in rows if row.outcome != "passed"] == []
    assert len(rows) == len(legal_tiles(getattr(problem, "conv", problem)))
    assert all(row.guards for row in rows)


def test_the_target_puts_its_default_first(backend):
    problem = depthwise(x=(1, 16, 6, 10), dtype=HALF)
    firsts = [b.algorithms(problem)[0] for b in (OpenclBackend(target="g71"), backend)]
    assert [(a.name, a.notes) for a in firsts] == [
        ("tile_8x5", ("default for g71",)),
        ("tile_4x5", ("default for g7x",)),
    ]


@pytest.mark.parametrize(
    ("problem", "cause"),
    [
        (depthwise(direction="bwd_data"), "forward only"),
        (depthwise(groups=1), "one group for each input channel"),
        (depthwise(x=(1, 2, 4, 4, 4), taps=(1, 1, 1)), "1 or 2 spatial axes"),
        (depthwise(layout="NCHW"), "as in NHWC"),
        (depthwise(y_layout="NCHW"), "as in NHWC"),
        (depthwise(dtype=DOUBLE), "all tensors float or all half"),
        (depthwise(dtype=BFLOAT16), "all tensors float or all half"),
        (depthwise(dtype=HALF, y_dtype=FLOAT), "all tensors float or all half"),
        (depthwise(dtype=HALF, compute_dtype=HALF), "summed in float"),
        (quantized(Quantization(), y_dtype=INT32), "8-bit output"),
        (QuantizedConvProblem.build(depthwise(dtype=INT8)), "need `quantization`"),
    ],
)
def test_what_the_kernel_lacks_is_refused(backend, problem, cause):
    (row,) = check(backend, problem)
    assert row.outcome == "unsupported"
    assert cause in row.reason


# Each stays within the guard zones, so it cannot harm this process.
@pytest.mark.parametrize(
    ("right", "wrong", "problem", "cause"),
    [
        ("min((long)columns, g.out_width - first)", "columns", depthwise(), "stray_write"),
        ("from >= g.height", "from > g.height", depthwise((1, 7, 6, 9), pad=(1, 0)), "stray_read"),
        ("packed[at.packed + to] =", "packed[at.packed + to + 1] =", depthwise(), "stray_write"),
        ("(1L << 30)) >> 31", "(1L << 30) - 1) >> 31", CASES["uint8 ties"], "rounding"),
        ("kernel void pack", "kernel void pack pack", depthwise(), "error"),
    ],
)
def test_a_fault_planted_in_the_kernel_is_caught(right, wrong, problem, cause):
    assert OpenclBackend.source.count(right) == 1

    class Planted(OpenclBackend):
        source = OpenclBackend.source.replace(right, wrong)

    (row,) = check(Planted(), problem, algos=("tile_4x2",))
    assert (row.outcome, row.check) == ("failed", cause)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"target": "g72"}, "no target g72; choose from"), ({"device": "abacus"}, "there are: .+")],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(Unavailable, match=cause):
        OpenclBackend(**options)


def test_a_device_that_builds_nothing_is_not_used(monkeypatch):
    monkeypatch.setattr(device, "_PROBE", "this is no kernel")
    with pytest.raises(Unavailable, match=r"no OpenCL device works .*apt install pocl-opencl-icd"):
        OpenclBackend()


def test_with_no_driver_the_error_says_what_to_install(tmp_path):
    flags = ("--nv_suite=smoke", "--nv_backend=opencl")
    run = run_pytest(tmp_path, *flags, env={"OCL_ICD_VENDORS": str(tmp_path)})
    assert run.status == 4
    assert "there is no OpenCL device; install" in run.output
    assert "Traceback" not in run.output


def test_the_depthwise_suite_passes(tmp_path):
    run = run_pytest(tmp_path, "--nv_suite=depthwise", "--nv_backend=opencl")
    assert run.status == 0, run.output
    forward = {row["id"] for row in run.rows if row["direction"] == "fwd"}
    passed = [row for row in run.rows if row["outcome"] == "passed"]
    assert len({row["id"] for row in passed}) > len(forward) * 2 / 3
    assert {row["algo"] for row in passed} == {tile.name for tile in legal_tiles(CASES["float"])}
