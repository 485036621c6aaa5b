"""Each planted fault fails, for the right cause."""

import dataclasses

import numpy as np
import pytest

from nvlibs_test import Algorithm, Backend, Numerics
from nvlibs_test.backends.numpy.backend import NumpyBackend
from nvlibs_test.checks.engine import CheckEngine
from nvlibs_test.checks.memory import HOST
from nvlibs_test.core.element_types import BFLOAT16, HALF
from nvlibs_test.core.item import Item
from nvlibs_test.core.settings import Settings
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.numerics import compare
from nvlibs_test.ops.conv.problem import ConvProblem
from tests.support import faulty_kernels
from tests.support.conv_problems import conv
from tests.support.running import check
from tools import honest_kernels as honest
from tools.random_problems import TYPES

GAPPED = conv(layout=(600, 72, 12, 2), y_layout=(200, 32, 8, 2))
FAULTS = [
    ("zeros", conv(HALF), "rounding", "elements of y are wrong"),
    ("zeros", conv(HALF, 512, compute_dtype=HALF), "exact", "on small integers"),
    ("tf32_inputs", conv(channels=512), "rounding", "distance"),
    ("half_accumulator", conv(HALF, 512), "rounding", "distance"),
    ("drops_one_product", conv(BFLOAT16, 5556), "rounding", "elements of y are wrong"),
    ("drops_one_product", conv(HALF, 512, compute_dtype=HALF), "exact", "on small integers"),
    ("reads_result_with_beta_zero", conv(), "unwritten", "although beta is 0"),
    ("writes_in_a_gap", GAPPED, "stray_write", "in the gaps of y"),
    ("reads_a_gap", GAPPED, "stray_read", "read outside"),
    ("raises", conv(), "error", "RuntimeError: a bug in the kernel"),
    *(
        (name, conv(dtype), cause, words)
        for dtype in TYPES
        for name, cause, words in [
            ("skips_last_element", "unwritten", "1 of 192 elements"),
            (
                "writes_past_the_end",
                "stray_write",
                "after y: 1 elements changed, the nearest 1 past",
            ),
            (
                "adds_before_the_start",
                "stray_write",
                "before y: 1 elements changed, the nearest 1 b",
            ),
            ("writes_past_an_operand", "stray_write", "after w"),
            ("reads_past_the_end", "stray_read", "1 of 192 elements"),
            ("changes_an_operand", "operand_changed", "operand x, first at [0, 1, 2, 3]"),
            ("trusts_the_workspace", "stray_read", "workspace"),
            ("overruns_the_workspace", "stray_write", "after the workspace"),
        ]
    ),
]


@pytest.mark.parametrize(("name", "problem", "cause", "words"), FAULTS)
def test_fault_fails_and_the_next_algorithm_is_not_blamed(name, problem, cause, words):
    rows = check(faulty_kernels.Several(f"{name},honest", workspace=24), problem)
    faulty, innocent = sorted(rows, key=lambda row: row.algo)
    assert (faulty.outcome, faulty.check) == ("failed", cause)
    assert words in faulty.reason
    assert innocent.outcome == "passed"


def test_determinism_is_checked_only_where_declared():
    (declared,) = check(faulty_kernels.Several("wobbles", deterministic=True), conv())
    assert (declared.outcome, declared.check) == ("failed", "determinism")
    assert check(faulty_kernels.wobbles, conv())[0].outcome == "passed"


def test_a_coarse_bound_still_convicts_a_gross_error():
    def kernel(call):
        (faulty_kernels.honest if (call.x % 1 == 0).all() else faulty_kernels.zeros)(call)

    problem = conv(HALF, 128, compute_dtype=HALF)
    assert check(faulty_kernels.honest, problem)[0].rounding == "inconclusive"
    assert check(kernel, problem)[0].check == "rounding"


def test_a_long_filter_gradient_cannot_drop_its_last_product():
    def kernel(call):
        y = call.y.copy()
        y[-1, :, -1] = 0
        faulty_kernels.honest(call, y=y)

    x, w = Tensor.build((4, 1, 20_000), BFLOAT16), Tensor.build((1, 1, 3), BFLOAT16)
    problem = ConvProblem.build(x, w, "bwd_filter")
    assert {check(kernel, problem, seed=seed)[0].outcome for seed in range(6)} == {"failed"}


