"""The reference against the matrix product, and against torch in float64."""

import collections
import functools

import numpy as np

from nvlibs_test.checks.memory import keep_freed_memory
from nvlibs_test.ops.conv.problem import DIRECTIONS
from nvlibs_test.ops.conv.reference import convolve
from nvlibs_test.ops.pool import passes as pool
from nvlibs_test.ops.pool.problem import POOL_DIRECTIONS
from tools.benchmarks import layers
from tools.benchmarks.ratio import PRODUCT_MULTIPLY_ADDS, Ratio, fastest, matrix_product

BATCH = 8


def resnet():
    for direction in DIRECTIONS:
        problems = layers.resnet50(BATCH, direction)
        ours, torch, product = _seconds(problems, convolve, _torch_convolve)
        name = f"ResNet-50 {direction}: the reference's rate over"
        yield Ratio(f"{name} the matrix product's", product, ours)
        yield Ratio(f"{name} torch's", torch, ours)
    ours, bare, product = _seconds(layers.resnet50(BATCH, "bwd_filter"), convolve, _bare_product)
    yield Ratio("ResNet-50 bwd_filter: the reference's rate over its bare products'", bare, ours)
    yield Ratio("ResNet-50 bwd_filter: those products' rate over the square one's", product, bare)


def depthwise():
    for direction in DIRECTIONS:
        problems = layers.mobilenet_depthwise(BATCH, direction)
        ours, torch, _ = _seconds(problems, convolve, _torch_convolve)
        yield Ratio(f"Depthwise {direction}: the reference's rate over torch's", torch, ours)


def pooling():
    for direction in POOL_DIRECTIONS:
        ours, torch, _ = _seconds(layers.poolings(BATCH, direction), pool.expected, _torch_pool)
        yield Ratio(f"Pooling {direction}: the reference's rate over torch's", torch, ours)


def _seconds(problems, reference, rival):
    """The seconds of the reference, of its rival, and of a matrix product of equal work.

    The first two start from the case's float operands, and end with float64 values.
    """
    import torch

    torch.set_num_threads(1)
    keep_freed_memory()  # As in the worker. It serves torch too.
    rng, totals, product = np.random.default_rng(0), np.zeros(3), matrix_product()
    for problem in problems:
        arrays = {
            name: rng.random(tensor.shape, np.float32)
            for name in "xwy"
            if (tensor := getattr(problem, name, None))
        }
        tensors = {name: torch.from_numpy(array).double() for name, array in arrays.items()}
        # Each follows the product, so that neither finds the operands left in cache by the other.
        ours, before, theirs, after = fastest(
            functools.partial(_drain, reference, problem, arrays),
            product,
            functools.partial(rival, torch, problem, tensors, arrays),
            product,
            rounds=5,
        )
        totals += ours, theirs, min(before, after) * problem.multiply_adds / PRODUCT_MULTIPLY_ADDS
    return totals


def _bare_product(torch, problem, tensors, arrays):
    """What is left of a filter gradient if widening and unfolding its operands cost nothing."""
    gradient, windows = _matrices(problem)
    return gradient @ windows.T


@functools.lru_cache(1)
def _matrices(problem):
    filters = problem.w.shape[0]
    rows = (filters, problem.w.size // filters)
    return [np.random.default_rng(0).random((count, problem.y.size // filters)) for count in rows]


def _drain(reference, problem, arrays):
    collections.deque(reference(problem, arrays), maxlen=0)


def _widen_operands(torch, problem, tensors, arrays):
    for name in problem.operands:
        tensors[name] = torch.from_numpy(arrays[name]).double()


def _torch_convolve(torch, p, tensors, arrays):
    _widen_operands(torch, p, tensors, arrays)
    x, w, y = (tensors[name] for name in "xwy")
    geometry = (p.stride, p.pad_before, p.dilation, False, [0, 0], p.groups)
    if p.direction == "fwd":
        return torch.ops.aten.convolution(x, w, None, *geometry)
    wanted = [p.direction == "bwd_data", p.direction == "bwd_filter", False]
    return torch.ops.aten.convolution_backward(y, x, w, None, *geometry, wanted)


def _torch_pool(torch, p, tensors, arrays):
    _widen_operands(torch, p, tensors, arrays)
    x, y, aten = tensors["x"], tensors["y"], torch.ops.aten
    if p.operation == "adaptive_pool":
        p = p.sliding
    window = (p.window, p.stride, p.pad_before)
    if p.mode == "max":
        _, indices = aten.max_pool2d_with_indices(x, *window)  # The gradient needs them too.
        if p.direction == "bwd":
            aten.max_pool2d_with_indices_backward(y, x, *window, p.dilation, False, indices)
    elif p.direction == "fwd":
        aten.avg_pool2d(x, *window)
    else:
        aten.avg_pool2d_backward(y, x, *window, False, True, None)
