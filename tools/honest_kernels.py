"""Honest kernels whose arithmetic the `numpy` back end lacks. They test the bound's terms."""

import math

import numpy as np

from nvlibs_test import Algorithm, Backend, Numerics, Unsupported
from nvlibs_test.backends.lowering.store import store
from nvlibs_test.backends.numpy import winograd
from nvlibs_test.backends.numpy.conv import convolve_with
from nvlibs_test.backends.numpy.direct import Sweep
from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, FLOAT, HALF
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.conv.problem import ConvProblem


def dot_products(terms, dtype=FLOAT, count=8, **arguments):
    """A convolution that is a `count` by `count` matrix product with sums of `terms`."""
    x, w = (Tensor.build((count, terms, 1), dtype) for _ in "xw")
    return ConvProblem.build(x, w, **arguments)


def tf32(values, truncate=False):
    word = values.astype(FLOAT).view(np.uint32)
    return ((word + (0 if truncate else 0x1000)) & np.uint32(0xFFFFE000)).view(FLOAT)


def _products(call, narrow=lambda values: values):
    x, w = (narrow(operand[..., 0]).astype(DOUBLE) for operand in (call.x, call.w))
    return x[:, None] * w[None]


def _blocks(products):
    return np.add.reduceat(products, range(0, products.shape[-1], 16), axis=-1)


def serial(call):
    """The worst honest order: one product at a time."""
    products = _products(call).astype(call.compute_dtype)
    return np.add.accumulate(products, axis=-1)[..., -1]


def truncating(call):
    """Sixteen products at a time, each sum rounded towards zero."""
    blocks = _blocks(_products(call))
    total = np.zeros(blocks.shape[:2])
    for block in np.moveaxis(blocks, -1, 0):
        total = ((total + block).view(np.uint64) >> np.uint64(29) << np.uint64(29)).view(DOUBLE)
    return total


def stored_sums(call):
    """Adds each sixteen products to a total of the result's type."""
    return np.add.accumulate(_blocks(_products(call)).astype(call.y.dtype), axis=-1)[..., -1]


def narrowing(narrow):
    return lambda call: _products(call, narrow).sum(-1)


class DotProducts(Backend):
    """Runs `dot_products` problems through one of the functions above."""

    def __init__(self, sums, **numerics):
        self._sums, self._numerics = sums, Numerics(**numerics)

    def algorithms(self, problem):
        return [Algorithm("sums", self._numerics)]

    def run(self, call, algorithm):
        with np.errstate(all="ignore"):
            store(call.y, self._sums(call)[..., None], call.alpha, call.beta)


# Each situation: the back end, and the problem's arguments.
SITUATIONS = {
    "serial float": (DotProducts(serial), {}),
    "serial, true half": (DotProducts(serial), {"dtype": HALF, "compute_dtype": HALF}),
    "serial, bfloat16 to float": (DotProducts(serial), {"dtype": BFLOAT16, "y_dtype": FLOAT}),
    "truncating": (DotProducts(truncating, truncates=True), {}),
    "sums stored in half": (DotProducts(stored_sums, partial_sums="float16"), {"dtype": HALF}),
    "TF32, rounded": (DotProducts(narrowing(tf32), inputs="tf32"), {}),
    "TF32, truncated": (DotProducts(narrowing(lambda v: tf32(v, True)), inputs="tf32"), {}),
    "converted to half": (
        DotProducts(narrowing(lambda v: v.astype(HALF)), inputs="float16"),
        {"math_type": "TENSOR_OP_MATH_ALLOW_CONVERSION"},
    ),
}


class NarrowWinograd(Backend):
    """Winograd at any tile size, optionally with its transformed operands rounded to TF32."""

    def __init__(self, tile, inputs=None):
        self._tile = tile
        self._numerics = Numerics(transform=f"winograd_{tile}x{tile}", inputs=inputs)

    def algorithms(self, problem):
        taps = [size for size in problem.w.shape[2:] if size > 1]
        fits = taps and len(taps) <= 2 and max(taps) < self._tile and math.prod(problem.stride) == 1
        if not fits or problem.x.dtype != FLOAT or (self._tile == 13 and min(taps) != 5):
            raise Unsupported("not a Winograd problem")
        return [Algorithm("winograd", self._numerics)]

    def run(self, call, algorithm):
        p = call.problem
        sweep = Sweep(p.w.shape[2:], p.y.shape[2:], p.stride, p.dilation, FLOAT)
        method = winograd.Winograd(sweep, self._tile)
        if self._numerics.inputs:
            method.transform = lambda maps, array: tf32(winograd.Winograd.transform(maps, array))
        convolve_with(call, method)
