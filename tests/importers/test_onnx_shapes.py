"""Where an imported model's sizes come from."""

import pytest

from nvlibs_test.core.errors import BadInput
from tests.support.importing import MAX, conv, pool, problems
from tests.support.onnx_models import OPERANDS, W, X, model

pytestmark = pytest.mark.needs("onnx")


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


def test_repeated_shapes_give_cases_for_each_size(read):
    subject = model(
        "float[2,4,H,9] x, float[2,4,1,V] u", "y = GlobalMaxPool(x) v = GlobalMaxPool(u)"
    )
    xs, us = [("x", (2, 4, n, 9)) for n in (5, 6, 7)], [("u", (2, 4, 1, n)) for n in (2, 3)]
    sizes = [p.x.shape[2:] for p in read(subject, shapes=xs + us[:1]).problems]
    assert sizes == [(5, 9), (1, 2), (6, 9), (7, 9)]
    with pytest.raises(BadInput, match="--shape=x 3 times and --shape=u 2 times"):
        read(subject, shapes=xs + us)
