"""The reference against the plain definition, the adjoint identities, torch and known values."""

import dataclasses
import random
import tracemalloc

import numpy as np
import pytest

from nvlibs_test.core.element_types import DOUBLE, HALF
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.conv.definition import sums_of_products
from nvlibs_test.ops.conv.problem import DIRECTIONS, ConvProblem
from nvlibs_test.ops.conv.reference import HOST_TILING, Tiling, convolve
from tests.support.conv_reference import reference
from tools.random_problems import random_problem

# Small enough to split every axis of a small problem: groups, channels, batch and image.
TILINGS = [HOST_TILING, Tiling(1, 1, 1), Tiling(40, 3, 100), Tiling(300, 8, 30)]


def arrays_for(problem, seed=0):
    rng = np.random.default_rng(seed)
    return {name: rng.uniform(-1, 1, getattr(problem, name).shape) for name in "xwy"}


def problem_of(x, w, dtype=DOUBLE, **arguments):
    return ConvProblem.build(Tensor.build(x, dtype), Tensor.build(w, dtype), **arguments)


@pytest.mark.parametrize("seed", range(4))
def test_matches_the_definition_under_any_tiling(seed):
    rng = random.Random(seed)
    for _ in range(50):
        problem = random_problem(rng, size=7, channels=3)
        if problem.multiply_adds > 20_000:
            continue
        arrays = arrays_for(problem)
        expected = sums_of_products(problem, arrays)
        for tiling in TILINGS:
            np.testing.assert_allclose(reference(problem, arrays, tiling), expected, atol=1e-12)


def test_gradients_are_adjoints():
    rng = random.Random(5)
    for _ in range(100):
        problem = random_problem(rng, size=30, channels=20)
        arrays = arrays_for(problem)
        directed = [dataclasses.replace(problem, direction=d) for d in DIRECTIONS]
        forward, *backward = [
            np.vdot(reference(p, arrays), arrays[p.result_name]) for p in directed
        ]
        assert backward == pytest.approx([forward, forward], abs=1e-9)


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_huge_pads_strides_and_dilations_cost_nothing(direction):
    far = [10**9] * 3
    geometry = {"pad": far, "stride": far, "dilation": far, "direction": direction}
    problem = problem_of((1, 2, 2, 2, 2), (2, 2, 2, 2, 2), **geometry)
    arrays = arrays_for(problem)
    np.testing.assert_allclose(
        reference(problem, arrays), sums_of_products(problem, arrays), atol=1e-12
    )


@pytest.mark.parametrize(
    ("x", "w", "geometry", "right"),
    [
        ((1, 1, 5, 7), (1, 1, 4, 6), {}, [312, 480]),
        ((1, 1, 3, 2), (1, 1, 4, 3), {"pad": (1, 1), "pad_after": (1, 0)}, [15, 15]),
    ],
)
def test_values_that_libraries_got_wrong(x, w, geometry, right):
    arrays = {"x": np.arange(np.prod(x), dtype=float).reshape(x), "w": np.ones(w)}
    assert reference(problem_of(x, w, stride=(1, 2), **geometry), arrays).ravel().tolist() == right


def test_convolution_mode_flips_the_filter():
    arrays = {"x": np.array([[[1.0, 2, 3]]]), "w": np.array([[[10.0, 1]]])}
    for flip, right in ((False, [12, 23]), (True, [21, 32])):
        problem = problem_of((1, 1, 3), (1, 1, 2), flip=flip)
        assert reference(problem, arrays).ravel().tolist() == right


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_one_large_image_is_never_held_whole(direction):
    problem = problem_of((1, 1, 1500, 1500), (1, 1, 3, 3), HALF, direction=direction)
    arrays = {name: np.ones(t.shape, HALF) for name, t in problem.operands.items()}
    tracemalloc.start()
    for _ in convolve(problem, arrays, tiling=Tiling(1 << 15, 64, 1 << 16)):
        pass
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < problem.x.size * DOUBLE.itemsize / 5


@pytest.mark.needs("torch")
def test_matches_torch_in_float64():
    import torch
    from torch.nn import functional

    rng = random.Random(6)
    for _ in range(300):
        p = random_problem(rng, size=14, channels=6)
        if any(
            min(a.size + a.before, a.size + a.after, a.size + a.before + a.after) < 1
            for a in p.axes
        ):
            continue  # torch cannot crop a whole axis away.
        arrays = arrays_for(p)
        x, w = (torch.tensor(arrays[name], requires_grad=True) for name in "xw")
        pads = [pad for axis in reversed(p.axes) for pad in (axis.before, axis.after)]
        taps = w.flip(list(range(2, w.ndim))) if p.flip else w
        conv = getattr(functional, f"conv{len(p.axes)}d")
        y = conv(functional.pad(x, pads), taps, None, p.stride, 0, p.dilation, p.groups)
        y.backward(torch.tensor(arrays["y"]))
        expected = {"y": y.detach(), "x": x.grad, "w": w.grad}[p.result_name]
        np.testing.assert_allclose(reference(p, arrays), expected.numpy(), atol=1e-11)
