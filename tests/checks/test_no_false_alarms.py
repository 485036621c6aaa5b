"""Honest kernels pass. tools/benchmarks/calibrate.py does so at length, and prints the margins."""

import pytest

from nvlibs_test.backends.numpy.backend import NumpyBackend
from nvlibs_test.cases.writer import case_text
from nvlibs_test.core.element_types import HALF
from nvlibs_test.core.item import Item
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.conv.problem import ConvProblem
from tests.support.running import ROOT, check, met_every_check, run_pytest
from tools import honest_kernels as honest
from tools.random_problems import BOUNDS, random_items

ORDINARY = {"ordinary": True, "size": 20, "channels": 24}


@pytest.mark.parametrize("seed", range(3))
def test_embedded_algorithms(seed):
    ran = set()
    for item in random_items(seed, 700):
        for row in check(NumpyBackend(), item, seed=seed):
            assert met_every_check(row), f"{row.algo}: {row.reason}\n{case_text(item)}"
            if row.outcome == "passed":
                ran.add((row.algo, row.direction))
    assert len(ran) == 5 * 3


@pytest.mark.parametrize("name", honest.SITUATIONS)
@pytest.mark.parametrize("terms", [1, 2, 100, 20_000, 401_408])
def test_situations_that_need_their_own_term(name, terms):
    backend, arguments = honest.SITUATIONS[name]
    problem = honest.dot_products(terms, count=32 if terms <= 100 else 1, **arguments)
    for values in (None, *BOUNDS[: 2 if terms > 20_000 else None]):
        (row,) = check(backend, Item(problem, values=values))
        assert row.outcome == "passed", f"{values}: {row.reason}"


@pytest.mark.parametrize(("alpha", "beta"), [(1, 1.1), (1.1, 0), (0.7, -0.3)])
def test_scaling_in_the_results_own_type(alpha, beta):
    def kernel(call):
        scaled = half(call.alpha) * honest.serial(call)[..., None].astype(HALF)
        call.y[...] = scaled + half(call.beta) * call.y if call.beta else scaled

    half = HALF.type
    problem = honest.dot_products(3, HALF, count=300, alpha=alpha, beta=beta)
    assert check(kernel, problem)[0].outcome == "passed"


def test_truncation_and_stored_sums_pass_only_when_declared():
    truncated = Item(honest.dot_products(401_408, count=1), values=(0, 1))
    assert check(honest.DotProducts(honest.truncating), truncated)[0].outcome == "failed"
    stored = honest.dot_products(4608, HALF)
    assert check(honest.DotProducts(honest.stored_sums), stored)[0].outcome == "failed"


@pytest.mark.parametrize(
    ("tile", "inputs", "taps"), [(4, "tf32", 3), (6, None, 3), (6, "tf32", 3), (13, None, 5)]
)
def test_winograd_with_one_channel_where_errors_have_the_longest_tail(tile, inputs, taps):
    for filter_shape in ((32, 1, taps, taps), (32, 1, 1, taps)):
        x, w = (Tensor.build(shape, honest.FLOAT) for shape in ((2, 1, 40, 40), filter_shape))
        (row,) = check(honest.NarrowWinograd(tile, inputs), ConvProblem.build(x, w))
        assert row.outcome == "passed", row.reason


@pytest.mark.needs("torch")
@pytest.mark.parametrize("env", [{}, {"ONEDNN_MAX_CPU_ISA": "AVX2"}], ids=["native", "avx2"])
def test_torch_on_ordinary_shapes(tmp_path, env):
    cases = tmp_path / "ordinary.textproto"
    # Its 16-bit gradients sum in 16 bits, which is a fault: see docs/findings.md.
    sound = [
        item
        for item in random_items(0, 500, **ORDINARY)
        if item.problem.direction == "fwd" or item.problem.x.dtype.itemsize > 2
    ]
    cases.write_text("".join(map(case_text, sound)))
    run = run_pytest(tmp_path, f"--proto_path={cases}", "--nv_backend=torch", env=env)
    assert run.status == 0, run.output
    assert run.report["summary"]["passed"] == len(sound) > 300


@pytest.mark.parametrize("name", ["forward", "Library"])
def test_examples(tmp_path, name):
    run = run_pytest(
        tmp_path, "--nv_suite=smoke", f"--nv_backend={ROOT}/examples/my_kernel.py:{name}"
    )
    assert run.status == 0, run.output
    assert run.report["summary"]["passed"] > 20
