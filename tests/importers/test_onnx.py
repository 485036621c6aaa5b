from pathlib import Path

import numpy as np
import pytest

from nvlibs_test.core.backend import Unsupported
from nvlibs_test.core.errors import BadInput
from nvlibs_test.ops.quantized_conv.problem import Quantization
from tests.support.importing import MAX, NHWC, conv, imported, pool, problems
from tests.support.onnx_models import drawn, model

pytestmark = pytest.mark.needs("onnx")
X, W = [2, 4, 8, 9], [6, 4, 3, 2]
OPERANDS = "float[2,4,8,9] x, float[6,4,3,2] w"


@pytest.fixture
def read(tmp_path):
    def run(model, **options):
        (path := tmp_path / "m.onnx").write_bytes(model.SerializeToString())
        return imported(path, **options)

    return run


def meaning(p):
    """All that decides a problem's result. ONNX has several spellings of some."""
    if p.operation.endswith("pool"):
        bins = [(b.first.tolist(), b.count.tolist(), b.divisor.tolist(), b.step) for b in p.bins]
        return p.x.shape, p.x.dtype, p.y.shape, p.mode == "max", bins
    core = getattr(p, "conv", p)
    core = core.ordinary  # A data gradient comes back as a transposed convolution.
    tensors = [(tensor.shape, tensor.dtype) for tensor in (core.x, core.w, core.y)]
    extras = [getattr(p, name, None) for name in ("bias", "zero_points")]
    if p.operation == "quantized_conv":
        extras += [p.steps, (p.quantization or Quantization()).multipliers]
    else:
        extras += [getattr(p, "activation", None)]
    return core.direction, tensors, core.axes, core.groups, extras


@pytest.mark.parametrize(
    "operation", ["conv", "fused_conv", "quantized_conv", "pool", "adaptive_pool"]
)
def test_a_case_comes_back_from_onnx(read, operation):
    from nvlibs_test.backends.onnx_model import to_model

    compared = 0
    for p in drawn(operation):
        try:
            made = to_model(p)
        except Unsupported:
            continue
        found = read(made)
        assert len(found.problems) == 1, (p.describe(), found.remarks())
        (back,) = found.problems
        assert meaning(back) == meaning(p), p.describe()
        assert (back.x.layout == "NHWC") == (p.x.layout == p.y.layout == "NHWC"), p.describe()
        if any(a.name == "auto_pad" for node in made.graph.node for a in node.attribute):
            assert getattr(back, "conv", back).padding == getattr(p, "conv", p).padding
        compared += 1
    assert compared >= 40


