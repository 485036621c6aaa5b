"""Convolution of 8-bit integers: the record that the registry holds."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from nvlibs_test.core.element_types import INT8
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.conv.config import CONVOLUTION_CONFIG
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.operation import Operation, Search
from nvlibs_test.ops.quantized_conv import config
from nvlibs_test.ops.quantized_conv.call import QuantizedConvCall
from nvlibs_test.ops.quantized_conv.definition import definition
from nvlibs_test.ops.quantized_conv.passes import passes
from nvlibs_test.ops.quantized_conv.problem import Quantization, QuantizedConvProblem

if TYPE_CHECKING:
    from nvlibs_test.sampling.family import Family


def _samples() -> Iterator[QuantizedConvProblem]:
    x, w = (Tensor.build(shape, INT8, "NCHW_VECT_C") for shape in ((2, 4, 7, 9), (4, 4, 3, 2)))
    yield QuantizedConvProblem.build(
        ConvProblem.build(x, w, pad=(1, 1)),
        bias=True,
        quantization=Quantization(0.5, 3, (0.01, 0.02, 0.03, 0.25), 0, 0.7, -5),
    )
    x, w = Tensor.build((1, 4, 3, 4), INT8), Tensor.build((4, 2, 2, 2), INT8)
    yield QuantizedConvProblem.build(
        ConvProblem.build(x, w, groups=2, transposed=True),
        quantization=Quantization(0.5, 3, (0.02,), (5, 90, -128, 0), 0.7, -5),
    )


def _families() -> Sequence["Family"]:
    from nvlibs_test.ops.quantized_conv.families import FAMILY

    return [FAMILY]


def _search() -> Search[QuantizedConvProblem]:
    from nvlibs_test.ops.quantized_conv.search import SEARCH

    return SEARCH


QUANTIZED_CONV: Operation[QuantizedConvProblem] = Operation(
    problem_type=QuantizedConvProblem,
    directions=("fwd",),
    call_type=QuantizedConvCall,
    config_kind=CONVOLUTION_CONFIG,
    matches=config.matches,
    read=config.read,
    write=config.write,
    definition=definition,
    passes=passes,
    samples=_samples,
    families=_families,
    search=_search,
    reference_variants=({"requantization": "once"}, {"requantization": "two_step_float64"}),
)
