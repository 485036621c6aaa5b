"""A row passes only on a check that could have failed, and a failure hides no other."""

import numpy as np
import pytest

from nvlibs_test import Algorithm, Backend, Numerics, Unsupported
from nvlibs_test.backends.numpy.backend import NumpyBackend
from nvlibs_test.cases.loader import load_file, suite_path, suites
from nvlibs_test.checks.engine import CheckEngine
from nvlibs_test.checks.memory import HOST
from nvlibs_test.checks.weak_cases import what_would_pass
from nvlibs_test.core.element_types import FLOAT, HALF, INT8, UINT8
from nvlibs_test.core.item import Item
from nvlibs_test.core.settings import Settings
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.pool.problem import PoolProblem
from nvlibs_test.ops.quantized_conv.problem import Quantization, QuantizedConvProblem
from tests.support.conv_kernels import direct, drops_a_product, layer
from tests.support.running import case, check, run_command


class Declared(Backend):
    operations, extensions = NumpyBackend().operations, NumpyBackend().extensions
    alignment = 1

    def __init__(self, kernel, **numerics):
        self._kernel, self._numerics = kernel, Numerics(**numerics)

    def algorithms(self, problem):
        return [Algorithm("default", self._numerics)]

    def run(self, call, algorithm):
        self._kernel(call)


def zeros(call):
    call.result[...] = 0


def int8(**arguments):
    quantization = arguments.pop("quantization", None)
    x, w = Tensor.build((1, 4, 5, 5), UINT8), Tensor.build((4, 4, 3, 3), INT8)
    conv = ConvProblem.build(x, w, **arguments)
    return QuantizedConvProblem.build(conv, activation="RELU", quantization=quantization)


WEAK = {
    "a tolerance of 1": Item(layer(), tolerance=1),
    "data that is all zero": Item(layer(), values=(0, 0), tolerance=1e-3),
    "results that round to zero": Item(int8(alpha=1e-9)),
    "results clamped to the zero point": Item(
        int8(quantization=Quantization(output_zero_point=255))
    ),
    "an average of padding": Item(
        PoolProblem.build(
            Tensor.build((1, 1, 1), FLOAT), (1,), mode="avg_include_pad", pad=(1,), stride=(2,)
        )
    ),
    "windows in the padding": Item(
        ConvProblem.build(*[Tensor.build((1, 1, 1), FLOAT)] * 2, pad=(1,), stride=(2,))
    ),
}


@pytest.mark.parametrize("name", WEAK)
def test_a_case_that_a_blank_result_meets_passes_no_kernel_and_lint_knows_it(name):
    rows = check(NumpyBackend(), WEAK[name])
    assert {row.outcome for row in rows} == {"unsupported"}
    assert what_would_pass(WEAK[name]) in rows[0].reason
    assert check(Declared(lambda call: None), WEAK[name])[0].outcome == "failed"


def test_lint_names_the_line_of_a_weak_case(tmp_path):
    config = "input { dimension: [1, 1, 4] } filter { dimension: [1, 1, 2] } tolerance: %s"
    (tmp_path / "a.textproto").write_text(case(config % "0.01") + case(config % "1"))
    run = run_command(tmp_path, "lint", "a.textproto")
    assert run.status == 0
    assert "warning: a.textproto:2: a result of zeros" in run.output
    assert "a.textproto:1" not in run.output


def test_upstreams_verdict_stands_and_says_that_zeros_would_pass():
    (half,) = check(zeros, layer(dtype=HALF), tolerance="upstream")
    (single,) = check(direct(), layer(), tolerance="upstream")
    assert (half.outcome, half.zeros_pass) == ("passed", True)
    assert (single.outcome, single.zeros_pass) == ("passed", None)


def test_with_an_alpha_of_zero_a_kernel_must_still_show_a_sum():
    assert check(zeros, layer(alpha=0))[0].outcome == "failed"
    assert {row.outcome for row in check(NumpyBackend(), layer(alpha=0))} == {"passed"}


# Reports of faults that show only where every window lies in the padding.
WEAK_ON_PURPOSE = {"windows_in_padding", "zero_point_windows_in_padding", "only_padding"}


