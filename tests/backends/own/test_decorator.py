"""`@nvlibs_test.kernel`: what a function declares, and what it is then given."""

import functools
import random

import ml_dtypes
import numpy as np
import pytest

import nvlibs_test
from nvlibs_test import Accepts, Backend, BadInput, Numerics, kernel
from nvlibs_test.backends.own.declared import DeclaredBackend
from nvlibs_test.backends.own.decorator import declaration_of
from nvlibs_test.backends.registry import start_backend
from nvlibs_test.cases.writer import case_text
from nvlibs_test.fitted.bias_gradients import bias_gradient_items
from nvlibs_test.fitted.draws import draw_bias_gradient
from nvlibs_test.fitted.fitting import Fitter
from tests.support.own_kernels import broad, correlate, layer, narrow

check = functools.partial(nvlibs_test.check, in_process=True)
EVERYTHING = {
    "dtypes": ["float32", "float16", "bfloat16", "float64"],
    "layouts": ["NCHW", "NHWC", "strided"],
    "ranks": [1, 2, 3],
}
EMULATED = {
    "flip": layer(geometry="mode: CONVOLUTION", layout="NHWC"),
    "alpha_beta": layer(more="one_minus_alpha: 0.5 beta: 2", layout="NHWC"),
    "pads": layer(geometry="pad: [1, -1] pad_after: [3, 2]", layout="NHWC"),
}


def into_out(x, w, out, stride, padding):
    out[...] = narrow(x, w, stride, padding)


def test_the_function_can_be_called_as_before_and_declared_twice():
    x, w = np.ones((1, 2, 3, 3), np.float32), np.ones((1, 2, 3, 3), np.float32)
    first, second = kernel(narrow), kernel(layouts="NHWC")(narrow)
    assert first(x, w, (1, 1), padding=(0, 0)).item() == 18
    assert first.__name__ == "narrow"
    assert [check(one, layer()).ok for one in (first, second)] == [True, False]


def test_a_right_kernel_passes_whatever_smoke_has_for_it():
    result = check(kernel(**EVERYTHING)(broad), "smoke")
    assert result, result
    assert {row.operation for row in result.rows if row.outcome == "passed"} >= {"conv"}
    assert all(row.outcome == "passed" or row.outside for row in result.rows)


@pytest.mark.parametrize("function", [narrow, into_out])
@pytest.mark.parametrize("feature", EMULATED)
def test_what_is_emulated_keeps_the_layout_and_the_alignment(function, feature):
    seen = []

    @functools.wraps(function)
    def watched(*arrays, **keywords):
        seen.extend([*arrays, *(value for name, value in keywords.items() if name == "out")])
        return function(*arrays, **keywords)

    (row,) = check(kernel(layouts=["NHWC"])(watched), EMULATED[feature]).rows
    assert (row.outcome, row.emulated) == ("passed", (feature,))
    assert seen
    for array in seen:
        assert np.moveaxis(array, 1, -1).flags.c_contiguous
        assert array.ctypes.data % 256 == 0


def test_a_decorator_above_ours_is_checked_too():
    right = kernel(narrow)

    @functools.wraps(right)
    def doubled(*arrays, **keywords):
        return 2 * right(*arrays, **keywords)

    assert [check(one, layer()).ok for one in (right, doubled)] == [True, False]


def test_a_function_that_takes_out_and_returns_another_array_is_told_so():
    def returns(x, w, out, stride, padding):
        return narrow(x, w, stride, padding)

    def does_both(x, w, out, stride, padding):
        into_out(x, w, out, stride, padding)
        return out.copy()

    assert "left `out` unwritten" in check(kernel(returns), layer()).rows[0].reason
    assert check(kernel(does_both), layer())


@pytest.mark.parametrize("arguments", [{"gradients": "yes"}, {"device": "cuda:x"}])
def test_a_misspelt_choice_is_refused(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        kernel(arrays="torch", **arguments)


def test_out_is_guarded():
    def overruns(x, w, out, stride, padding):
        into_out(x, w, out, stride, padding)
        np.lib.stride_tricks.as_strided(out, (out.size + 1,), (4,))[-1] = 1

    assert check(kernel(into_out), layer()).rows[0].guards
    assert check(kernel(overruns), layer()).rows[0].check == "stray_write"


def test_a_bias_is_a_vector_and_is_none_only_where_that_is_its_default():
    seen = []

    def optional(x, w, bias=None):
        seen.append(None if bias is None else bias.shape)
        return correlate(x, w, bias=bias).astype(x.dtype)

    def required(x, w, bias):
        return optional(x, w, bias)

    cases = layer() + layer(more="bias: true")
    assert check(kernel(optional), cases)
    assert set(seen) == {None, (4,)}
    seen.clear()
    assert check(kernel(required), cases)
    assert set(seen) == {(4,)}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda y: y.astype(np.float64), "has type float64, but should have float32"),
        (lambda y: y[:, :, :-1], "has shape 2x4x4x8, but should have 2x4x5x8"),
        (lambda y: np.moveaxis(y, 1, -1), "index it N, C, spatial"),
        (lambda y: None, "take a parameter `out`"),
        (lambda y: y.tolist(), "returned a list, where a numpy array is needed"),
    ],
)
def test_a_wrong_kind_of_result_fails(change, words):
    (row,) = check(kernel(lambda x, w: change(narrow(x, w, None, None))), layer()).rows
    assert (row.outcome, words in row.reason) == ("failed", True), row.reason