def test_partial_sums_count_only_in_a_type_of_the_case():
    def sums(call):
        return honest.serial(call).astype(BFLOAT16)

    backend = honest.DotProducts(sums, partial_sums="bfloat16")
    assert check(backend, honest.dot_products(100))[0].check == "rounding"


def test_numpy_values_from_a_back_end_are_made_plain():
    class Library(Backend):
        def environment(self):
            return {"version": np.nan}

        def algorithms(self, problem):
            return [Algorithm("mine", workspace_bytes=np.prod([8, 8]))]

        def run(self, call, named_otherwise):
            faulty_kernels.honest(call)

    (row,) = check(Library(), conv())
    assert (row.outcome, type(row.workspace_bytes)) == ("passed", int)
    assert CheckEngine(Settings(), Library()).environment["version"] == "NaN"


def test_repeats_catch_a_rare_fault():
    def kernel(call):
        calls.append(None)
        (faulty_kernels.zeros if len(calls) == 7 else faulty_kernels.honest)(call)

    for repeat, outcome in ((1, "passed"), (10, "failed")):
        calls = []
        assert check(kernel, conv(), repeat=repeat)[0].outcome == outcome


@pytest.mark.parametrize(
    ("math_type", "inputs", "narrow", "outcome"),
    [
        ("DEFAULT_MATH", "tf32", honest.tf32, "passed"),
        ("DEFAULT_MATH", None, honest.tf32, "failed"),
        ("FMA_MATH", "tf32", honest.tf32, "failed"),
        ("TENSOR_OP_MATH", "bfloat16", lambda v: v.astype(BFLOAT16), "failed"),
        ("TENSOR_OP_MATH_ALLOW_CONVERSION", "bfloat16", lambda v: v.astype(BFLOAT16), "passed"),
    ],
)
def test_the_case_limits_what_may_be_declared(math_type, inputs, narrow, outcome):
    backend = honest.DotProducts(honest.narrowing(narrow), inputs=inputs)
    problem = honest.dot_products(500, count=40, math_type=math_type)
    assert check(backend, problem)[0].outcome == outcome


def test_overflow_leaves_the_verdict_to_the_exact_pass():
    item = Item(conv(HALF), values=(100, 200))
    (row,) = check(faulty_kernels.honest, item)
    assert (row.outcome, row.rounding, row.exact) == ("passed", "inconclusive", "passed")
    assert check(faulty_kernels.drops_one_product, item)[0].check == "exact"


def test_numerics_too_coarse_to_judge_never_pass():
    class Vague(faulty_kernels.Several):
        def algorithms(self, problem):
            return [Algorithm("0_honest", Numerics(transform="winograd_13x13", inputs="tf32"))]

    (row,) = check(Vague(), conv())
    assert (row.outcome, row.rounding) == ("unsupported", "inconclusive")


def test_exact_pass_thins_the_input_and_keeps_the_signs_of_alpha_and_beta():
    calls = []

    def kernel(call):
        calls.append((call.alpha, call.beta, call.x.astype(float), call.w.astype(float)))
        faulty_kernels.honest(call)

    assert check(kernel, conv(BFLOAT16, 512, alpha=-0.3, beta=0.7))[0].outcome == "passed"
    alpha, beta, x, w = calls[-1]
    assert (alpha, beta) == (-2, 4)
    assert set(np.unique(x)) == {-1, 0, 1}
    assert w.all()


def test_data_depends_on_the_seed_but_not_the_layout():
    def data(layout, seed):
        seen = []
        check(lambda call: seen.append(call.x.copy()), conv(layout=layout), seed=seed)
        return seen[0]

    assert np.array_equal(data("NCHW", 0), data("NHWC", 0))
    assert np.array_equal(data("NCHW", 0), data((600, 72, 12, 2), 0))
    assert not np.array_equal(data("NCHW", 0), data("NCHW", 1))
    assert -1 <= data("NCHW", 0).min() < -0.9


def test_a_call_has_the_exact_strides_and_alignment():
    seen = []
    check(seen.append, conv(channels=1, layout="NHWC"))
    assert seen[0].x.strides == (144, 4, 24, 4)
    assert all(array.ctypes.data % 256 == 0 for array in (seen[0].x, seen[0].w, seen[0].y))


