"""Shapes that only a run of the model shows."""

import importlib.util

import numpy as np
import pytest

from nvlibs_test.core.errors import BadInput
from tests.support.importing import imported
from tests.support.onnx_models import model

pytestmark = pytest.mark.needs("onnx", "onnxruntime")

# As in a speech model, the values of an input set a length: here, `lengths` times `speed`.
INPUTS = "int64[1,T] tokens, int64[B] lengths, float[1] speed, float[6,4,3] w"
STRETCH = """
    real = Cast<to=1>(lengths)  scaled = Mul(real, speed)  count = Cast<to=7>(scaled)
    size = Concat<axis=0>(front, count)  x = Expand(speed, size)
"""
CONSTANTS = "<int64[2] front = {1, 4}>"
TOKENS = [("tokens", (1, 20))]


@pytest.fixture
def read(tmp_path):
    def run(body, signature=INPUTS, run=True, **options):
        subject = model(signature, STRETCH + body, CONSTANTS)
        subject.opset_import.add(domain="com.microsoft", version=1)
        (path := tmp_path / "m.onnx").write_bytes(subject.SerializeToString())
        return imported(path, run=run, **{"shapes": TOKENS} | options)

    return run


def lengths(found):
    return [problem.x.shape[2] for problem in found.problems]


def test_made_up_inputs_reach_every_layer(read):
    body = """
        a = Conv(x, w)  b = MaxPool<kernel_shape=[2], strides=[2], pads=[1,1], ceil_mode=1>(x)
        c = com.microsoft.Gelu(b)  y = GlobalMaxPool(c)
    """
    found = read(body, shapes=[("tokens", (1, 21))])
    assert (lengths(found), found.remarks(), found.incomplete_models) == ([21, 21, 11], [], [])
    assert found.notes == [
        "m.onnx: its shapes come from a run under onnxruntime, on made-up inputs"
    ]


def test_real_inputs_give_values_and_sizes_and_the_rest_are_made_up(read, tmp_path):
    np.savez(file := tmp_path / "in.npz", tokens=np.ones((1, 7), int), speed=[2.0])
    found = read("y = Conv(x, w)", shapes=[], inputs=[file])
    assert lengths(found) == [14]
    assert file in found.other_files


def test_a_branch_is_observed_if_it_is_taken(read):
    body = """
        y = If(c) <
            then_branch = t () => (p) { u = Expand(speed, size)  p = GlobalMaxPool(u) },
            else_branch = e () => (q) { u = Expand(speed, size)  q = Conv(u, w) }>
    """
    found = read(body, f"{INPUTS}, bool c")
    assert [(p.operation, p.x.shape) for p in found.problems] == [("conv", (1, 4, 20))]
    assert "a branch that the run did not take" in found.remarks()[0]
    assert found.incomplete_models


def test_weights_in_another_file_are_found(tmp_path):
    import onnx

    subject = model(INPUTS.rpartition(", ")[0], f"{STRETCH} y = Conv(x, w)", CONSTANTS)
    subject.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((99, 4, 3), "f"), "w"))
    onnx.save(subject, tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    assert (tmp_path / "weights").exists()
    assert lengths(imported(tmp_path / "m.onnx", run=True, shapes=TOKENS)) == [20]


def test_a_run_that_fails_says_why(read):
    (reason,) = read("u = mine.Op(x) y = Conv(u, w)").left_out
    assert "a run under onnxruntime failed" in reason
    assert "mine:Op" in reason


def test_the_memory_of_a_run_is_limited(read, tmp_path):
    np.savez(file := tmp_path / "in.npz", lengths=[2**27])  # x takes 2 GiB.
    (reason,) = read("y = GlobalMaxPool(x)", inputs=[file], run_gibibytes=1).left_out
    assert "needed over 1 GiB" in reason


def test_the_time_of_a_run_is_limited(read):
    body = """
        forever = Constant<value = bool {1}>()
        z = Loop("", forever, x)
            <body = b (int64 i, bool on, float[] a) => (bool still, float[] o) {
            still = Identity(on)  o = Neg(a) }>
        y = Conv(z, w)
    """
    (reason,) = read(body, run_seconds=1).left_out
    assert "took over 1 s" in reason


def test_without_onnxruntime_the_extra_is_named(read, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    (reason,) = read("y = Conv(x, w)").left_out
    assert "pip install 'nvlibs-test[onnxruntime]'" in reason


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"token": [[1]]}, "there is no input token; did you mean tokens"),
        ({"tokens": [[1]]}, "in.npz: tokens is 1x1, but --shape gives 1x20"),
        ({"speed": [1.0, 2.0]}, "input speed is .1., so it cannot be 2"),
        ({"speed": np.array([None])}, "holds Python objects"),
        (None, "in.npz: not arrays as numpy.savez"),
    ],
)
def test_bad_inputs(read, tmp_path, arrays, cause):
    (file := tmp_path / "in.npz").write_text("text")
    if arrays:
        np.savez(file, **arrays)
    with pytest.raises(BadInput, match=cause):
        read("y = Conv(x, w)", inputs=[file])
