"""Convolution with a bias and an activation: the record that the registry holds."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from nvlibs_test.core.element_types import HALF
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.conv.config import CONVOLUTION_CONFIG
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv import config
from nvlibs_test.ops.fused_conv.call import FusedConvCall
from nvlibs_test.ops.fused_conv.definition import definition
from nvlibs_test.ops.fused_conv.mistakes import mistakes
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem
from nvlibs_test.ops.fused_conv.special_passes import passes
from nvlibs_test.ops.operation import Operation, Search

if TYPE_CHECKING:
    from nvlibs_test.sampling.family import Family


def _samples() -> Iterator[FusedConvProblem]:
    x, w = Tensor.build((2, 4, 7, 9), HALF, "NHWC"), Tensor.build((4, 4, 3, 2), HALF)
    yield FusedConvProblem.build(ConvProblem.build(x, w), bias=True, activation="RELU6")


def _families() -> Sequence["Family"]:
    from nvlibs_test.ops.fused_conv.families import FAMILY

    return [FAMILY]


def _search() -> Search[FusedConvProblem]:
    from nvlibs_test.ops.fused_conv.search import SEARCH

    return SEARCH


FUSED_CONV: Operation[FusedConvProblem] = Operation(
    problem_type=FusedConvProblem,
    directions=("fwd",),
    call_type=FusedConvCall,
    config_kind=CONVOLUTION_CONFIG,
    matches=config.matches,
    read=config.read,
    write=config.write,
    definition=definition,
    passes=passes,
    samples=_samples,
    families=_families,
    search=_search,
    mistakes=mistakes,
)
