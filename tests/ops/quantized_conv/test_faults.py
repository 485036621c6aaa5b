"""The basic faults of integer convolution are caught."""

from dataclasses import replace

import numpy as np
import pytest

from nvlibs_test.backends.numpy.backend import NumpyBackend
from nvlibs_test.core.element_types import INT8
from nvlibs_test.core.emulation import padded
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.quantized_conv.problem import QuantizedConvProblem
from tests.support.operation_faults import convolution, failure, quantized, reading, solving
from tests.support.operation_kernels import Custom, honest, requantizing
from tests.support.running import check


def _with(**fields):
    return solving(lambda p: replace(p, quantization=replace(p.quantization, **fields)))


def _pads_with_zero(call):
    p, x = call.problem, padded(call.x, (1, 1), (1, 1))
    conv = ConvProblem.build(Tensor.build(x.shape, x.dtype), p.w)
    honest(replace(call, problem=replace(p, conv=conv), x=x))


def _wraps(call):
    p = call.problem
    wide = replace(p, conv=replace(p.conv, y=replace(p.y, dtype=np.dtype(np.int16))))
    honest(replace(call, problem=wide, y=(y := np.empty(p.y.shape, np.int16))))
    call.y[...] = y.astype(call.y.dtype)


@pytest.mark.parametrize(
    "backend",
    [
        _with(input_zero_point=121),
        _with(filter_zero_point=1),
        _with(filter_scale=(0.004,)),
        reading("bias", lambda bias: None),
        reading("x", lambda x: x.view(INT8)),
        reading("w", lambda w: w.clip(-64, 63)),  # Shows only over the whole range.
        Custom(_pads_with_zero),
        Custom(_wraps),
    ],
)
def test_quantized_faults_with_no_rounding_declared(backend):
    failure(backend, quantized())


@pytest.mark.parametrize(
    ("used", "declared"),
    [
        ("two_step_float32", "once"),
        ("two_step_float64", "once_float64"),
        ("once_float32", "two_step_float32"),
        ("once_float32", "two_step_float64"),
    ],
)
def test_another_rounding_than_the_declared_one(used, declared):
    def kernel(call):
        backend = NumpyBackend()
        backend.run(call, next(a for a in backend.algorithms(call.problem) if a.name == used))

    problem = quantized(scales=(0.06,))
    assert check(Custom(kernel), problem)[0].outcome == "passed"
    assert failure(Custom(kernel, requantization=declared), problem).distance == 1


def test_only_a_bit_exact_rule_decides_ties():
    def ties_upward(sums, sx, sw, sy, zero):
        return np.floor(sums * (sx * sw / sy) + 0.5) + zero

    problem = quantized(scales=(0.125,))
    assert check(requantizing(ties_upward, "once"), problem)[0].outcome == "passed"
    failure(requantizing(ties_upward, "once_float32"), problem)


def test_vectors_read_as_planes():
    def kernel(call):
        assert call.x.shape == (2, 2, 7, 7, 4)
        honest(replace(call, x=np.moveaxis(call.x.reshape(2, 2, 4, 7, 7), 2, -1)))

    failure(Custom(kernel), QuantizedConvProblem.build(convolution(INT8, INT8, "NCHW_VECT_C")))


@pytest.mark.parametrize("layout", ["NHWC", "NCHW_VECT_C"])
def test_integer_poison(layout):
    def skips_one(call):
        old = call.y.copy()
        honest(call)
        call.y[-1, -1] = old[-1, -1]

    def writes_a_zero_past_the_end(call):
        honest(call)
        np.lib.stride_tricks.as_strided(call.y, (call.y.size + 1,), (1,))[-1] = 0

    def reads_past_the_end(call):
        rows = np.lib.stride_tricks.as_strided(call.x, (3, *call.x.shape[1:]))
        honest(call)
        honest(replace(call, x=rows[2:].repeat(2, 0), y=(extra := np.empty_like(call.y))))
        call.y[-1] += extra[-1]

    problem = QuantizedConvProblem.build(convolution(INT8, INT8, layout, alpha=0.01))
    assert failure(Custom(skips_one), problem).check == "unwritten"
    assert failure(Custom(writes_a_zero_past_the_end), problem).check == "stray_write"
    assert failure(Custom(reads_past_the_end), problem).check == "rounding"
