import numpy as np
import pytest

from nvlibs_test import Backend, BadInput, Unsupported
from nvlibs_test.backends.lowering.store import store
from nvlibs_test.backends.registry import start_backend
from nvlibs_test.cases.loader import load_text
from nvlibs_test.cases.writer import case_text
from nvlibs_test.ops.conv.definition import definition
from nvlibs_test.search import candidates
from tests.support.running import check, items
from tools.faults.planting import cheapest_first

BATCH = "input { dimension: [0, 3, 5, 5] } filter { dimension: [4, 3, 3, 3] }"


class Runs(Backend):
    extensions = ("empty",)

    def __init__(self, kernel):
        self._kernel = kernel

    def run(self, call, algorithm):
        self._kernel(call)


def pooling(window, output=""):
    return load_text(
        "pooling_test { reference { input { dimension: [1, 32, 14, 1] }"
        f" pooling {{ window: [2, {window}] stride: [2, 2] }} {output} }} }}"
    )


def test_every_empty_case_passes_on_numpy_and_survives_being_written():
    backend = start_backend("numpy", {})
    empty = [item for item in cheapest_first("special") if item.problem.is_empty]
    assert len({item.problem.operation for item in empty}) == 6
    for item in empty[::3]:
        assert "empty" in item.problem.extensions
        assert {row.outcome for row in check(backend, item)} == {"passed"}, item.id
        written = load_text(case_text(item))
        assert ([i.problem for i in written.items], written.warnings) == ([item.problem], [])


@pytest.mark.parametrize("beta", [0, 0.3])
def test_the_definition_passes_and_a_gradient_of_ones_fails(beta):
    def defined(call):
        store(call.result, definition(call.problem, vars(call)))

    forward, data, filter_gradient = items(f"{BATCH} beta: {beta}")
    assert (forward.problem.result.shape, data.problem.result.shape) == ((0, 4, 3, 3), (0, 3, 5, 5))
    for item in (forward, data, filter_gradient):
        assert check(Runs(defined), item)[0].outcome == "passed"
    assert check(Runs(lambda call: call.w.fill(1)), filter_gradient)[0].outcome == "failed"


def test_a_refusal_is_a_refusal_and_another_shape_fails():
    def refuses(call):
        raise Unsupported("no empty tensors")

    item = items(BATCH)[0]
    assert check(Runs(refuses), item)[0].outcome == "unsupported"
    assert check(Runs(lambda call: store(call.y, np.zeros((1, 4, 3, 3)))), item)[0].check == "shape"
    assert check(lambda call: None, item)[0].reason == "the back end does not take empty"


def test_an_empty_pooling_warns_unless_its_shape_is_stated():
    unstated = pooling(2)
    assert unstated.items[0].problem.y.shape == (1, 32, 7, 0)
    (warning,) = unstated.warnings
    assert "the output is empty" in warning and "[1, 32, 7, 0]" in warning
    assert pooling(2, "output { dimension: [1, 32, 7, 0] }").warnings == []
    with pytest.raises(BadInput, match="the output is empty: on spatial axis 1"):
        pooling(4)


@pytest.mark.parametrize(
    "config",
    [BATCH.replace("0, 3", "2, 0"), BATCH.replace("[4,", "[0,"), BATCH.replace("[0", "[-1")],
)
def test_only_the_batch_may_be_zero(config):
    with pytest.raises(BadInput, match="must be positive"):
        items(config)


def test_shrinking_can_keep_a_problem_empty():
    for item in (items(BATCH)[0], pooling(2).items[0]):
        limit = candidates.complexity(item)
        simpler = [step for step in candidates.steps(item) if candidates.complexity(step) < limit]
        assert any(step.problem.is_empty for step in simpler)


def test_an_empty_batch_may_have_vectors_or_indices():
    vectors = "input { dimension: [0, 4, 5, 5] data_type: DATA_INT8x4 }"
    indices = "input { dimension: [0, 3, 4, 4] } pooling { window: [2, 2] indices: true }"
    for item in (
        *items(f"{vectors} filter {{ dimension: [4, 4, 3, 3] }}"),
        *load_text(f"pooling_test {{ reference {{ {indices} }} }}").items,
    ):
        assert {row.outcome for row in check(start_backend("numpy", {}), item)} == {"passed"}


def test_without_a_stride_the_empty_output_must_be_stated():
    config = "input { dimension: [1, 2, 3] } pooling { window: 4 }"
    with pytest.raises(BadInput, match="If that is meant, state the output's dimension"):
        load_text(f"pooling_test {{ reference {{ {config} }} }}")
    config += " output { dimension: [1, 2, 0] }"
    assert load_text(f"pooling_test {{ reference {{ {config} }} }}").items[0].problem.is_empty