OUTSIDE = {
    "its type is float16": layer(dtype="HALF"),
    "its layout is NHWC": layer(layout="NHWC"),
    "it has 1 spatial axes": layer("1, 3, 9", "4, 3, 2"),
    "it needs dilation": layer(geometry="dilation: [2, 1]"),
    "it needs groups": layer(w="3, 1, 3, 3", geometry="group_count: 3"),
    "it needs bias": layer(more="bias: true"),
    "more than a bias": layer(more="activation: RELU"),
    "its direction is bwd_data": layer(more="all_algos: CONVOLUTION_BWD_DATA"),
    "`where` rejects it": layer(x="5, 3, 7, 9"),
    "its operation is pool": "pooling_test { reference { input { dimension: [1, 1, 4] }"
    " pooling { window: 2 } direction: POOLING_FWD } }",
}


def test_items_outside_the_declaration_do_not_count_as_unchecked():
    declared = kernel(where=lambda p: p.x.shape[0] < 5)(narrow)
    result = check(declared, layer() + "".join(OUTSIDE.values()), max_unsupported=0)
    assert result, result
    for words, row in zip(OUTSIDE, result.rows[1:], strict=True):
        assert (row.outside, words in row.reason) == (True, True), row.reason
    alone = check(declared, "".join(OUTSIDE.values()))
    assert not alone
    assert "nothing was checked" in str(alone)


def test_a_refusal_inside_the_declaration_does_count():
    def declines(x, w):
        if len(x) > 1:
            raise nvlibs_test.Unsupported("one image only")
        return narrow(x, w, None, None)

    assert not check(kernel(declines), layer() + layer(x="1, 3, 7, 9"), max_unsupported=0)


def test_where_sees_the_input_as_the_function_gets_it():
    uneven = layer(geometry="pad: [0, 0] pad_after: [0, 1]")
    assert check(kernel(where=lambda p: p.x.shape[3] == 10)(narrow), uneven)
    assert not check(kernel(where=lambda p: p.x.shape[3] == 9)(narrow), uneven)


def test_declared_numerics_widen_the_bound_and_choose_the_math_type():
    def in_bfloat16(x, w, stride, padding):
        narrowed = (a.astype(ml_dtypes.bfloat16).astype(np.float32) for a in (x, w))
        return narrow(*narrowed, stride, padding)

    allowed = layer(geometry="math_type: TENSOR_OP_MATH_ALLOW_CONVERSION")
    declared = kernel(numerics=Numerics(inputs="bfloat16"))(in_bfloat16)
    assert not check(kernel(in_bfloat16), allowed)
    assert [row.outside for row in check(declared, allowed + layer()).rows] == [None, True]
    assert check(declared, allowed)


def test_gradients_come_from_a_second_function():
    def pointwise(x, w):
        return np.einsum("nchw,kc->nkhw", x, w[:, :, 0, 0])

    def gradients(x, w, dy, last=None):
        dw = np.einsum("nchw,nkhw->kc", x[:last], dy[:last])[:, :, None, None]
        return np.einsum("nkhw,kc->nchw", dy, w[:, :, 0, 0]), dw

    case = layer(w="4, 3, 1, 1", more="all_algos: CONVOLUTION_DIRECTION_UNSPECIFIED")
    for backward, last in ((gradients, "passed"), (functools.partial(gradients, last=1), "failed")):
        rows = check(kernel(gradients=backward)(pointwise), case).rows
        assert [row.outcome for row in rows] == ["passed", "passed", last]

    def added_to_the_inputs(x, w, dy):
        dx, dw = gradients(x, w, dy)
        return x + dx, w + dw

    rows = check(kernel(gradients=added_to_the_inputs)(pointwise), case).rows
    assert [row.outcome for row in rows] == ["passed", "failed", "failed"]