@pytest.mark.parametrize(
    ("spoil", "arguments", "cluster"),
    [
        (np.s_[:, 4:], {}, "only channels 4 to 5 of 6 (the channel tail)"),
        (np.s_[..., 0], {}, "only column 0 of 8"),
        (np.s_[:, :3], {"groups": 2}, "only group 0 of 2"),
        (np.s_[:, :, [0, 3, 7], [4, 7, 2]], {}, "only on the border, 1 deep"),
        (np.s_[...], {}, "everywhere"),
    ],
)
def test_failure_says_where(spoil, arguments, cluster):
    def kernel(call):
        faulty_kernels.honest(call)
        call.y[spoil] += 1

    problem = conv(size=10, **arguments)
    (row,) = check(kernel, problem)
    assert cluster in row.mismatch["clusters"]
    assert row.mismatch["count"] == np.zeros(problem.y.shape)[spoil].size
    worst = row.mismatch["worst"]
    assert len(worst) == 8
    assert worst[0]["distance"] == row.distance > row.tolerance
    assert worst[0]["found"] == pytest.approx(worst[0]["expected"] + 1, abs=1e-5)
    assert f"{worst[0]['index']}: found" in row.details


def test_a_result_too_large_to_keep_is_judged_alike(monkeypatch):
    backend, problem = faulty_kernels.Several("drops_one_product,honest"), conv(size=90)
    kept = check(backend, problem)
    monkeypatch.setitem(compare.MAX_KEPT_ELEMENTS, "host", 0)
    for row, again in zip(kept, check(backend, problem), strict=True):
        assert dataclasses.replace(again, seconds=row.seconds) == row


@pytest.mark.parametrize("error", [1, np.nan])
@pytest.mark.parametrize("direction", ["fwd", "bwd_data", "bwd_filter"])
def test_one_wrong_element_is_found_in_any_piece(direction, error, monkeypatch):
    monkeypatch.setitem(compare._COMPARED_AT_ONCE, "host", 7)
    problem = conv(channels=1, size=4, direction=direction, beta=1)
    item = Item(problem, tolerance=1e-4)  # No exact pass, which could find what the first missed.
    for index in [None, *np.ndindex(problem.result.shape)]:

        def kernel(call, index=index):
            faulty_kernels.honest(call)
            if index:
                call.result[index] += error

        (row,) = check(kernel, item)
        assert row.outcome == ("failed" if index else "passed")


def test_a_case_too_big_for_memory_is_unsupported_with_its_sizes():
    (row,) = check(faulty_kernels.raises, conv(size=2**20))
    assert row.outcome == "unsupported"
    assert "x 67,108,864.0 MiB" in row.reason


def test_free_memory_heeds_the_container(tmp_path):
    group = tmp_path / "sys/fs/cgroup"
    group.mkdir(parents=True)
    (group / "memory.stat").write_text("anon 300\nfile 500\n")
    (group / "memory.max").write_text("1000\n")
    assert HOST.free_bytes(tmp_path) == 700
    (group / "memory.max").write_text("max\n")
    assert HOST.free_bytes(tmp_path) > 1 << 20


def algos(item, **settings):
    return [(row.algo, row.outcome) for row in check(NumpyBackend(), item, **settings)]


def test_algorithm_selection():
    fft = "CONVOLUTION_FWD_ALGO_FFT_TILING"
    assert algos(Item(conv(), algo=fft)) == [("fft", "passed")]
    assert algos(Item(conv(HALF, compute_dtype=HALF), algo=fft)) == [("implicit_gemm", "passed")]
    assert algos(Item(conv(), workspace_limit=0), algos=["*gemm"]) == [("implicit_gemm", "passed")]
    assert algos(conv(), algos=["gemm"], memory_limit_mb=0) == [("gemm", "unsupported")]
    assert algos(conv(), algos=["gemm"], memory_limit_mb=-1) == [("gemm", "passed")]


def test_a_named_algorithm_that_is_refused_is_not_replaced():
    name = "CONVOLUTION_FWD_ALGO_FFT"

    class Library(Backend):
        def algorithms(self, problem):
            return [Algorithm("other"), Algorithm(name, refusal="no")]

    assert [(r.algo, r.outcome) for r in check(Library(), Item(conv(), algo=name))] == [
        (name, "unsupported")
    ]


def test_a_stated_tolerance_replaces_both_passes():
    (loose,) = check(faulty_kernels.tf32_inputs, Item(conv(), tolerance=1e-2))
    assert (loose.outcome, loose.tolerance, loose.exact) == ("passed", 1e-2, None)
    assert check(faulty_kernels.honest, Item(conv(), tolerance=0))[0].check == "tolerance"
