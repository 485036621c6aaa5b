"""Max pooling with indices: its meaning, its check, its adapters and its importers."""

import numpy as np
import pytest

import nvlibs_test
from nvlibs_test.backends.lowering.dialect import Dialect
from nvlibs_test.backends.lowering.lower import lower
from nvlibs_test.backends.numpy.backend import NumpyBackend
from nvlibs_test.backends.registry import backend_for
from nvlibs_test.cases.loader import load_text
from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.settings import Settings
from nvlibs_test.ops.pool_indices.definition import definition
from nvlibs_test.ops.pool_indices.problem import PoolIndicesProblem
from tests.support.importing import imported
from tests.support.running import check

WINDOWS = {
    "padded": "window: [3, 2] stride: [2, 1] pad: [1, 1]",
    "uneven, ceil mode": "window: [3, 3] stride: [2, 2] pad: [0, 1] pad_after: 1 ceil_mode: true",
    "cropped": "window: [2, 2] pad: [-1, 0] pad_after: [0, -2]",
    "one window per bin": "output_size: [3, 7]",
}


def load(pooling, x="dimension: [2, 3, 6, 7] format: TENSOR_NHWC", rest=""):
    config = f"input {{ {x} }} pooling {{ indices: true {pooling} }} {rest}"
    return load_text(f"pooling_test {{ reference {{ {config} }} }}").items


def indices_of(problem, x):
    return definition(PoolIndicesProblem(problem.pool, "indices"), {"x": x})


def test_the_gradient_stays_a_plain_pooling():
    found = [(item.problem.operation, item.problem.direction) for item in load("window: 2")]
    assert found == [("pool_indices", "fwd"), ("pool", "bwd")]


@pytest.mark.parametrize(
    ("pooling", "x", "cause"),
    [
        ("window: 2 mode: POOLING_AVERAGE_COUNT_INCLUDE_PADDING", [1, 1, 4], "POOLING_MAX only"),
        ("window: 2", [1, 1, 1 << 16, 1 << 15], "indices are int32"),
    ],
)
def test_what_is_refused(pooling, x, cause):
    with pytest.raises(BadInput, match=cause):
        load(pooling, f"dimension: {x}")


def test_an_index_counts_within_its_plane_and_skips_padding():
    (item, _) = load("window: [2, 2] stride: [2, 2] pad: [1, 0]", "dimension: [1, 2, 2, 4]")
    x = np.array([[[[1, 9, 8, 2], [7, 3, 4, 6]], [[9, 1, 2, 8], [3, 7, 6, 4]]]])
    assert indices_of(item.problem, x).tolist() == [[[[1, 2], [4, 7]], [[0, 3], [5, 6]]]]


@pytest.mark.needs("torch")
def test_the_definition_agrees_with_torch_in_float64():
    import torch

    x, functional = np.random.default_rng(0).random((2, 2, 5, 6, 7)), torch.nn.functional
    for pooling, (_, right) in {
        "window: [2, 3, 2] stride: [2, 2, 3] pad: [1, 1, 0] dilation: [2, 1, 2] ceil_mode: true": (
            functional.max_pool3d(
                torch.tensor(x), (2, 3, 2), (2, 2, 3), (1, 1, 0), (2, 1, 2), True, True
            )
        ),
        "output_size: [3, 4, 9]": functional.adaptive_max_pool3d(torch.tensor(x), (3, 4, 9), True),
    }.items():
        problem = load(pooling, f"dimension: {list(x.shape)}")[0].problem
        np.testing.assert_array_equal(indices_of(problem, x), right)


@pytest.mark.parametrize(
    "backend",
    [
        "numpy",
        pytest.param("torch", marks=pytest.mark.needs("torch")),
        pytest.param("onnxruntime", marks=pytest.mark.needs("onnxruntime", "onnx")),
    ],
)
def test_honest_kernels_pass_whichever_tie_they_take(backend):
    started = backend_for(Settings(backend=backend))
    rows = [row for pooling in WINDOWS.values() for row in check(started, load(pooling)[0])]
    assert [(row.algo, row.reason) for row in rows if row.outcome != "passed"] == []


class Spoiled(NumpyBackend):
    def __init__(self, spoil):
        self._spoil = spoil

    def run(self, call, algorithm):
        before = call.indices.copy()
        super().run(call, algorithm)
        self._spoil(call, before)


def _off_by_one(call, before):
    call.indices[1, 2, -1, -1] -= 1


def _unwritten(call, before):
    call.indices[1] = before[1]


def _equal_value_outside_the_window(call, before):
    plane = call.x[0, 0].ravel()
    call.indices[0, 0, 0, 0] = np.flatnonzero(plane == plane[call.indices[0, 0, 0, 0]])[-1]


def _wrong_maximum(call, before):
    call.y[0, 0, 0, 0] = 5


@pytest.mark.parametrize(
    ("spoil", "failed"),
    [
        (_off_by_one, "exact"),
        (_unwritten, "unwritten"),
        (_equal_value_outside_the_window, "exact"),
        (_wrong_maximum, "rounding"),
    ],
)
def test_either_result_can_fail_the_item(spoil, failed):
    (row,) = check(Spoiled(spoil), load(WINDOWS["padded"])[0])
    assert (row.outcome, row.check) == ("failed", failed)


def test_a_pooling_back_end_is_not_offered_it():
    class Pools(nvlibs_test.Backend):
        operations = ("pool", "adaptive_pool")

    (row,) = check(Pools(), load("window: 2")[0])
    assert (row.outcome, row.reason) == (
        "unsupported",
        "the back end has no pool_indices operation",
    )


def test_padding_that_could_tie_with_the_data_is_not_emulated():
    problem = load("window: 2 pad: 1 non_finite: INFINITIES")[0].problem
    with pytest.raises(nvlibs_test.Unsupported, match="would tie"):
        lower(problem, Dialect("none", pool_padding="always"))


@pytest.mark.needs("onnx")
def test_an_onnx_model_imports_as_the_problem_that_it_was_made_from(tmp_path):
    from nvlibs_test.backends.onnx_model import to_model

    problem = load(WINDOWS["padded"], "dimension: [2, 3, 6, 7]")[0].problem
    (path := tmp_path / "pool.onnx").write_bytes(to_model(problem).SerializeToString())
    assert imported(path).problems == [problem]
    forward, *plain = imported(path, batch=5, all_directions=True).problems
    assert (forward.indices.shape[0], [p.direction for p in plain]) == (5, ["fwd", "bwd"])
