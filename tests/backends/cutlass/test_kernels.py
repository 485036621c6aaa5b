"""The real kernels: compiled and asked about problems anywhere, and run where there is a GPU."""

import zlib
from collections import Counter
from pathlib import Path

import pytest

from nvlibs_test.backends.cutlass import backend as module
from nvlibs_test.backends.cutlass.backend import CutlassBackend
from nvlibs_test.backends.cutlass.families import FAMILIES
from nvlibs_test.backends.registry import has_nvidia_gpu
from nvlibs_test.cases.loader import load_file, suite_path
from nvlibs_test.core.element_types import BFLOAT16, FLOAT, HALF
from nvlibs_test.ops.conv.problem import DIRECTIONS
from tests.support.cutlass_problems import problem
from tests.support.running import check

pytestmark = pytest.mark.needs("cutlass_library")
# Every size differs from every other, so that no two fields can be swapped unseen.
GEOMETRIES = [
    {"pad": (2, 1), "pad_after": (0, 3), "flip": True},
    {"pad": (1, 0), "stride": (3, 2), "alpha": -0.75, "beta": 0.5},
    {"pad": (0, 2), "pad_after": (-1, 2), "dilation": (2, 1), "beta": 1},
    {"x": (2, 8, 19), "w": (24, 8, 4), "pad": (3,), "stride": (2,), "flip": True},
    {"w": (8, 24, 3, 4), "transposed": True, "stride": (3, 2), "output_padding": (2, 1)},
]


def usable(backend, problem):
    return {algorithm.name for algorithm in backend.algorithms(problem) if not algorithm.refusal}


def test_can_implement_over_the_cutlass_suite(compiled):
    taken = Counter()
    for item in load_file(suite_path("cutlass")).items:
        p = item.problem
        names = usable(compiled, p)
        strided_and_dilated = p.direction == "bwd_data" and min(max(p.stride), max(p.dilation)) > 1
        assert bool(names) == (p.groups == 1 and not strided_and_dilated), item.id
        taken.update((name, p.direction) for name in names)
    assert len(taken) == 2 * len(FAMILIES) * len(DIRECTIONS), taken


ANALYTIC = {"tensorop_analytic", "tensorop_analytic_split3"}


@pytest.mark.parametrize(
    ("subject", "names"),
    [
        (problem(x=(2, 3, 9, 11), w=(24, 3, 3, 4)), ANALYTIC),
        (problem(x=(1, 8, 40, 40), w=(8, 8, 33, 1)), ANALYTIC),
        (problem("bwd_data", stride=(2, 1)), {"tensorop_optimized", "tensorop_analytic"}),
        (problem(dtype=FLOAT, math_type="FMA_MATH"), {"simt_analytic", "simt_analytic_split3"}),
    ],
)
def test_each_kernel_is_asked(compiled, subject, names):
    assert usable(compiled, subject) == names


@pytest.mark.parametrize(
    ("subject", "reason"),
    [
        (problem(w=(24, 4, 3, 4), groups=2), "can_implement returned Error Invalid Problem"),
        (problem("bwd_data", stride=(2, 2), dilation=(2, 2)), "can_implement returned"),
        (problem(layout="NCHW"), "packed NHWC"),
        (problem(layout=(900, 1, 96, 8)), "packed NHWC"),
        (problem(dtype=BFLOAT16), "half and float"),
        (problem(compute_dtype=HALF), "does not sum"),
        (problem(x=(1, 8, 4, 4, 4), w=(8, 8, 1, 1, 1)), "spatial axes"),
        (problem(pad=(-1, 0)), "negative leading pad"),
        (problem(pad=(2**31 - 1, 0), stride=(2**30, 1)), "32-bit"),
        (problem(), "cannot run"),
    ],
)
def test_a_refusal_is_never_a_pass(compiled, subject, reason):
    rows = check(compiled, subject)
    assert {row.outcome for row in rows} == {"unsupported"}
    assert reason in rows[0].reason


@pytest.mark.needs("cupy")
@pytest.mark.skipif(has_nvidia_gpu(), reason="the launch would reach a real device")
def test_a_failed_launch_fails_its_row(compiled, cupy_on_host):
    rows = check(CutlassBackend(), problem())
    assert {(row.outcome, row.reason) for row in rows} == {
        ("failed", "the launch returned Error Internal")
    }


@pytest.mark.needs("cupy")
def test_the_arguments_mean_to_cutlass_what_they_mean_to_the_reference(cupy_on_host, monkeypatch):
    """CUTLASS's host reference takes the kernel's place, so this says nothing of the kernels."""
    tools = CutlassBackend(target="sm_90")._compiler.include.parent / "tools/util/include"
    driver = Path(__file__).with_name("host_driver.h")
    # The checksum puts the header's contents into the cache's key.
    flags = f"-I{tools} -include {driver} -DDRIVER={zlib.crc32(driver.read_bytes())}"
    monkeypatch.setenv("NVCC_APPEND_FLAGS", flags)
    monkeypatch.setattr(module, "FAMILIES", FAMILIES[:1])
    assert_all_pass(CutlassBackend(), HALF)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [HALF, FLOAT], ids=str)
def test_the_kernels_pass(dtype):
    assert_all_pass(CutlassBackend(), dtype)


def assert_all_pass(backend, dtype):
    for geometry in GEOMETRIES:
        for direction in DIRECTIONS:
            rows = check(backend, problem(direction, dtype, **geometry))
            assert {row.outcome for row in rows} == {"passed"}, (geometry, rows)
