"""The bias gradient: how a case asks for it, and what its family catches."""

import functools

import numpy as np
import pytest

from nvlibs_test.backends.numpy.backend import NumpyBackend
from nvlibs_test.cases.loader import load_file, suite_path
from nvlibs_test.core.backend import Backend
from nvlibs_test.core.errors import BadInput
from nvlibs_test.search.fuzzing import draw
from tests.support import standins
from tests.support.running import check, items, met_every_check, run_pytest

LAYER = (
    "input { dimension: [2, 3, 9, 9] format: TENSOR_NHWC } filter { dimension: [5, 3, 3, 3] }"
    " convolution { filter_stride: [2, 2] }"
)
ASKS = "all_algos: CONVOLUTION_BWD_BIAS"


def test_a_case_has_it_only_when_it_asks():
    found = items(LAYER, f"test {{ {ASKS} bias: true }}")
    assert [item.problem.direction for item in found] == [
        "fwd",
        "bwd_data",
        "bwd_filter",
        "bwd_bias",
    ]
    y, db = found[-1].problem.y, found[-1].problem.db
    assert (y.shape, y.layout, db.shape) == ((2, 5, 4, 4), "NHWC", (1, 5, 1, 1))


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (f"{LAYER} activation: RELU", "forward only, but the config asks for bwd_bias"),
        (LAYER.replace("format:", "data_type: DATA_INT8 format:"), "no bias gradient"),
    ],
)
def test_what_has_no_bias_gradient_is_refused(config, words):
    with pytest.raises(BadInput, match=words):
        items(f"{config} {ASKS}")


class Sums(Backend):
    """`add` takes y as channels by terms, and gives each channel's sum."""

    operations = ("bias_gradient",)
    alignment = 1

    def __init__(self, add):
        self._add = add

    def run(self, call, algorithm):
        p = call.problem
        terms = np.moveaxis(call.y, 1, 0).reshape(p.y.shape[1], -1).astype(p.compute_dtype)
        old = p.beta * call.db.astype(p.compute_dtype) if p.beta else 0
        call.db[...] = p.alpha * self._add(terms, p).reshape(p.db.shape) + old


@functools.cache
def family():
    every = load_file(suite_path("standard")).items
    return [item for item in every if item.problem.operation == "bias_gradient"]


def in_order(terms, p):
    return terms.cumsum(1)[:, -1]


@pytest.mark.parametrize("backend", [NumpyBackend(), Sums(in_order)], ids=["numpy", "in_order"])
def test_honest_sums_pass(backend):
    for item in (item for item in family() if not item.problem.is_empty):
        assert [row.outcome for row in check(backend, item)] == ["passed"], item.id
    for number in range(150):
        (row,) = check(backend, item := draw(0, number, ["bias_gradient"]))
        assert met_every_check(row), (item, row.reason)


def drops_the_last_term_of_a_long_sum(terms, p):
    return (terms[:, :-1] if p.terms > 65536 and p.y.dtype.name == "bfloat16" else terms).sum(1)


def sums_in_half(terms, p):
    narrow = p.y.dtype == np.float16 and p.terms > 2048
    return in_order(terms.astype(np.float16), p).astype(terms.dtype) if narrow else terms.sum(1)


def repeats_a_channel_in_the_tail(terms, p):
    sums = terms.sum(1)
    if len(sums) % 16 == 15 and p.y.layout == "NHWC" and p.y.dtype == np.float16:
        sums[-1] = sums[-2]
    return sums


@pytest.mark.parametrize(
    "add", [drops_the_last_term_of_a_long_sum, sums_in_half, repeats_a_channel_in_the_tail]
)
def test_the_family_catches(add):
    assert any(row.outcome == "failed" for item in family() for row in check(Sums(add), item))


@pytest.mark.parametrize(
    "backend",
    [
        pytest.param("torch", marks=pytest.mark.needs("torch")),
        pytest.param("jax", marks=pytest.mark.needs("jax")),
        pytest.param("cudnn", marks=pytest.mark.needs("cupy", "nvidia.cudnn")),
    ],
)
def test_the_libraries_compute_it(backend, tmp_path, request):
    flags, env = [f"--nv_backend={backend}", "--proto_path=cases.textproto"], None
    if backend == "cudnn":
        flags.append(f"--nv_option=library={standins.build_cudnn(tmp_path)}")
        env = standins.environment()
    (tmp_path / "cases.textproto").write_text(
        f"convolution_test {{ reference {{ {LAYER} {ASKS} }}"
        " test { one_minus_alpha: 0.5 beta: 2 input { format: TENSOR_NCHW } }"
        " test { output { stride: [200, 30, 6, 1] } } }"
    )
    run = run_pytest(tmp_path, *flags, env=env)
    assert [row["outcome"] for row in run.rows] == ["passed"] * 3, run.output