def test_resnet_50():
    import onnx

    found = imported(Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx")
    assert (found.entries, len(found.problems), found.left_out) == (55, 25, {})
    assert not found.changed
    assert sum(bool(getattr(p, "residual", None)) for p in found.problems) == 7
    assert found.problems[:2] == problems(
        conv(
            [1, 3, 224, 224],
            [64, 3, 7, 7],
            "pad: [3, 3] filter_stride: [2, 2]",
            "bias: true activation: RELU",
        ),
        pool([1, 64, 112, 112], MAX, "window: [3, 3] pad: [1, 1] stride: [2, 2]"),
    )


def test_symbolic_sizes(read):
    batched = model("float[N,4,8,9] x, float[6,4,3,2] w", "y = Conv(x, w)")
    sized = model("float[N,4,H,?] x, float[6,4,3,2] w", "y = Conv(x, w)")
    assert read(batched, batch=2).problems == problems(conv(X, W))
    assert read(sized, shapes=[("x", X)]).problems == problems(conv(X, W))
    for subject, options, cause in (
        (batched, {}, r"input x has the symbolic shape \[N, 4, 8, 9\]; give --batch"),
        (sized, {"batch": 2}, "give --shape=x="),
        (sized, {"shapes": [("xx", X)]}, "did you mean x"),
        (sized, {"shapes": [("x", (2, 5, 8, 9))]}, "cannot be 2x5x8x9"),
    ):
        with pytest.raises(BadInput, match=cause):
            read(subject, **options)


@pytest.mark.parametrize(
    ("x", "declared"),
    [
        ("N,4,H,V", "1,4,224,224"),  # Its input was made symbolic after the export.
        ("2,4,16,18", "1,4,224,224"),
        ("N,4,H,V", "N,4,H,V"),
        ("N,4,H,H", "N,4,H,H"),
    ],
)
def test_a_declared_shape_gives_way_to_an_inferred_one(read, x, declared):
    subject = model(
        f"float[{x}] x, float[6,4,3,2] w",
        "h = Slice(x, starts, ends) z = Relu(h) y = Conv(z, w)",
        f"<int64[4] starts = {{0,0,0,0}}, int64[4] ends = {{2,4,8,9}}, float[{declared}] z>",
    )
    found = read(subject, shapes=[("x", (2, 4, 16, 18))])
    assert (found.problems, found.remarks()) == (problems(conv(X, W)), [])


def test_a_placeholder_is_no_symbol(read):
    subject = model("float[N,4,H,V] x, float[6,4,3,2] w", "y = Conv(x, w)")
    for axis in (0, 2, 3):
        subject.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = "?"
    with pytest.raises(BadInput, match="give --shape=x="):
        read(subject, batch=8)


def test_a_symbolic_batch_is_followed_through_the_model_and_a_fixed_one_replaced(read):
    doubled = model("float[N,4,8,9] x, float[6,4,3,2] w", "z = Concat<axis=0>(x, x) y = Conv(z, w)")
    assert read(doubled, batch=1).problems == problems(conv(X, W))
    fixed = model(OPERANDS, "y = Conv(x, w)")
    assert read(fixed, batch=5).problems == problems(conv([5, 4, 8, 9], W))


@pytest.mark.parametrize(
    "body",
    [
        "u = Relu(other) y = Conv(x, w)",
        "total = ReduceSum(other) s = Add(x, total) y = Conv(s, w)",
    ],
)
def test_a_fixed_batch_is_replaced_beside_a_symbolic_input(read, body):
    inputs = f"{OPERANDS}, float[M,4,8,9] other"
    found = read(
        model(inputs, f"{body} z = Concat<axis=0>(other, other) p = GlobalMaxPool(z)"), batch=5
    )
    assert found.problems == problems(
        conv([5, 4, 8, 9], W), pool([10, 4, 8, 9], MAX, "output_size: 1")
    )


# Of 5 rows, a fourth window would start in the padding. onnx's inference counts it before opset 22.
CEIL = "<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>"


@pytest.mark.parametrize("declared", [False, True], ids=["bare", "declared"])
@pytest.mark.parametrize(
    ("body", "size"),
    [
        (f"p = MaxPool{CEIL}(x)", 3),
        (f"p = AveragePool{CEIL}(x)", 3),
        (f"p = LpPool{CEIL}(x)", 3),
        (f"a = Cast<to=2>(x) b = MaxPool{CEIL}(a) p = Cast<to=1>(b)", 3),
        (f"a, i = MaxPool{CEIL}(x) p = Cast<to=1>(i)", 3),
        (f"a = MaxPool{CEIL}(x) p = MaxPool{CEIL}(a)", 2),
        (f"a = MaxPool{CEIL}(x) b = MaxPool<kernel_shape=[3,3]>(x) p = Add(a, b)", 3),
        (f"a = MaxPool{CEIL}(x) s = Shape(a) p = ConstantOfShape(s)", 3),
        ('p = MaxPool<kernel_shape=[2,2], strides=[2,2], auto_pad="VALID", ceil_mode=1>(x)', 2),
        (
            f"p = If(c) <then_branch = t () => (a) {{ a = MaxPool{CEIL}(x) }},"
            f" else_branch = e () => (b) {{ b = AveragePool{CEIL}(x) }}>",
            3,
        ),
        (
            f"m = MaxPool{CEIL}(x) p = If(c) <then_branch = t () => (a) {{ a = Relu(m) }},"
            " else_branch = e () => (b) { b = Neg(m) }>",
            3,
        ),
    ],
)
def test_later_layers_follow_a_corrected_size(read, body, size, declared):
    from onnx import shape_inference

    inputs = "float[2,4,5,5] x, float[6,4,1,1] w, bool c"
    subject = model(inputs, f"{body} r = Neg(p) y = Conv(r, w)")
    found = read(shape_inference.infer_shapes(subject) if declared else subject)
    assert found.problems[-1:] == problems(conv([2, 4, size, size], [6, 4, 1, 1]))


def test_a_model_that_declares_the_right_size_needs_no_correction(read):
    body = f"p = MaxPool{CEIL}(x) y = GlobalMaxPool(p)"
    found = read(model("float[2,4,5,5] x", body, "<float[2,4,3,3] p>"))
    assert ([p.x.shape[2] for p in found.problems], found.remarks()) == ([5, 3], [])


def test_a_correction_is_remarked_on_once_and_spares_other_declared_shapes(read):
    body = f"p = MaxPool{CEIL}(x) q = GlobalMaxPool(p) z = mine.Op(x) y = GlobalMaxPool(z)"
    found = read(model("float[2,4,5,5] x", body, "<float[2,4,7,7] z>", opset=12))
    assert [p.x.shape[2] for p in found.problems] == [5, 3, 7]
    assert found.remarks() == [
        "changed: m.onnx: MaxPool p: the model's output is 2x4x4x4,"
        " but the operator's definition gives 2x4x3x3"
    ]


def test_weights_in_another_file_are_not_needed(read, tmp_path):
    import onnx

    subject = model("float[2,4,8,9] x", "y = Conv(x, w)")
    subject.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(W, "f"), "w"))
    options = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(subject, tmp_path / "saved.onnx", **options)
    (tmp_path / "weights").unlink()
    assert imported(tmp_path / "saved.onnx").problems == problems(conv(X, W))


