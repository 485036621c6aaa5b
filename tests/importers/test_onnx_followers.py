"""The nodes beside a layer that become part of its case."""

import pytest

from tests.support.importing import MAX, NHWC, conv, pool, problems
from tests.support.onnx_models import OPERANDS, W, X, model

pytestmark = pytest.mark.needs("onnx")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("c = Conv(x, w) y = Relu(c)", conv(X, W, rest="activation: RELU")),
        ("c = Conv(x, w) r = Relu(c) y = Concat<axis=0>(c, r)", conv(X, W)),
        ("c = Conv(x, w) s = Shape(c) y = Relu(c)", conv(X, W, rest="activation: RELU")),
        ("c = Conv(x, w) r = Relu(c) y = Add(r, k)", conv(X, W, rest="activation: RELU")),
        (
            "c = Conv(x, w) a = Add(k, c) y = Relu(a)",
            conv(X, W, rest="bias: true activation: RELU"),
        ),
        ("c = Conv(x, w) y = BatchNormalization(c, b, b, b, b)", conv(X, W, rest="bias: true")),
        ("c = Conv(x, w) y = Mul(c, six)", conv(X, W)),
        ("y, i = MaxPool<kernel_shape=[2,2]>(x)", pool(X, MAX, "window: [2, 2] indices: true")),
        ("c = Conv(x, w) y = Clip(c, zero, six)", conv(X, W, rest="activation: RELU6")),
        (
            "t = Transpose<perm=[0,2,3,1]>(x) u = Transpose<perm=[0,3,1,2]>(t) c = Conv(u, w)"
            " y = Transpose<perm=[0,2,3,1]>(c)",
            conv(X, W, tensor=NHWC),
        ),
        (
            "t = Transpose<perm=[0,2,3,1]>(x) u = Transpose<perm=[0,3,1,2]>(t) c = Conv(u, w)"
            " l = Transpose<perm=[0,2,3,1]>(c) a = Add(l, b) y = Relu(a)",
            conv(X, W, rest="bias: true activation: RELU", tensor=NHWC),
        ),
        (
            "y = ConvTranspose<strides=[2,2], output_shape=[16,18]>(v, w)",
            conv(
                [2, 6, 8, 9],
                W,
                "transposed: true pad: [1, 0] pad_after: [0, 0] filter_stride: [2, 2]",
            ),
        ),
    ],
)
def test_neighbours_and_attributes(read, body, expected):
    found = read(
        model(
            f"{OPERANDS}, float[2,6,8,9] v, float[6,1,1] k, float[6] b",
            body,
            "<float zero = {0}, float six = {6}>",
        )
    )
    assert (found.problems, found.remarks()) == (problems(expected), [])


NUMBERS = (
    "<float half = {0.5}, float zero = {0}, float one = {1}, float three = {3}, float six = {6},"
    " float root = {1.4142135}, float cubic = {0.044715}, float outer = {0.7978846}>"
)


@pytest.mark.parametrize(
    ("body", "rest", "lost"),
    [
        ("y = LeakyRelu(c)", "activation: LEAKY_RELU", []),
        ("y = PRelu(c, half)", "activation: LEAKY_RELU activation_slope: 0.5", []),
        ("s = Tanh(c) y = Mul(s, six)", "activation: TANH", []),
        ("s = Sigmoid(c) y = Mul(c, s)", "activation: SILU", []),
        ("s = HardSigmoid<alpha=0.16666667>(c) y = Mul(s, c)", "activation: HARD_SWISH", []),
        (
            "a = Add(c, three) s = Clip(a, zero, six) m = Mul(c, s) y = Div(m, six)",
            "activation: HARD_SWISH",
            [],
        ),
        (
            "d = Div(c, root) e = Erf(d) a = Add(e, one) m = Mul(c, a) y = Mul(m, half)",
            "activation: GELU",
            [],
        ),
        (
            "h = Mul(half, c) p = Pow(c, three) q = Mul(cubic, p) r = Add(c, q) s = Mul(outer, r)"
            " t = Tanh(s) a = Add(one, t) y = Mul(h, a)",
            "activation: GELU gelu_tanh: true",
            [],
        ),
        ("a = Add(z, c) y = Relu(a)", "residual {} activation: RELU", []),
        ("r = Sigmoid(c) y = Add(r, z)", "activation: SIGMOID residual {} residual_last: true", []),
        ("m = Mul(c, k) a = Add(m, k) y = Relu(a)", "bias: true activation: RELU", []),
        ("s = Sub(c, k) d = Div(s, k) y = Relu(d)", "bias: true activation: RELU", []),
        ("m = Mul(half, c) y = Add(m, z)", "residual {}", []),
        ("d = Div(k, c) y = Add(d, z)", "", []),
        ("m = Mul(c, z) y = Relu(m)", "", []),
        (
            "i = Identity(c) r = Relu(i) d = Dropout(r) y = Add(d, z)",
            "activation: RELU residual {} residual_last: true",
            [],
        ),
        ("a = Add(c, row) y = Relu(a)", "", ["residual addition", "ReLU"]),
        ("y = Sum(c, z, z)", "", ["residual addition"]),
        ("y = Clip(c, , six)", "", ["Clip"]),
        ("s = HardSigmoid(c) y = Mul(s, c)", "", ["activation (HardSigmoid, Mul)"]),
        ("s = Mul(c, root) t = Sigmoid(s) y = Mul(c, t)", "", ["activation (Mul, Sigmoid, Mul)"]),
        ("r = Elu(c) y = Add(r, z)", "", ["Elu", "residual addition"]),
    ],
)
def test_what_follows_is_kept_or_counted_as_changed(read, body, rest, lost):
    inputs = f"{OPERANDS}, float[2,6,6,8] z, float[6,1,1] k, float[8] row"
    found = read(model(inputs, f"c = Conv(x, w) {body}", NUMBERS))
    assert found.problems == problems(conv(X, W, rest=rest) if rest else conv(X, W))
    assert list(found.changed) == [f"the {name} that follows it is dropped" for name in lost]


def test_an_input_that_is_added_follows_a_new_batch(read):
    found = read(
        model("float[2,4,8,9] x, float[4,4,1,1] w", "c = Conv(x, w) y = Add(x, c)"), batch=5
    )
    assert found.problems == problems(
        conv([5, 4, 8, 9], [4, 4, 1, 1], rest="residual_is_input: true")
    )


def test_a_cycle_after_a_convolution_ends(read):
    body = "c = Conv(x, w) a = Identity(c) c = Mul(a, k) y = Relu(x)"
    assert read(model(f"{OPERANDS}, float k", body)).problems == problems(conv(X, W))
