"""What a transposed convolution means. ONNX's own results are in tests/importers."""

import contextlib
import random

import numpy as np
import pytest

from nvlibs_test.cases.loader import load_text
from nvlibs_test.cases.writer import case_text
from nvlibs_test.core.errors import BadInput, InvalidProblem
from nvlibs_test.ops.conv.definition import definition
from nvlibs_test.ops.conv.families.transposed import FAMILY
from nvlibs_test.ops.registry import SEARCHABLE
from nvlibs_test.sampling.family import Request
from tests.support.running import check, items

LINE = "input { dimension: [1, 1, 3] } filter { dimension: [1, 1, 3] }"


def transposed(geometry, shapes=LINE):
    return items(f"{shapes} convolution {{ transposed: true {geometry} }}")


@pytest.mark.parametrize(
    ("geometry", "result"),
    [
        ("filter_stride: 2", [1, 2, 13, 20, 130, 200, 300]),
        ("filter_stride: 2 padding: VALID output_padding: 1", [1, 2, 13, 20, 130, 200, 300, 0]),
        ("filter_stride: 2 pad: 1 output_padding: 1", [2, 13, 20, 130, 200, 300]),
        ("filter_stride: 2 pad: -1 pad_after: 2", [0, 1, 2, 13, 20, 130]),
        ("filter_stride: 2 padding: SAME", [1, 2, 13, 20, 130, 200]),
        ("filter_stride: 2 padding: SAME_LOWER", [2, 13, 20, 130, 200, 300]),
        ("filter_stride: 4 padding: SAME", [1, 2, 3, 0, 10, 20, 30, 0, 100, 200, 300, 0]),
        ("dilation: 2 pad: 1 output_padding: 1", [10, 102, 20, 203, 30, 300]),
    ],
)
def test_worked_examples(geometry, result):
    x, w = np.array([[[1, 10, 100]]]), np.array([[[1, 2, 3]]])
    for mode, taps in (("mode: CROSS_CORRELATION", w), ("", w[..., ::-1])):
        problem = transposed(f"{geometry} {mode}")[0].problem
        assert definition(problem, {"x": x, "w": taps}).ravel().tolist() == result


@pytest.mark.needs("torch")
@pytest.mark.parametrize(
    ("x", "w", "stride", "pad", "extra", "groups", "dilation"),
    [
        ([2, 4, 5], [4, 3, 4], [3], [2], [2], 2, [1]),
        ([2, 3, 4, 3], [3, 2, 3, 2], [2, 1], [1, 2], [1, 2], 1, [1, 3]),
        ([1, 2, 2, 3, 2], [2, 2, 2, 1, 3], [2, 3, 1], [0, 1, 1], [0, 2, 0], 2, [2, 1, 1]),
    ],
)
def test_the_definition_and_its_gradients_are_torchs(x, w, stride, pad, extra, groups, dilation):
    import torch

    geometry = (
        f"mode: CROSS_CORRELATION filter_stride: {stride} pad: {pad} output_padding: {extra}"
        f" group_count: {groups} dilation: {dilation}"
    )
    found = transposed(geometry, f"input {{ dimension: {x} }} filter {{ dimension: {w} }}")
    rng = np.random.default_rng(0)
    arrays = {name: rng.normal(size=t.shape) for name, t in found[0].problem.tensors.items()}
    leaves = [torch.tensor(arrays[name], requires_grad=True) for name in "xw"]
    convolve = getattr(torch.nn.functional, f"conv_transpose{len(stride)}d")
    y = convolve(*leaves, None, stride, pad, extra, groups, dilation)
    gradients = torch.autograd.grad(y, leaves, torch.tensor(arrays["y"]))
    for item, theirs in zip(found, (y.detach(), *gradients), strict=True):
        np.testing.assert_allclose(definition(item.problem, arrays), theirs, rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (f"{LINE} convolution {{ output_padding: 1 }}", "output_padding needs transposed: true"),
        (f"{LINE} convolution {{ transposed: true output_padding: 1 }}", "less than the stride"),
        (f"{LINE} convolution {{ transposed: true output_padding: -1 }}", "at least 0"),
        (f"{LINE} convolution {{ transposed: true output_padding: [0, 0] }}", "2 values for 1"),
        (f"{LINE} convolution {{ transposed: true pad: 3 }}", "the pads crop 6 of its 5"),
        (
            f"{LINE} convolution {{ transposed: true padding: SAME filter_stride: 2"
            " output_padding: 1 }",
            "takes no output_padding",
        ),
        (
            f"{LINE} convolution {{ transposed: true }} fwd_algo: CONVOLUTION_FWD_ALGO_FFT",
            "use all_algos",
        ),
        (
            "input { dimension: [1, 2, 3] } filter { dimension: [3, 2, 3] }"
            " convolution { transposed: true }",
            "filter is C, K / groups",
        ),
        (
            "input { dimension: [1, 4, 3] data_type: DATA_INT8x4 } filter { dimension: [4, 4, 3] }"
            " convolution { transposed: true }",
            "takes no DATA_INT8x4",
        ),
    ],
)
def test_bad_input_is_explained(config, cause):
    with pytest.raises(BadInput, match=cause):
        items(config)


def test_a_kernel_that_does_not_list_it_is_not_called():
    (row,) = check(lambda call: pytest.fail("called"), transposed("")[0])
    assert (row.outcome, "transposed" in row.reason) == ("unsupported", True)


def test_generated_cases_survive_their_text_and_the_knobs_of_shrink():
    for part in FAMILY.parts.values():
        for case in part(Request(random.Random(1), FAMILY.budget, 8)):
            problem = case.item.problem
            assert load_text(case_text(case.item)).items[0].problem == problem
            for view in SEARCHABLE[problem.operation]().views(problem):
                assert view.build(view.knobs) == problem


@pytest.mark.parametrize("operation", ["conv", "fused_conv", "quantized_conv"])
def test_fuzz_draws_them(operation):
    rng, drawn = random.Random(0), []
    for _ in range(200):
        with contextlib.suppress(InvalidProblem):
            drawn.append(SEARCHABLE[operation]().draw(rng).problem)
    assert sum("transposed" in p.extensions and p.facts["output padding"] for p in drawn) >= 2