def test_layers_in_functions_and_branches(read):
    body = """
        y = If(c) <then_branch = a () => (p) { p = mine.Layer(x, w) },
                   else_branch = b () => (q) { q = Conv<strides=[2, 2]>(x, w) }>
    """
    function = '<domain: "mine", opset_import: ["" : 19]> Layer (a, b) => (c) { c = Conv(a, b) }'
    found = read(model(f"{OPERANDS}, bool c", body, functions=function))
    assert found.problems == problems(conv(X, W), conv(X, W, "filter_stride: [2, 2]"))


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


def test_transposed_cases_come_back_whole(read):
    from nvlibs_test.backends.onnx_model import to_model

    line = ([2, 4, 5], [4, 3, 4])
    scales = "quantization { input_zero_point: 3 filter_scale: [0.5, 0.25, 1] output_scale: 2 }"
    for p in problems(
        conv(*line, "transposed: true padding: SAME_LOWER filter_stride: 3", "bias: true"),
        conv(*line, "transposed: true pad: 1 dilation: 3 output_padding: 2", "activation: RELU"),
        conv(*line, "transposed: true", f"bias: true {scales}", "data_type: DATA_INT8"),
    ):
        found = read(to_model(p))
        assert (found.problems, found.remarks()) == ([p], [])


def test_repeated_shapes_give_cases_for_each_size(read):
    subject = model(
        "float[2,4,H,9] x, float[2,4,1,V] u", "y = GlobalMaxPool(x) v = GlobalMaxPool(u)"
    )
    xs, us = [("x", (2, 4, n, 9)) for n in (5, 6, 7)], [("u", (2, 4, 1, n)) for n in (2, 3)]
    sizes = [p.x.shape[2:] for p in read(subject, shapes=xs + us[:1]).problems]
    assert sizes == [(5, 9), (1, 2), (6, 9), (7, 9)]
    with pytest.raises(BadInput, match="--shape=x 3 times and --shape=u 2 times"):
        read(subject, shapes=xs + us)