@pytest.mark.parametrize("name", suites())
def test_zeros_fail_every_shipped_case(name):
    """Every item is analysed, and a sample of the small ones is also run."""
    items = load_file(suite_path(name)).items
    weak = {item.label for item in items if what_would_pass(item)}
    assert weak == (WEAK_ON_PURPOSE if name == "regressions" else set())
    engine = CheckEngine(Settings(), Declared(zeros))
    small = [i for i in items if i.problem.multiply_adds + i.problem.result.size < 1 << 18]
    small = [i for i in small if not i.problem.extensions]  # The kernel takes none.
    for item in small[:: 1 + len(small) // 60]:
        (row,) = engine.check(item)
        assert row.outcome in (("failed", "unsupported") if item.label in weak else ("failed",))


LOOSE = {
    "half sums and Winograd": (
        layer(3, "bwd_filter", HALF, batch=64),
        {"partial_sums": "float16", "transform": "winograd_4x4"},
    ),
    "13x13 in TF32": (layer(5), {"inputs": "tf32", "transform": "winograd_13x13"}),
}
UNUSABLE = {
    "zeros": zeros,
    "the wrong sign": direct(spoil=np.negative),
    "three times too large": direct(spoil=lambda values: 3 * values),
    "channels in reverse": direct(spoil=lambda values: values[:, ::-1]),
}


@pytest.mark.parametrize("declaration", LOOSE)
def test_no_declaration_excuses_an_unusable_result(declaration):
    problem, numerics = LOOSE[declaration]
    assert check(Declared(direct(), **numerics), problem)[0].outcome == "unsupported"
    for name, kernel in UNUSABLE.items():
        (row,) = check(Declared(kernel, **numerics), problem)
        assert (row.outcome, row.check) == ("failed", "rounding"), name


def wrong_and_then(second):
    kernels = iter([drops_a_product, second])
    return lambda call: next(kernels)(call)


def raising(error):
    def kernel(call):
        raise error

    return kernel


@pytest.mark.parametrize(
    ("second", "cause", "passes_wrong"),
    [
        (direct(), "rounding", {"rounding"}),
        (zeros, "rounding", {"rounding", "exact"}),
        (raising(Unsupported("not now")), "rounding", {"rounding"}),
        (raising(KeyError("k")), "error", {"rounding"}),
        (lambda call: call.x.fill(9), "operand_changed", {"rounding"}),
    ],
)
def test_wrong_values_hide_nothing_in_a_later_pass(second, cause, passes_wrong):
    (row,) = check(wrong_and_then(second), layer())
    assert (row.outcome, row.check, set(row.wrong)) == ("failed", cause, passes_wrong)
    assert "elements of y are wrong" in row.reason
    assert 0 < row.wrong["rounding"] <= 1 / 8  # One filter of eight has the fault.
    assert row.error_type == ("KeyError" if cause == "error" else None)


def test_wrong_values_hide_no_race_in_the_second_run():
    kernels = iter([drops_a_product, zeros, direct()])
    (row,) = check(Declared(lambda call: next(kernels)(call), deterministic=True), layer())
    assert row.wrong["rounding"] > 0.9
    assert "differ between two runs" in row.reason


def test_lack_of_memory_excuses_only_a_case_that_may_need_more_than_is_free(monkeypatch):
    def greedy(call):
        np.empty(384 << 40, np.uint8)

    (row,) = check(greedy, layer())
    assert (row.outcome, row.error_type) == ("failed", "MemoryError")
    monkeypatch.setattr(HOST, "free_bytes", lambda: 1 << 20)
    (row,) = check(greedy, layer())
    assert (row.outcome, row.reason[:13]) == ("unsupported", "out of memory")


@pytest.mark.parametrize(
    "part",
    ["checks.call_buffers.generator", "checks.call_buffers.Workspace", "numerics.compare._compare"],
)
def test_our_own_exception_is_not_blamed_on_the_kernel(monkeypatch, part):
    monkeypatch.setattr(f"nvlibs_test.{part}", lambda *arguments: 1 / 0)
    (row,) = check(direct(), layer())
    assert (row.outcome, row.check) == ("failed", "internal")
    assert "ZeroDivisionError" in row.reason