def test_a_class_makes_the_same_declaration():
    class Mine(Backend):
        accepts = Accepts(features=["stride", "padding", "bias"])

        def run(self, call, algorithm):
            p, bias = getattr(call.problem, "conv", call.problem), getattr(call, "bias", None)
            y = correlate(call.x, call.w, p.stride, p.pad_before)
            call.y[...] = y if bias is None else y + bias

    result = check(Mine, layer() + layer(more="bias: true") + layer(geometry="mode: CONVOLUTION"))
    assert result
    assert [row.outcome for row in result.rows] == ["passed", "passed", "unsupported"]


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x, w, strides=(1, 1): 0, "call it stride"),
        (lambda x, w, pad=0: 0, "call it padding"),
        (lambda x, w, tile: 0, "needs tile"),
        (lambda x, w, **rest: 0, "says nothing of what it supports"),
        (lambda call: 0, "must take the arrays x, w"),
    ],
)
def test_a_signature_that_would_mislead_is_refused(function, words):
    with pytest.raises(TypeError, match=words):
        kernel(function)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"dtypes": ["flaot32"]}, "did you mean float32"),
        ({"dtypes": ["int8"]}, "dtypes has 'int8'"),
        ({"layouts": ["nhwc"]}, "did you mean NHWC"),
        ({"ranks": [4]}, "choose from 1, 2, 3"),
        ({"ranks": []}, "ranks is empty"),
        ({"arrays": "jax"}, "choose from numpy, torch, cupy"),
        ({"gradients": True}, "uses autograd"),
    ],
)
def test_a_bad_declaration_is_refused(arguments, words):
    with pytest.raises(ValueError, match=words):
        kernel(**arguments)(narrow)


def test_older_kinds_of_mistake_get_the_remedy():
    (row,) = check(lambda call: narrow(call.x, call.w, None, None), layer()).rows
    assert "Write `call.result[...] = values`" in row.reason
    with pytest.raises(BadInput, match=r"put @nvlibs_test\.kernel"):
        check(narrow, layer())
    with pytest.raises(BadInput, match="Load it with ctypes"):
        start_backend("libconv.so:f", {})


@pytest.mark.needs("torch")
def test_on_a_device_torch_gets_a_copy_of_the_guards_too(monkeypatch):
    """With no GPU, the copy is made on the CPU."""
    import torch

    from nvlibs_test.backends.own.arrays import TorchTensors

    def copying(self, device, start=TorchTensors.__init__):
        start(self, device)
        self.copies = True

    def conv(x, w, out, overrun=0):
        out.copy_(torch.nn.functional.conv2d(x.float(), w.float()))
        out.as_strided((overrun,), (1,), out.storage_offset() + out.numel()).fill_(1)

    monkeypatch.setattr(TorchTensors, "__init__", copying)
    declare = kernel(arrays="torch", dtypes=[torch.bfloat16])
    case = layer(dtype="BFLOAT16")
    assert check(declare(conv), case + layer(dtype="BFLOAT16", geometry="mode: CONVOLUTION"))
    assert check(declare(functools.partial(conv, overrun=1)), case).rows[0].check == "stray_write"


def with_bias_gradient(summed, **declared):
    """A torch kernel whose bias gradient is `summed(dy)`."""
    import torch

    class AddBias(torch.autograd.Function):
        forward = staticmethod(lambda context, y, bias: y + bias[:, None, None])
        backward = staticmethod(lambda context, dy: (dy, summed(dy)))

    def conv(x, w, bias, padding):
        assert declared.get("where") is None or (x.shape[1] % 8, w.shape[2]) == (0, 3)
        return AddBias.apply(torch.nn.functional.conv2d(x, w, padding=padding), bias)

    return kernel(arrays="torch", gradients=True, **declared)(conv)


@pytest.mark.needs("torch")
@pytest.mark.parametrize("where", [None, lambda p: (p.x.shape[1] % 8, p.w.shape[2]) == (0, 3)])
def test_autograd_gives_the_bias_gradient_on_a_layer_that_the_function_takes(where):
    bias = "all_algos: CONVOLUTION_BWD_BIAS"
    cases = layer(more=bias) + layer(more=f"{bias} one_minus_alpha: 0.5 beta: 2")
    right = with_bias_gradient(lambda dy: dy.sum((0, 2, 3)), where=where)
    wrong = with_bias_gradient(lambda dy: dy[0].sum((1, 2)), where=where)
    rows = check(right, cases + layer(more=bias, dtype="HALF")).rows
    assert [row.outcome for row in rows] == ["passed", "passed", "unsupported"]
    assert rows[2].outside and "its type is float16" in rows[2].reason
    assert [row.outcome for row in check(wrong, cases).rows] == ["failed", "failed"]


@pytest.mark.needs("torch")
def test_fitted_and_fuzz_have_bias_gradients_only_for_a_function_with_a_bias():
    def fitter_for(function):
        backend = DeclaredBackend(declaration_of(function))
        return Fitter(backend.accepts, lambda problem: not backend.outside(problem))

    tail_lost = with_bias_gradient(
        lambda dy: dy[..., : 8 if dy.shape[3] == 9 else None].sum((0, 2, 3))
    )
    fitter = fitter_for(tail_lost)
    text = "".join(map(case_text, bias_gradient_items(fitter, fitter.variants())))
    outcomes = [row.outcome for row in check(tail_lost, text).rows]
    assert (outcomes.count("failed"), set(outcomes)) == (1, {"passed", "failed"})
    assert fitter.takes(draw_bias_gradient(fitter, random.Random(0)).problem)
    plain = fitter_for(kernel(arrays="torch", gradients=True)(narrow))
    assert not list(bias_gradient_items(plain, plain.variants()))
