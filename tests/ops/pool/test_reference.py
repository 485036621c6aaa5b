"""The pooling reference against plain definitions and published values."""

import dataclasses
import math

import numpy as np
import pytest

from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, FLOAT
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem
from nvlibs_test.ops.pool import reference
from nvlibs_test.ops.pool.problem import PoolProblem
from tests.support.operation_problems import plain_pooling, plain_windows, random_items


def computed(p, x, dy=None):
    if p.direction == "fwd":
        return reference.pool(p, x)
    if p.mode == "max":
        return reference.max_gradient(p, x, dy, np.zeros(x.shape))
    return reference.average_gradient(p, dy)


def adaptive(size, outputs, **options):
    return AdaptivePoolProblem.build(Tensor.build((1, 1, size), DOUBLE), [outputs], **options)


@pytest.mark.parametrize("tile", [7, 1 << 18])
@pytest.mark.parametrize("operation", ["pool", "adaptive_pool"])
def test_pooling_is_its_definition(operation, tile, monkeypatch):
    monkeypatch.setattr(reference, "_HOST_TILE", tile)
    rng = np.random.default_rng(0)
    for item in random_items(operation, tile, 100, size=8):
        p = item.problem
        x, dy = rng.integers(-3, 3, p.x.shape).astype(float), rng.normal(size=p.y.shape)
        if p.non_finite != "FINITE_ONLY":
            x = rng.choice([-np.inf, -np.inf, 1, np.inf, np.nan], p.x.shape)
        np.testing.assert_allclose(computed(p, x, dy), plain_pooling(p, x, dy), atol=1e-12)


@pytest.mark.parametrize("operation", ["pool", "adaptive_pool"])
def test_widest_and_spacing_bound_the_windows(operation):
    for item in random_items(operation, 2, 150):
        p, users = item.problem, {}
        for output, reads, _ in plain_windows(p):
            assert len(reads) <= math.prod(p.widest)
            for position in reads:
                first = users.setdefault(position, output)
                assert all(o - f < gap for o, f, gap in zip(output, first, p.spacing))


def test_the_limits_of_a_tied_gradient():
    p = PoolProblem.build(Tensor.build((1, 1, 4), DOUBLE), [2], "bwd")
    x, dy = np.array([[[5.0, 5, 5, 1]]]), np.array([[[1.0, -2, 4]]])
    least, greatest, _ = reference.max_gradient_limits(p, x, dy)
    assert (least.ravel().tolist(), greatest.ravel().tolist()) == ([0, -2, 2, 0], [1, 1, 4, 0])


@pytest.mark.parametrize(
    ("size", "rule", "average", "maximum"),
    [
        (5, "FIXED_WINDOW", [1, 2, 3], [2, 3, 4]),
        (5, "PER_BIN", [0.5, 2, 3.5], [1, 3, 4]),
        (6, "FIXED_WINDOW", [1, 2, 3, 4], [2, 3, 4, 5]),
        (6, "PER_BIN", [0.5, 1.5, 3.5, 4.5], [1, 2, 4, 5]),
        (3, "PER_BIN", [0, 0.5, 1, 1.5, 2], [0, 1, 1, 2, 2]),
    ],
)
def test_what_megengine_and_paddle_give(size, rule, average, maximum):
    for mode, wanted in (("avg_include_pad", average), ("max", maximum)):
        p = adaptive(size, len(wanted), mode=mode, rule=rule)
        assert computed(p, np.arange(size)[None, None]).ravel().tolist() == wanted


def test_megengines_average_gradient():
    p = adaptive(6, 4, direction="bwd", mode="avg_include_pad", rule="FIXED_WINDOW")
    assert computed(p, None, np.ones((1, 1, 4))).ravel() * 3 == pytest.approx([1, 2, 3, 3, 2, 1])


def test_the_rules_agree_exactly_when_at_most_one_input_is_left_over():
    for size in range(1, 33):
        for outputs in range(1, size + 1):
            per_bin, fixed = (adaptive(size, outputs, rule=r) for r in ("PER_BIN", "FIXED_WINDOW"))
            same = list(plain_windows(per_bin)) == list(plain_windows(fixed))
            assert same == (size % outputs <= 1) == (per_bin.sliding is not None)


def test_the_right_values_of_reported_faults():
    ones = Tensor.build((1, 1, 8, 8, 16), BFLOAT16)
    p = AdaptivePoolProblem.build(ones, (1, 1, 2), mode="avg_include_pad")
    assert computed(p, np.ones(ones.shape, BFLOAT16)).ravel().tolist() == [1, 1]

    p = PoolProblem.build(Tensor.build((1, 1, 5), FLOAT), [2], dilation=[2], padding="SAME")
    assert computed(p, np.arange(5)[None, None]).ravel().tolist() == [1, 2, 3, 4, 3]
    small = Tensor.build((1, 16, 2, 2), FLOAT)
    assert PoolProblem.build(small, [3, 3], dilation=[2, 2], padding="SAME").y.shape == small.shape

    options = {"stride": [2, 2], "pad": [1, 1], "ceil_mode": True, "mode": "avg_include_pad"}
    p = PoolProblem.build(Tensor.build((1, 1, 4, 4), FLOAT), [3, 3], **options)
    assert computed(p, np.arange(1, 17).reshape(p.x.shape))[0, 0, -1, -1] == 4


@pytest.mark.needs("torch")
def test_adaptive_pooling_is_torchs_in_float64():
    import torch

    for item in random_items("adaptive_pool", 3, 300):
        if (p := item.problem).rule != "PER_BIN":
            continue
        name = f"adaptive_{p.mode[:3]}_pool{len(p.output_size)}d"
        x = torch.randn(p.x.shape, dtype=torch.float64, generator=torch.manual_seed(0))
        y = getattr(torch.nn.functional, name)(x.requires_grad_(), p.output_size)
        (dx,) = torch.autograd.grad(y, x, y)
        x, y = x.detach().numpy(), y.detach().numpy()
        for direction, wanted in (("fwd", y), ("bwd", dx.numpy())):
            found = computed(dataclasses.replace(p, direction=direction), x, y)
            np.testing.assert_allclose(found, wanted, atol=1e-12)