def test_a_function_of_another_opset_hides_no_layer(read):
    layer = '<domain: "mine", opset_import: ["" : 13]> Layer (a, b) => (c) { c = Conv(a, b) }'
    body = "y = mine.Layer(x, w)"
    assert read(model(OPERANDS, body, functions=layer)).problems == problems(conv(X, W))
    with pytest.raises(BadInput, match="its function Layer cannot be inlined"):
        read(model(OPERANDS, body, functions=layer, opset=22))


def test_a_cycle_after_a_convolution_ends(read):
    body = "c = Conv(x, w) a = Identity(c) c = Mul(a, k) y = Relu(x)"
    assert read(model(f"{OPERANDS}, float k", body)).problems == problems(conv(X, W))


def function(name, body, attributes=""):
    header = '<domain: "mine", opset_import: ["" : 19, "mine" : 1]>'
    return f"{header} {name} {attributes} (a) => (c) {{ {body} }}"


def test_functions_that_grow_without_end_are_refused(read):
    doubling = [function(f"F{n}", f"b = mine.F{n + 1}(a) c = mine.F{n + 1}(b)") for n in range(26)]
    with pytest.raises(BadInput, match=r"m.onnx: its functions expand past the limit of 500,000"):
        read(model(OPERANDS, "y = mine.F0(x)", functions=" ".join(doubling)))
    with pytest.raises(BadInput, match="its functions call themselves"):
        read(model(OPERANDS, "y = mine.F(x)", functions=function("F", "c = mine.F(a)")))
    twice = function("F", "c = If<then_branch: graph = @g, else_branch: graph = @g>(a)", "<g>")
    body = "y = Relu(x)"
    for _ in range(22):
        body = f"y = mine.F<g = b () => (y) {{ {body} }}>(x)"
    with pytest.raises(BadInput, match="its functions expand past"):
        read(model(OPERANDS, body, functions=twice))


def test_a_convolution_between_quantizers_is_an_integer_one(read):
    body = """
        a = DequantizeLinear(x, sx, zx)  b = DequantizeLinear<axis=0>(w, sw)
        c = Conv(a, b, bias)  r = Relu(c)  y = QuantizeLinear(r, sy, zy)
    """
    constants = """<float sx = {0.5}, uint8 zx = {3}, float[2] sw = {0.25, 0.125},
        float sy = {2}, uint8 zy = {9}>"""
    found = read(model("uint8[2,4,8,9] x, int8[2,4,3,2] w, float[2] bias", body, constants))
    assert found.problems == problems(
        "input { dimension: [2, 4, 8, 9] data_type: DATA_UINT8 } bias: true activation: RELU"
        " filter { dimension: [2, 4, 3, 2] data_type: DATA_INT8 } quantization { input_scale: 0.5"
        " input_zero_point: 3 filter_scale: [0.25, 0.125] output_scale: 2 output_zero_point: 9 }"
    )


def test_what_no_case_can_state_is_listed(read):
    body = "a = LpPool<kernel_shape=[2,2]>(x) b = mine.FusedConv(x, w) y = GlobalMaxPool(b)"
    assert read(model(OPERANDS, body)).remarks() == [
        "left out: m.onnx: LpPool a: no case stands for ai.onnx.LpPool",
        "left out: m.onnx: FusedConv b: no case stands for mine.FusedConv",
        "left out: m.onnx: GlobalMaxPool y: onnx cannot infer the shape of its input;"
        " --no_run forbids running the model to find out",
    ]


@pytest.mark.parametrize("data", [b"", b"version https://git-lfs.github.com/spec/v1\n"])
def test_what_is_not_a_model(tmp_path, data):
    (path := tmp_path / "m.onnx").write_bytes(data)
    with pytest.raises(BadInput, match="not an ONNX model"):
        imported(path)


def test_a_file_of_weights_counts_as_an_input(read, tmp_path):
    conv_model = model("float[2,4,8,9] x", "y = Conv(x, w)")
    weights = conv_model.graph.initializer.add(name="w", dims=W, data_type=1, data_location=1)
    weights.external_data.add(key="location", value="m.data")
    assert read(conv_model).other_files == [tmp_path / "m.data"]
