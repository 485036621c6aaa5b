"""Ways to plant a fault in an honest kernel, and small problems to try it on."""

from dataclasses import replace

from nvlibs_test.core.element_types import INT8, UINT8
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.quantized_conv.problem import Quantization, QuantizedConvProblem
from tests.support.operation_kernels import Custom, honest
from tests.support.running import check


def failure(backend, subject):
    (row,) = check(backend, subject)
    assert row.outcome == "failed"
    assert row.check != "error", row.reason + row.details
    return row


def convolution(x, w, layout="NHWC", **options):
    tensors = Tensor.build((2, 8, 7, 7), x, layout), Tensor.build((4, 8, 3, 3), w, layout)
    return ConvProblem.build(*tensors, pad=(1, 1), **options)


def quantized(scales=(0.004, 0.003, 0.007, 0.005), activation="NO_ACTIVATION"):
    q = Quantization(0.0625, 120, scales, 0, 0.0625, 131)
    conv = convolution(UINT8, INT8)
    return QuantizedConvProblem.build(conv, bias=True, activation=activation, quantization=q)


def solving(change, **numerics):
    """A kernel that is right about another problem."""
    return Custom(lambda call: honest(replace(call, problem=change(call.problem))), **numerics)


def reading(name, change, **numerics):
    """A kernel that gets one operand wrong."""
    return Custom(lambda c: honest(replace(c, **{name: change(getattr(c, name))})), **numerics)
